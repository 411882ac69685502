package agent

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/workload"
)

// This file is for a supervisor that starts the next agent before it stops this one, and cannot tell whether that will
// come up. The next agent waits, and holds a lock meanwhile. So an agent hands its drains over only to one that is there.

const (
	successorLock = "successor.lock"
	takeOverEvery = 100 * time.Millisecond
)

// errStoppedWaiting ends an agent that is stopped before its turn has come.
var errStoppedWaiting = errors.New("stopped while waiting for the agent before this one")

// listen opens the control socket, which only one agent can have.
func (a *agent) listen() (*control.Server, error) {
	server, err := control.Listen(a.RuntimeDir, a)
	if !a.TakeOver || !errors.Is(err, control.ErrTaken) {
		return server, err
	}
	lock, err := lockSuccessor(a.RuntimeDir, unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	a.awaitsPredecessor.Store(true)
	defer a.awaitsPredecessor.Store(false)
	for {
		select {
		case signal := <-a.Signals:
			if signal != syscall.SIGHUP {
				return nil, errStoppedWaiting
			}
		case <-time.After(takeOverEvery):
		}
		if server, err = control.Listen(a.RuntimeDir, a); !errors.Is(err, control.ErrTaken) {
			return server, err
		}
	}
}

func lockSuccessor(runtimeDir string, how int) (*os.File, error) {
	file, err := os.OpenFile(filepath.Join(runtimeDir, successorLock), os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), how); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// runBySuccessor stands in for the supervisor's own word.
func runBySuccessor(runtimeDir string) workload.Run {
	lock, err := lockSuccessor(runtimeDir, unix.LOCK_EX|unix.LOCK_NB)
	if err == nil {
		lock.Close()
	}
	return workload.Run{Restarting: errors.Is(err, unix.EWOULDBLOCK)}
}
