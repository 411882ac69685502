// Package agent joins the loop to the host: the probe, the tasks, the stored state, the reports and the control socket.
package agent

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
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
	"github.com/memkiller/memkiller/internal/task"
	"github.com/memkiller/memkiller/internal/watch"
	"github.com/memkiller/memkiller/internal/workload"
)

// backgroundWait is how long calls to supervisors, Redis and the disk may go on at exit.
const backgroundWait = 5 * time.Second

// Config is what an agent is started with.
type Config struct {
	// Registry holds only the supervisors that run on this host.
	Registry workload.Registry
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
}

type agent struct {
	Config
	ctx     context.Context
	started time.Time
	host    *watch.Host
	tasks   *task.Runner
	results chan loop.Result
	// calls are those of the commands, which the loop's goroutine runs.
	calls chan func()

	// The rest belongs to the loop's goroutine.
	loop       *loop.Loop
	reporter   *report.Reporter
	whyPolling string
}

// Run runs an agent until it is signalled to stop. With a bad policy it only
// finishes the drains that an earlier agent left, and returns the problems.
func Run(config Config) error {
	if config.OwnRun == nil {
		config.OwnRun = func(context.Context) workload.Run { return workload.Run{} }
	}
	store := state.Open(config.RuntimeDir)
	if config.FinishOnly && !leftUnfinished(config, store) {
		return nil
	}
	staySmall()
	go raiseSession()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	host, err := watch.NewHost()
	if err != nil {
		return err
	}
	defer host.Close()
	a := newAgent(ctx, config, host, store)
	defer a.reporter.Log.Close()
	defer a.reporter.Hooks.Close()
	defer a.reporter.Metrics.Close()

	loaded, policyErr := a.loadPolicy()
	// Before the state is read: this fails if another agent owns it.
	_ = os.MkdirAll(config.RuntimeDir, 0o755) // Listen reports a directory that cannot be had
	server, err := control.Listen(config.RuntimeDir, a)
	if err != nil {
		return cmp.Or(policyErr, err)
	}
	defer server.Close()

	if policyErr == nil {
		a.reporter.Configure(loaded)
	}
	if policyErr == nil && !config.FinishOnly {
		a.start(loaded, store)
	} else {
		a.loop.Handle(loop.Finish{Policy: loaded, Stored: store.Load()})
	}
	a.run()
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

func newAgent(ctx context.Context, config Config, host *watch.Host, store state.Store) *agent {
	a := &agent{Config: config, ctx: ctx, started: time.Now(), host: host, results: make(chan loop.Result, 64), calls: make(chan func())}
	a.tasks = task.NewRunner(ctx, task.Config{
		Finder: discover.Finder{Registry: config.Registry}, Results: a.results,
		LoadPolicy: a.loadPolicy, OwnRun: config.OwnRun, Notify: notify, ReleaseMemory: restCollector,
	})
	log := eventlog.New(config.Log)
	warn := func(severity eventlog.Severity, message string, fields ...any) {
		log.Write(&eventlog.Entry{Time: time.Now(), Severity: severity, Event: eventlog.Warning, Message: message, Fields: fields})
	}
	a.reporter = &report.Reporter{
		Log:     log,
		Hooks:   hook.New(func(err error) { warn(eventlog.Warn, err.Error()) }),
		Metrics: metrics.New(func(ctx context.Context) (control.Status, error) { return a.Status(ctx, "") }),
		Record: func(record history.Record) {
			a.tasks.InBackground("history", func() {
				if err := history.Append(config.StateDir, record); err != nil {
					warn(eventlog.Error, "a restart is missing from the history: "+err.Error(), "unit", record.Unit)
				}
			})
		},
	}
	a.loop = loop.New(loop.Ports{Kernel: host, Tasks: a.tasks, Store: store, Reporter: a.reporter, Random: rand.Float64}, config.Registry.Kinds)
	return a
}

func (a *agent) loadPolicy() (*policy.Policy, error) {
	return policy.Load(a.PolicyPath, a.Variables, a.Registry.Kinds)
}

func (a *agent) start(p *policy.Policy, store state.Store) {
	rules := p.Describe()
	a.reporter.Report(report.Subject{}, report.Started(a.Version))
	a.reporter.Report(report.Subject{}, report.PolicyInForce{Policy: p, Rules: rules})
	var err error
	if a.host.Probe, err = probe.Load(a.Registry.Kinds.Threads()); err != nil {
		a.whyPolling = err.Error()
		a.reporter.Report(report.Subject{}, report.Polling(a.whyPolling))
	}
	a.loop.Handle(loop.Start{Policy: p, Rules: rules, Stored: store.Load()})
}

// run feeds the loop until it is done.
func (a *agent) run() {
	events, exits := a.host.Events(a.ctx)
	tick := time.NewTimer(time.Hour)
	var watchdog <-chan time.Time
	if interval, _ := daemon.SdWatchdogEnabled(false); interval > 0 {
		watchdog = time.Tick(interval / 2)
	}
	for !a.loop.Done() {
		// The probe's events go first.
		select {
		case event := <-events:
			a.loop.Handle(event)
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
			a.loop.Handle(event)
		case exit := <-exits:
			a.loop.Handle(exit)
		case result := <-a.results:
			a.loop.Handle(result)
		case <-tick.C:
			a.loop.Handle(restart.Tick{})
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
func notify(phase loop.Phase) {
	text := daemon.SdNotifyReady
	if phase == loop.Finishing {
		text = fmt.Sprintf("%s\nEXTEND_TIMEOUT_USEC=%d", daemon.SdNotifyStopping, time.Minute.Microseconds())
	}
	_, _ = daemon.SdNotify(false, text)
}
