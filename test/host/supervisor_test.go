package host

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/proctree"
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/supervisor/supervisortest"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	mib          = 1 << 20
	pollInterval = 10 * time.Millisecond
	deadline     = 2 * time.Minute
)

// host is a fake supervisor with its units, each of which runs one stand-in.
type host struct {
	t *testing.T

	mu      sync.Mutex
	units   map[string]*unit
	workers map[int]*worker
	// events lists the boots and quiets of all workers, such as "quiet jobs".
	events      []string
	redisErr    error
	lookupsHang bool
}

type unit struct {
	host        *host
	short, name string
	// These are set before it starts. A unit with a parent shares that target, and is started again when it exits.
	parent  string
	env     []string
	timeout time.Duration

	bootMiB              int
	bootsFail, bootsWait bool
	dependents           []workload.Dependent
	pushedBack           []workload.Job
	// unanswered is how many of the next questions about its dependents fail.
	unanswered int
	// unnamed keeps its claim provisional, as an engine does that does not answer.
	unnamed bool

	worker   *worker
	instance int
	pending  workload.Op
	stopped  bool
}

func newHost(t *testing.T) *host {
	t.Parallel()
	h := &host{t: t, units: map[string]*unit{}, workers: map[int]*worker{}}
	t.Cleanup(func() {
		h.locked(func() {
			for _, w := range h.workers {
				w.unit.bootsFail = true
				_ = w.input.Close()
			}
		})
	})
	return h
}

func (h *host) locked(do func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	do()
}

// waitFor polls a condition, under the lock.
func (h *host) waitFor(what string, condition func() bool) {
	h.t.Helper()
	for start, holds := time.Now(), false; ; time.Sleep(pollInterval) {
		if h.locked(func() { holds = condition() }); holds {
			return
		}
		if time.Since(start) > deadline {
			h.t.Fatalf("waited %v for %s", deadline, what)
		}
	}
}

func (h *host) newUnit(short string, changes ...func(*unit)) *unit {
	u := &unit{host: h, short: short, name: short + ".service", timeout: time.Hour}
	for _, change := range changes {
		change(u)
	}
	h.locked(func() { h.units[u.name] = u })
	return u
}

// start returns once the new unit's worker is ready.
func (h *host) start(short string, changes ...func(*unit)) *unit {
	u := h.newUnit(short, changes...)
	h.locked(u.spawn)
	u.ready()
	return u
}

// spawn is called under the lock.
func (u *unit) spawn() {
	h := u.host
	if u.instance, u.stopped = u.instance+1, false; u.bootsFail {
		return
	}
	self, _ := os.Executable()
	cmd := &exec.Cmd{Path: self, Args: []string{standInTitle}, Env: u.env}
	input, _ := cmd.StdinPipe()
	output, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		panic(err)
	}
	w := &worker{unit: u, pid: cmd.Process.Pid, input: input}
	u.worker, h.workers[w.pid] = w, w
	fmt.Fprintln(input, "grow", u.bootMiB)
	go func() {
		lines := bufio.NewScanner(output)
		lines.Scan()
		for waits := true; waits && h.t.Context().Err() == nil; time.Sleep(pollInterval) {
			h.locked(func() { waits = u.bootsWait && u.pending == "" })
		}
		h.locked(func() {
			info, _ := process.Stat(w.pid)
			info.Started += process.Age(info.ID) // it is up from now, as a real worker is from its first thread
			w.ready, w.up, h.events = u.pending == "", info.ID, append(h.events, "boot "+u.short)
			fmt.Fprintln(input, "name", standInTitle[:15])
		})
		for lines.Scan() {
			h.locked(func() { w.heard(lines.Text()) })
		}
		_ = cmd.Wait()
		h.locked(func() {
			op := u.pending
			if w.exited, u.worker, u.pending = true, nil, ""; op == workload.Restart || op == "" && u.parent != "" {
				u.spawn()
			}
		})
	}()
}

// do is an operation by the agent or an operator. It is called under the lock.
func (u *unit) do(op workload.Op) {
	u.stopped = u.stopped || op == workload.Stop
	switch starts := op == workload.Start || op == workload.StartAgain; {
	case u.worker == nil && op != workload.Stop:
		u.spawn()
	case u.worker != nil && !starts:
		u.pending = op
		_ = syscall.Kill(u.worker.pid, syscall.SIGTERM)
	}
}

func (u *unit) set(change func(*unit)) { u.host.locked(func() { change(u) }) }

// ready waits for a worker that takes jobs.
func (u *unit) ready() (w *worker) {
	u.host.t.Helper()
	u.host.waitFor("a ready worker of "+u.name, func() bool {
		w = u.worker
		return w != nil && w.ready && !w.quiet()
	})
	return w
}

// command has the worker carry out a command, and waits until it has.
func (w *worker) command(command string) {
	h, before := w.unit.host, 0
	h.t.Helper()
	h.locked(func() { before = len(w.said) })
	fmt.Fprintln(w.input, command)
	h.waitFor(command, func() bool { return w.exited || slices.Contains(w.said[before:], command) })
}

