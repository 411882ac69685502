// Package agent is the one loop: it observes, steps the state machine, acts and publishes.
//
// The loop owns all state and never waits. Whatever may be slow runs in a
// goroutine, which hands its result back with post.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/memkiller/memkiller/internal/blame"
	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/hook"
	"github.com/memkiller/memkiller/internal/metrics"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/probe"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/state"
)

// Config is what an agent is started with.
type Config struct {
	// PolicyPath is empty for the default file.
	PolicyPath string
	// Variables is the agent's own environment.
	Variables            policy.Variables
	RuntimeDir, StateDir string
	Version              string
	// Log takes the log where the journal does not.
	Log io.Writer
	// Signals delivers SIGHUP to reload; any other signal stops the agent.
	Signals <-chan os.Signal
	// FinishOnly is for ExecStopPost=: if systemd is stopping the service for good, the agent finishes
	// the restarts that the one before it has left, and otherwise it exits at once.
	FinishOnly bool
	// Finder is nil for the host's own systemd and /proc.
	Finder Finder
}

// Finder tells workers from other processes. Its methods are those of package discover, and may block.
type Finder interface {
	Recognise(pid int) (*discover.Worker, error)
	Inspect(ctx context.Context, w *discover.Worker) (*discover.Worker, *discover.Site, error)
}

type hostFinder struct{}

func (hostFinder) Recognise(pid int) (*discover.Worker, error) { return discover.Recognise(pid) }

func (hostFinder) Inspect(ctx context.Context, w *discover.Worker) (*discover.Worker, *discover.Site, error) {
	return discover.Inspect(ctx, w)
}

type agent struct {
	// These never change, and any goroutine may use them.
	Config
	ctx         context.Context
	started     time.Time
	log         *eventlog.Logger
	store       state.Store
	probe       *probe.Probe // nil where the agent polls
	whyPolling  string
	exits       *process.Exits
	metrics     *metrics.Metrics
	hooks       *hook.Runner
	posted      chan func()
	background  sync.WaitGroup
	lanes       lanes
	blameSlots  chan struct{}
	graceBudget *blame.Budget

	// The rest belongs to the loop.
	policy      *policy.Policy
	rules       []string // the policy in words
	lastReload  time.Time
	reloadError string
	machine     restart.Machine
	tick        *time.Timer
	units       map[string]*unit
	workers     map[int]*worker
	departed    *worker // the last to exit, for an OOM event that arrives after its exit
	search      search
	sightings   restart.Sightings
	damaged     map[string]error // state files, by name
	saveFailed  bool
	lookups     int // of running jobs, under way
	ending      ending
}

// Run runs an agent until it is signalled to stop. With a bad policy it only
// finishes the drains that an earlier agent left, and returns the problems.
func Run(config Config) error {
	if config.FinishOnly && !leftUnfinished(config.RuntimeDir) {
		return nil
	}
	staySmall()
	go raiseSession()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	a := &agent{
		Config: config, ctx: ctx, started: time.Now(),
		log: eventlog.New(config.Log), store: state.Open(config.RuntimeDir),
		posted: make(chan func(), 64), blameSlots: make(chan struct{}, maxGraceSessions), graceBudget: blame.NewBudget(),
		policy: &policy.Policy{}, tick: time.NewTimer(time.Hour), units: map[string]*unit{}, workers: map[int]*worker{},
	}
	defer a.log.Close()
	if a.Finder == nil {
		a.Finder = hostFinder{}
	}
	a.lanes.group = &a.background
	a.hooks = hook.New(func(err error) { a.log.Write(newEntry(eventlog.Warn, eventlog.Warning, err.Error())) })
	defer a.hooks.Close()
	a.metrics = metrics.New(func(ctx context.Context) (control.Status, error) { return a.Status(ctx, "") })
	defer a.metrics.Close()

	var err error
	if a.exits, err = process.NewExits(); err != nil {
		return err
	}
	defer a.exits.Close()
	loaded, policyErr := policy.Load(config.PolicyPath, config.Variables)
	// Before the state is read: this fails if another agent owns it.
	_ = os.MkdirAll(config.RuntimeDir, 0o755) // Listen reports a directory that cannot be had
	server, err := control.Listen(config.RuntimeDir, a)
	if err != nil {
		return cmp.Or(policyErr, err)
	}
	defer server.Close()

	if policyErr == nil && !config.FinishOnly {
		a.start(loaded)
	} else {
		a.policy = cmp.Or(loaded, a.policy)
		a.log.UseJSON(a.policy.LogFormat == policy.LogJSON)
		a.restore()
		a.finishDrains()
	}
	if a.probe != nil {
		defer a.probe.Close()
	}
	a.loop()
	cancel()
	a.awaitBackground()
	return policyErr
}

func (a *agent) start(p *policy.Policy) {
	a.log.UseJSON(p.LogFormat == policy.LogJSON)
	a.tell(nil, newEntry(eventlog.Info, eventlog.Started, "memkiller "+a.Version+" started", "version", a.Version))
	a.usePolicy(p, p.Describe())
	var err error
	if a.probe, err = probe.Load(); err != nil {
		a.whyPolling = err.Error()
		a.tell(nil, newEntry(eventlog.Warn, eventlog.Polling, "polling at check_interval, since eBPF cannot be used: "+a.whyPolling))
	}
	a.restore()
	late := a.after(readyWait, a.announceReady)
	a.scan(func() {
		late.Stop()
		a.announceReady()
	})
}

func (a *agent) loop() {
	bells := make(chan probe.Event, 64)
	if a.probe != nil {
		go a.readBells(bells)
	}
	go a.readExits()
	var watchdog <-chan time.Time
	if interval, _ := daemon.SdWatchdogEnabled(false); interval > 0 {
		watchdog = time.Tick(interval / 2)
	}

	for !a.done() {
		select {
		case bell := <-bells:
			a.answer(bell)
			continue
		default:
		}
		select {
		case bell := <-bells:
			a.answer(bell)
		case do := <-a.posted:
			do()
		case <-a.tick.C:
			a.step(restart.Tick{})
		case signal := <-a.Signals:
			a.signalled(signal)
		case <-watchdog:
			a.notify(daemon.SdNotifyWatchdog)
		}
	}
}

func (a *agent) readBells(bells chan<- probe.Event) {
	for {
		bell, err := a.probe.Read()
		if errors.Is(err, os.ErrClosed) {
			return
		} else if err != nil {
			// An agent that has gone deaf must not look healthy. Its successor takes over its state.
			panic(fmt.Errorf("read the probe: %w", err))
		}
		select {
		case bells <- bell:
			runtime.Gosched() // run the loop on this thread, which is awake, before blocking it in Read
		case <-a.ctx.Done():
			return
		}
	}
}

func (a *agent) readExits() {
	for {
		pid, err := a.exits.Wait()
		if err != nil {
			return
		}
		a.post(a.ctx, func() { a.reap(pid) })
	}
}

// post has the loop run do, unless ctx has ended by then. The loop itself must not call it.
func (a *agent) post(ctx context.Context, do func()) {
	select {
	case a.posted <- func() {
		if ctx.Err() == nil {
			do()
		}
	}:
	case <-ctx.Done():
	}
}

// after has the loop run do after a delay.
func (a *agent) after(delay time.Duration, do func()) *time.Timer {
	return time.AfterFunc(delay, func() { a.post(a.ctx, do) })
}

// notify tells systemd something, off the loop: its socket blocks while it is busy.
func (a *agent) notify(text string) {
	a.lanes.run("notify", func() { _, _ = daemon.SdNotify(false, text) })
}
