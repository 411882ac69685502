// Package wrapper is "memkiller exec": the supervisor of one command, with the agent's loop inside it.
//
// It needs no privilege. What the probe tells the agent of a host, it sees for itself, as the parent of its worker.
package wrapper

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/memkiller/memkiller/internal/agent"
	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/loop"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/probe"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/supervise"
)

const (
	// A child that has been replaced within briefLife delays its successor, ever longer.
	briefLife    = 10 * time.Second
	firstBackoff = time.Second
	lastBackoff  = 30 * time.Second
	// exitLookEvery spaces the looks at a worker that is not the wrapper's own child, whose exit causes no signal.
	exitLookEvery = 250 * time.Millisecond
	// requeueTime is what is kept of the platform's stop timeout to put the jobs back.
	requeueTime = 3 * time.Second
	// The statuses of a command that cannot be run, and the base of those for a signal, as a shell has them.
	statusCannotRun, statusNotFound, statusOfSignals = 126, 127, 128
)

// Config is what a wrapper is started with.
type Config struct {
	Command []string
	Policy  *policy.Policy
	// Registry has the supervisors that may run inside the command.
	Registry supervise.Registry
	Version  string
	// Memory is a limit that the platform hides, and StopTimeout the time after which its stop kills. Each may be 0.
	Memory      uint64
	StopTimeout time.Duration
}

type wrapper struct {
	Config
	log    *eventlog.Logger
	limit  cgroup.Limit
	output *output
	events *eventQueue
	// changed wakes the goroutine that waits for exits.
	changed chan struct{}

	mu sync.Mutex
	// children has the oldest first. There are two while a standby runs.
	children []*child
	handles  map[int]*handle
	// stopping says that no child is started any more, and status is then the wrapper's own.
	stopping bool
	status   int
	backoff  time.Duration
	oomKills uint64
}

// Run returns the status to exit with, once the command has ended for good and its jobs are accounted for.
func Run(config Config) int {
	w := &wrapper{
		Config: config, log: eventlog.New(os.Stderr), limit: limitOf(config.Memory), output: newOutput(os.Stdout, config.Policy.Kinds),
		events: newEventQueue(), changed: make(chan struct{}, 1), handles: map[int]*handle{},
	}
	defer w.log.Close()
	w.log.UseJSON(config.Policy.LogFormat == policy.LogJSON)
	w.oomKills = w.limit.OOMKills()
	w.output.onFirstLine = func(pid int) { w.events.add(loop.Probed{Kind: probe.Appeared, PID: pid}) }

	signals, exits := make(chan os.Signal, len(caught)), make(chan os.Signal, 1)
	signal.Notify(signals, caught...)
	signal.Notify(exits, syscall.SIGCHLD)
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // without it, orphans go to the init above
	w.announce()
	if _, err := w.startChild(); err != nil {
		w.say(eventlog.Error, eventlog.RestartFailed, err.Error())
		return statusOfStart(err)
	}
	go w.supervise(signals, exits)

	config.Registry.Supervisors = append([]supervise.Supervisor{supervisor{w}}, config.Registry.Supervisors...)
	agent.RunInside(agent.Inside{
		Registry: config.Registry,
		Policy:   config.Policy,
		Version:  config.Version,
		Log:      w.log,
		Kernel:   &kernel{wrapper: w},
		Events:   w.events.out,
	})
	w.output.flush()
	return w.status
}

func statusOfStart(err error) int {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return statusNotFound
	}
	return statusCannotRun
}

func (w *wrapper) say(severity eventlog.Severity, event eventlog.Event, message string, fields ...any) {
	w.log.Write(&eventlog.Entry{Time: time.Now(), Severity: severity, Event: event, Message: message, Fields: fields})
}

func (w *wrapper) announce() {
	room, _ := w.room() // a limit that cannot be read shows as 0
	message := fmt.Sprintf("memkiller %s guards %s within %s of memory, the limit of %s", w.Version, path.Base(w.Command[0]), policy.FormatSize(room.Total), w.limit.Source)
	if w.limit.Bytes == 0 {
		message += "; if the platform allows less, give that as --memory"
	}
	w.say(eventlog.Info, eventlog.Started, message, "memory_max_bytes", room.Total, "limit_source", w.limit.Source)
}

// supervise runs until no child is left and none is to come.
func (w *wrapper) supervise(signals, exits <-chan os.Signal) {
	var replace, look <-chan time.Time
	unrecognised := time.After(restart.StartTimeout)
	for {
		select {
		case received := <-signals:
			w.handleSignal(received.(syscall.Signal))
		case <-exits:
			w.reap()
		case <-replace:
			replace = nil
			w.replace()
		case <-unrecognised:
			w.warnIfUnrecognised()
		case <-look:
		case <-w.changed:
		}
		look = nil
		state := w.noteExits()
		switch {
		case state.children == 0 && state.stopping:
			w.events.add(loop.Stop{})
			return
		case state.children == 0 && replace == nil:
			replace = time.After(state.backoff)
		case state.mustLook:
			look = time.After(exitLookEvery)
		}
	}
}

func (w *wrapper) replace() {
	if _, err := w.startChild(); err != nil && !errors.Is(err, errStopping) {
		w.say(eventlog.Error, eventlog.RestartFailed, err.Error())
		w.mu.Lock()
		defer w.mu.Unlock()
		w.stopping, w.status = true, statusOfStart(err)
	}
}

func (w *wrapper) warnIfUnrecognised() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.children) == 1 && w.children[0].kind == nil && time.Since(w.children[0].started) >= restart.StartTimeout {
		w.say(eventlog.Warn, eventlog.Warning, `the command runs no worker of a known kind, so nothing is guarded; declare it under "kinds" in a file, and name that with --policy`)
	}
}

func (w *wrapper) wake() {
	select {
	case w.changed <- struct{}{}:
	default:
	}
}