// grow takes the unit's worker, of under 50 MiB, past a limit of 100 MiB.
func (u *unit) grow() *worker {
	w := u.ready()
	w.command("grow 110")
	return w
}

// occupy has the unit's worker run a job, whose id is its class, until finish is called.
func (u *unit) occupy(class string) (finish func()) {
	w, job := u.ready(), workload.Job{JID: class, Class: class}
	u.host.locked(func() { w.jobs = append(w.jobs, job) })
	return func() {
		u.host.locked(func() {
			w.jobs, w.jobsDone = slices.DeleteFunc(w.jobs, func(other workload.Job) bool { return other == job }), w.jobsDone+1
			if w.quiet() {
				w.fates = append(w.fates, withFate(workload.Finished, job)...)
			}
			w.exitIfDone()
		})
	}
}

func (w *worker) waitToHear(signal string) {
	w.unit.host.t.Helper()
	w.unit.host.waitFor(signal, func() bool { return slices.Contains(w.said, signal) })
}

// expectEvents compares the boots and quiets from the nth on.
func (h *host) expectEvents(from int, want ...string) {
	h.t.Helper()
	h.locked(func() {
		if got := h.events[from:]; !slices.Equal(got, want) {
			h.t.Errorf("the workers saw %q, want %q", got, want)
		}
	})
}

func (*host) Name() string { return "fake" }

func (*host) Available() (bool, error) { return true, nil }

func (h *host) Claim(found *workload.Worker, _ *workload.Target) (t *workload.Target, _ error) {
	h.locked(func() {
		if w := h.workers[found.PID]; w != nil {
			name := cmp.Or(w.unit.parent, w.unit.name)
			t = &workload.Target{Supervisor: h.Name(), Key: name, Name: name, Provisional: w.unit.unnamed}
		}
	})
	return t, nil
}

func (h *host) Identify(_ context.Context, _ *workload.Worker, claim *workload.Target) (*workload.Target, error) {
	if claim.Provisional {
		return nil, context.DeadlineExceeded
	}
	return claim, nil
}

func (h *host) Inspect(_ context.Context, _ *workload.Target, around *proctree.Surroundings, _ workload.Supervision) (s workload.Supervision, _ error) {
	h.locked(func() {
		u := h.workers[around.Worker.PID].unit
		if u.parent != "" || u.unnamed {
			s.Replacement = workload.Replacement{Respawns: !u.unnamed, Obstacle: workload.Obstacle{Why: "it holds more"}}
			return
		}
		s.Instance, s.CanStart, s.Stop.Safe = strconv.Itoa(u.instance), true, true
		if u.dependents != nil {
			s.DependentsFix = "free it"
		}
	})
	return s, nil
}

func (h *host) Dependents(_ context.Context, t *workload.Target) (dependents []workload.Dependent, err error) {
	h.locked(func() {
		u := h.units[t.Name]
		if dependents = u.dependents; u.unanswered > 0 {
			u.unanswered--
			dependents, err = nil, context.DeadlineExceeded
		}
	})
	return dependents, err
}

func (h *host) Do(_ context.Context, t *workload.Target, op workload.Op, instance string) error {
	h.locked(func() {
		if u := h.units[t.Name]; op != workload.Restart || u.worker != nil && u.pending == "" && instance == strconv.Itoa(u.instance) {
			u.do(op)
		}
	})
	return nil
}

func (h *host) Look(_ context.Context, t *workload.Target) (run workload.Run, _ error) {
	h.locked(func() {
		run.State = workload.RunUp
		if u := h.units[t.Name]; u != nil {
			run.Instance, run.StopRequested, run.Restarting = strconv.Itoa(u.instance), u.stopped, u.pending == workload.Restart
			if u.pending != "" {
				run.State = workload.RunStopping
			} else if u.worker == nil {
				run.State = workload.RunDown
			}
			if u.worker == nil && u.bootsFail {
				run.Exit = workload.Exit{Exited: true, Status: 7}
			}
		}
	})
	return run, nil
}

func (h *host) Follow(ctx context.Context, t *workload.Target, again <-chan struct{}, report func(workload.Run)) {
	for last := (workload.Run{}); ctx.Err() == nil; {
		if run, _ := h.Look(ctx, t); run != last {
			report(run)
			last = run
		}
		select {
		case <-again:
			last = workload.Run{}
		case <-time.After(pollInterval):
		}
	}
}

func TestTheFakeKeepsTheContract(t *testing.T) {
	h := newHost(t)
	supervisortest.Contract(t, supervisortest.Stage{
		Registry: supervise.Registry{Kinds: workload.Kinds{h.kind()}, Supervisors: []supervise.Supervisor{h}},
		Start:    func(name string) { h.start(name) },
		PID:      func(name string) int { return h.units[name+".service"].ready().pid },
		Stop:     func(name string) { h.locked(func() { h.units[name+".service"].do(workload.Stop) }) },
	})
}
