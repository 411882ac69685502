// Package agent joins the loop to the host: the probe, the tasks, the stored state, the reports and the control socket.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/history"
	"github.com/memkiller/memkiller/internal/hook"
	"github.com/memkiller/memkiller/internal/loop"
	"github.com/memkiller/memkiller/internal/metrics"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/probe"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/report"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/state"
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/task"
	"github.com/memkiller/memkiller/internal/watch"
	"github.com/memkiller/memkiller/internal/workload"
)

// backgroundWait is how long calls to supervisors, Redis and the disk may go on at exit.
const backgroundWait = 5 * time.Second

// Config is what an agent is started with.
type Config struct {
	// Registry holds only the supervisors that run on this host.
	Registry supervise.Registry
	// OwnRun asks the agent's own supervisor what it is doing with the agent. It may be nil.
	OwnRun func(context.Context) workload.Run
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
	// FinishOnly is for ExecStopPost=: if the service is being stopped for good, the agent finishes
	// the restarts that the one before it has left, and otherwise it exits at once.
	FinishOnly bool
	// ReloadOnChange is for a place where nobody can send SIGHUP after an edit.
	ReloadOnChange bool
	// TakeOver has the agent wait for the one before it to exit, and hand over only to one that waits in the same way.
	TakeOver bool
	// HealthListen is a HOST:PORT for the health checks, or empty.
	HealthListen string
}

type agent struct {
	Config
	ports ports
	// isInside is set under "memkiller exec", where systemd's variables are the worker's.
	isInside bool
	ctx      context.Context
	started  time.Time
	host     *watch.Host
	tasks    *task.Runner
	results  chan loop.Result
	log      *eventlog.Logger
	hooks    *hook.Runner
	metrics  *metrics.Metrics
	// calls are those of the commands, which the loop's goroutine runs.
	calls             chan func()
	awaitsPredecessor atomic.Bool
	unguarded         unguarded

	// The rest belongs to the loop's goroutine.
	loop       *loop.Loop
	reporter   *report.Reporter
	whyPolling string
}

// Run runs an agent until it is signalled to stop. With no policy to fall back to, it only
// finishes the drains that an earlier agent left, and returns the problem.
func Run(config Config) error {
	if config.OwnRun == nil || config.TakeOver {
		config.OwnRun = func(context.Context) workload.Run { return runBySuccessor(config.RuntimeDir) }
	}
	store := state.Open(config.RuntimeDir)
	if config.FinishOnly && !leftUnfinished(config, store) {
		return nil
	}
	staySmall()
	askForShortSlice()
	go raiseSession()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	host, err := watch.NewHost()
	if err != nil {
		return err
	}
	defer host.Close()
	a := newAgent(ctx, config, host, eventlog.New(config.Log), ports{
		kernel:    host,
		store:     store,
		processes: allProcesses,
		record:    func(r history.Record) error { return history.Append(config.StateDir, r) },
	})
	defer a.log.Close()
	defer a.hooks.Close()
	defer a.metrics.Close()

	if config.HealthListen != "" {
		health, err := a.serveHealth()
		if err != nil {
			return err
		}
		defer health.Close()
	}

	// Before the state is read: this fails if another agent owns it.
	_ = os.MkdirAll(config.RuntimeDir, 0o755) // Listen reports a directory that cannot be had
	server, err := a.listen()
	if errors.Is(err, errStoppedWaiting) {
		return nil
	}
	source, loaded := a.readPolicy()
	if err != nil {
		return cmp.Or(loaded.Err, err)
	}
	defer server.Close()

	var policyErr error
	if config.FinishOnly {
		a.finish(cmp.Or(loaded.Policy, a.readLastGood()), store)
	} else if policyErr = a.start(source, loaded, store); policyErr != nil {
		a.finish(nil, store)
	}
	a.run()
	a.loop.Handle(loop.Exit{})
	cancel()
	a.tasks.Wait(backgroundWait)
	return policyErr
}

// leftUnfinished says whether an agent has gone for good in the middle of a restart. Its supervisor is
// asked first, since loading the state removes damaged records, of which the next agent has to know.
func leftUnfinished(config Config, store state.Store) bool {
	return config.OwnRun(context.Background()).StopRequested &&
		slices.ContainsFunc(store.Load().Targets, func(t *state.Target) bool { return t.Machine.NeedsAgent(process.Now()) })
}

// ports are what differs between the agent of a host and that of "memkiller exec".
type ports struct {
	kernel    watch.Kernel
	store     loop.Store
	processes func() []int
	record    func(history.Record) error
}

func allProcesses() []int {
	pids, _ := process.All() // it fails only for lack of memory or descriptors, and the next scan makes up for it
	return pids
}

