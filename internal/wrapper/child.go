package wrapper

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/loop"
	"github.com/memkiller/memkiller/internal/probe"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/workload"
)

// hookLead is the time that the runner of on_event gets to collect its own child, which must not pass for an orphan.
const hookLead = 50 * time.Millisecond

// anyChild is what wait4 takes in place of a pid.
const anyChild = -1

var errStopping = errors.New("memkiller exec is stopping")

// child is one run of the command. It lasts until its first process, its program and its workers have all exited.
type child struct {
	pid     int
	started time.Time
	reaped  bool
	// status is that of its first process, unless the wrapper has collected its program or a worker itself.
	status           int
	hasProgramStatus bool
	// kind is that of its worker, once one has been found, and program is then that worker or its master.
	kind    *workload.Kind
	program process.ID
	// workers holds the pids of those that no master replaces.
	workers map[int]bool
	// replaced says that its end is the guard's doing or the OOM killer's, and no reason for the wrapper to end.
	replaced bool
	// isStandby lasts while it boots beside an older one.
	isStandby bool
	// atExit stops it in order if the wrapper is killed.
	atExit process.AtExit
}

func (c *child) name() string { return fmt.Sprint("pid ", c.pid) }

func (c *child) stopSignal() syscall.Signal {
	if c.kind == nil {
		return syscall.SIGTERM
	}
	return c.kind.Stop
}

func (c *child) stopAtExit(pid int) {
	c.atExit.Cancel()
	// They fail only for lack of descriptors, or for a child that is gone.
	stop, _ := process.SignalAtExit(pid, c.stopSignal())
	resume, _ := process.SignalAtExit(pid, syscall.SIGCONT)
	c.atExit = slices.Concat(stop, resume)
}

func (w *wrapper) startChild() (*child, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopping {
		return nil, errStopping
	}
	stdout, err := w.output.newPipe()
	if err != nil {
		return nil, err
	}
	defer stdout.Close()
	cmd := exec.Command(w.Command[0], w.Command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, stdout, os.Stderr
	// In a session of its own, it gets a terminal's signals only through the wrapper, and no HUP at the wrapper's death.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("cannot start the command: %w", err)
	}
	c := &child{pid: cmd.Process.Pid, started: time.Now(), workers: map[int]bool{}, isStandby: len(w.children) > 0}
	_ = cmd.Process.Release() // reap collects it
	c.stopAtExit(c.pid)
	w.children = append(w.children, c)
	return c, nil
}

// childOf finds the child that a process descends from, or whose session it is in. The caller holds the lock.
func (w *wrapper) childOf(pid int) *child {
	session, _ := unix.Getsid(pid) // a process that is gone has none
	for _, c := range w.children {
		if c.pid == session || c.workers[pid] || !c.reaped && slices.Contains(process.Descendants(c.pid), pid) {
			return c
		}
	}
	return nil
}

// reap collects the children, and the orphans that the wrapper has inherited.
func (w *wrapper) reap() {
	if len(w.Policy.OnEvent) > 0 {
		time.Sleep(hookLead)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.collect(anyChild) {
	}
}

// collect reaps one process, and says whether that had exited. The caller holds the lock.
func (w *wrapper) collect(wanted int) bool {
	var exit syscall.WaitStatus
	pid, _ := syscall.Wait4(wanted, &exit, syscall.WNOHANG, nil) // it fails only for want of such a child
	if pid <= 0 {
		return false
	}
	for _, c := range w.children {
		c.reaped = c.reaped || c.pid == pid
		if c.program.PID == pid || c.workers[pid] {
			c.status, c.hasProgramStatus = statusOf(exit), true
		} else if c.pid == pid && !c.hasProgramStatus {
			c.status = statusOf(exit)
		}
	}
	return true
}

func statusOf(exit syscall.WaitStatus) int {
	if exit.Signaled() {
		return statusOfSignals + int(exit.Signal())
	}
	return exit.ExitStatus()
}

// remaining is what is left after the exits so far.
type remaining struct {
	children int
	stopping bool
	backoff  time.Duration
	// mustLook says that a worker's exit would cause no signal.
	mustLook bool
}

// noteExits tells the loop of the workers that have exited, and then ends their children.
func (w *wrapper) noteExits() (left remaining) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for pid, h := range w.handles {
		if !h.Exited() {
			left.mustLook = left.mustLook || h.child == nil || h.child.pid != pid
			continue
		}
		if kills := w.limit.OOMKills(); kills > w.oomKills && !h.killed {
			w.oomKills = kills
			w.events.add(loop.Probed{Kind: probe.OOMKilled, PID: pid})
			h.markReplaced()
		}
		delete(w.handles, pid)
		w.events.add(loop.Exited{PID: pid})
	}
	for _, c := range slices.Clone(w.children) {
		if c.reaped && !w.outlivesFirstProcess(c) {
			w.endChild(c)
		} else if c.reaped {
			left.mustLook = true
		}
	}
	left.children, left.stopping, left.backoff = len(w.children), w.stopping, w.backoff
	return left
}

// outlivesFirstProcess says whether anything is left of a child that the wrapper has to wait for.
func (w *wrapper) outlivesFirstProcess(c *child) bool {
	switch {
	case slices.ContainsFunc(slices.Collect(maps.Values(w.handles)), func(h *handle) bool { return h.child == c }):
		return true
	case c.kind != nil:
		return !hasExited(c.program)
	}
	return w.stopping && len(w.programsOf(c)) > 0
}

// collectOrphans takes the status of what has outlived its shell. A look can find that exited before its SIGCHLD is handled.
func (w *wrapper) collectOrphans(c *child) {
	for pid := range c.workers {
		w.collect(pid)
	}
	if c.kind != nil {
		w.collect(c.program.PID)
	}
}

func (w *wrapper) endChild(c *child) {
	w.collectOrphans(c)
	c.atExit.Cancel()
	_ = syscall.Kill(-c.pid, syscall.SIGTERM) // for what it has left in the background, if anything
	w.children = slices.DeleteFunc(w.children, func(other *child) bool { return other == c })
	switch {
	case c.isStandby:
	case w.stopping:
		w.status = cmp.Or(w.status, c.status)
	case !c.replaced:
		w.say(eventlog.Warn, eventlog.Stopping, fmt.Sprintf("the command has ended by itself with status %d, and so does memkiller exec", c.status))
		w.status = c.status
		w.stop()
	case time.Since(c.started) < briefLife:
		w.backoff = min(max(2*w.backoff, firstBackoff), lastBackoff)
	default:
		w.backoff = 0
	}
	if len(w.children) > 0 {
		w.children[0].isStandby = false
	}
}
