//go:build native

package wrapper

import (
	"io"
	"os"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/redisconn/redistest"
	"github.com/memkiller/memkiller/internal/workload"
)

const statusOfWorker = statusOfSignals + int(syscall.SIGKILL)

// underShell is a stopping wrapper whose command is a shell with a worker below it.
// No goroutine collects them, so each test decides in which order the wrapper learns of their exits.
type underShell struct {
	*wrapper
	t             *testing.T
	shell, worker process.ID
}

func startUnderShell(t *testing.T) underShell {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		t.Fatal(err)
	}
	w := &wrapper{
		Config: Config{Command: []string{"sh", "-c", "sleep 600; exit"}, Policy: &policy.Policy{}},
		log:    eventlog.New(io.Discard), limit: cgroup.OwnLimit(), output: newOutput(os.Stdout, nil),
		events: newEventQueue(), handles: map[int]*handle{},
	}
	c, err := w.startChild()
	if err != nil {
		t.Fatal(err)
	}
	var programs []int
	redistest.Eventually(t, "the worker's start", func() bool {
		programs = w.programsOf(c)
		return len(programs) == 1 && programs[0] != c.pid
	})
	shell, _ := process.Stat(c.pid)
	worker, _ := process.Stat(programs[0])
	u := underShell{wrapper: w, t: t, shell: shell.ID, worker: worker.ID}
	t.Cleanup(func() {
		if t.Failed() {
			_ = syscall.Kill(-c.pid, syscall.SIGKILL)
		}
	})
	kind := &workload.Kind{Stop: syscall.SIGTERM, Classify: func(*workload.Process) workload.Traits { return workload.Traits{} }}
	if _, err := (supervisor{w}).Claim(&workload.Worker{ID: worker.ID, Kind: kind}, nil); err != nil {
		t.Fatal(err)
	}
	w.stopping = true
	return u
}

func (u underShell) end(id process.ID, signal syscall.Signal) {
	if err := syscall.Kill(id.PID, signal); err != nil {
		u.t.Fatal(err)
	}
	redistest.Eventually(u.t, "an exit", func() bool { return hasExited(id) })
}

func (u underShell) expectEnd() {
	u.t.Helper()
	if left := u.noteExits(); left.children != 0 || u.status != statusOfWorker {
		u.t.Errorf("%d children are left and the status is %d, want none and the worker's %d", left.children, u.status, statusOfWorker)
	}
}

func TestStatusIsTheWorkersWhenItsExitIsSeenBeforeItsSignal(t *testing.T) {
	u := startUnderShell(t)
	if _, err := (&kernel{wrapper: u.wrapper}).Open(u.worker); err != nil {
		t.Fatal(err)
	}
	u.end(u.shell, syscall.SIGTERM)
	u.reap()
	u.end(u.worker, syscall.SIGKILL)
	u.expectEnd()
}

func TestStatusIsTheWorkersWhenItsShellIsCollectedAfterIt(t *testing.T) {
	u := startUnderShell(t)
	u.end(u.shell, syscall.SIGTERM)
	u.end(u.worker, syscall.SIGKILL)
	u.collect(u.worker.PID)
	u.reap()
	u.expectEnd()
}

// The loop holds no master, and no worker that it has only just found.
func TestChildLastsAsLongAsAProgramThatTheLoopDoesNotHold(t *testing.T) {
	u := startUnderShell(t)
	u.end(u.shell, syscall.SIGTERM)
	u.reap()
	if left := u.noteExits(); left.children != 1 {
		t.Fatal("the child has ended before its program")
	}
	u.end(u.worker, syscall.SIGKILL)
	u.expectEnd()
}