func newAgent(ctx context.Context, config Config, host *watch.Host, log *eventlog.Logger, ports ports) *agent {
	a := &agent{
		Config:  config,
		ports:   ports,
		ctx:     ctx,
		started: time.Now(),
		host:    host,
		results: make(chan loop.Result, 64),
		calls:   make(chan func()),
	}
	a.tasks = task.NewRunner(ctx, task.Config{
		Finder: discover.Finder{Registry: config.Registry}, Owner: config.RuntimeDir, Results: a.results, Processes: ports.processes,
		JobThreads: host.JobThreads, LoadPolicy: a.loadPolicy, OwnRun: config.OwnRun, Notify: a.notify,
	})
	a.log, a.hooks = log, hook.New(a.hookRan)
	a.metrics = metrics.New(func(ctx context.Context) (control.Status, error) { return a.statusOfTargets(ctx, "") })
	a.reporter = &report.Reporter{Log: a.log, Hooks: a.hooks, Metrics: a.metrics, Record: a.record, Announce: a.announce}
	a.loop = loop.New(loop.Ports{
		Kernel:   ports.kernel,
		Tasks:    a.tasks,
		Store:    ports.store,
		Reporter: a.reporter,
		Random:   rand.Float64,
	}, config.Registry.Kinds)
	return a
}

// warn and send are for any goroutine but the loop's.
func (a *agent) warn(severity eventlog.Severity, message string, fields ...any) {
	a.log.Write(&eventlog.Entry{Time: time.Now(), Severity: severity, Event: eventlog.Warning, Message: message, Fields: fields})
}

func (a *agent) send(event loop.Event) {
	select {
	case a.results <- loop.Result{Event: event}:
	case <-a.ctx.Done():
	}
}

func (a *agent) hookRan(argv []string, err error) {
	if err != nil {
		a.warn(eventlog.Warn, err.Error())
	}
	a.send(loop.HookRan{Argv: argv, Err: err})
}

func (a *agent) record(record history.Record) {
	a.metrics.Recorded(record)
	a.tasks.InBackground("history", func() {
		if err := a.ports.record(record); err != nil {
			a.warn(eventlog.Error, "a restart is missing from the history: "+err.Error(), "unit", record.Unit)
		}
	})
}

func (a *agent) announce(t *workload.Target, e *eventlog.Entry) {
	if announcer, can := a.Registry.SupervisorOf(t.Outermost()).(supervise.Announcer); can {
		announcer.Announce(t, string(e.Event), e.Text(), e.Severity != eventlog.Info)
	}
}

func (a *agent) start(source policy.Source, loaded loop.PolicyLoaded, store state.Store) error {
	start, err := a.firstPolicy(source, loaded)
	if err != nil {
		return err
	}
	a.reporter.Configure(start.Policy)
	a.reporter.Report(report.Subject{}, report.Started(a.Version))
	a.reporter.Report(report.Subject{}, report.PolicyInForce{Policy: start.Policy, Rules: start.Rules, MetricsErr: start.MetricsErr})
	if a.host.Probe, err = probe.Load(a.Registry.Kinds.Threads()); err != nil {
		a.whyPolling = err.Error()
		a.reporter.Report(report.Subject{}, report.Polling(a.whyPolling))
	} else if why := a.host.Probe.WhyNoJobThreads; why != nil {
		a.reporter.Report(report.Subject{}, report.NoJobThreads{Err: why})
	}
	start.Stored = store.Load()
	a.loop.Handle(start)
	go a.watchPolicyFile()
	return nil
}

// finish may have no policy.
func (a *agent) finish(p *policy.Policy, store state.Store) {
	if p != nil {
		a.reporter.Configure(p)
	}
	a.loop.Handle(loop.Finish{Policy: p, Stored: store.Load()})
}

// run feeds the loop until it is done.
func (a *agent) run() {
	events, exits := a.host.Events(a.ctx)
	tick := time.NewTimer(time.Hour)
	var watchdog <-chan time.Time
	if interval, _ := daemon.SdWatchdogEnabled(false); interval > 0 && !a.isInside {
		watchdog = time.Tick(interval / 2)
	}
	for !a.loop.Done() {
		// The probe's events go first.
		select {
		case event := <-events:
			a.loop.Handle(loop.Probed(event))
			continue
		default:
		}
		if next := a.loop.NextTick(); next == 0 {
			tick.Stop()
		} else {
			tick.Reset(next - process.Now())
		}
		select {
		case event := <-events:
			a.loop.Handle(loop.Probed(event))
		case exit := <-exits:
			a.loop.Handle(loop.Exited(exit))
		case result := <-a.results:
			a.loop.Handle(result)
		case <-tick.C:
			a.loop.Handle(loop.ForMachine(restart.Tick{}))
		case call := <-a.calls:
			call()
		case signal := <-a.Signals:
			if signal == syscall.SIGHUP {
				a.loop.Handle(loop.Reload{})
			} else {
				a.loop.Handle(loop.Stop{})
			}
		case <-watchdog:
			// systemd's socket blocks while it is busy.
			a.tasks.InBackground("notify", func() { _, _ = daemon.SdNotify(false, daemon.SdNotifyWatchdog) })
		}
	}
}

// notify does nothing where the agent is no service of systemd's.
func (a *agent) notify(phase loop.Phase) {
	if a.isInside {
		return
	}
	text := daemon.SdNotifyReady
	if phase == loop.Finishing {
		text = fmt.Sprintf("%s\nEXTEND_TIMEOUT_USEC=%d", daemon.SdNotifyStopping, time.Minute.Microseconds())
	}
	_, _ = daemon.SdNotify(false, text)
}
