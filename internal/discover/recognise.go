// Package discover recognises workers, and works out what the unit around each
// one holds, and so how the worker can be replaced without harm to anything else.
package discover

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/sidekiq"
	"github.com/memkiller/memkiller/internal/systemd"
)

// ErrNotReady reports a process that is no worker, or not yet a ready one.
var ErrNotReady = errors.New("not a ready worker")

// Worker is a ready worker.
type Worker struct {
	process.ID
	Kind   policy.Kind
	Status process.Status
	// Unit is the unit that started it, also once it has been placed in a scope.
	Unit systemd.Unit
	// Cgroup is that of the unit or scope that it is in now, and Origin that of Unit.
	Cgroup, Origin string
	// Up is when Sidekiq began to fetch jobs, or 0 if that does not show.
	Up time.Duration

	// Inspect adds these.
	Label      string // GitLab's worker_id, where known
	Group      int    // the pid of its cluster parent, else its own
	Invocation string
}

// Placed says that the worker has been moved out of its unit into a scope of its own.
func (w *Worker) Placed() bool { return w.Cgroup != w.Origin }

// Recognise says whether a process is a ready worker in some unit. It reads only /proc.
func Recognise(pid int) (*Worker, error) {
	args, err := process.Args(pid)
	if err != nil {
		return nil, err
	}
	if len(args) == 0 {
		return nil, ErrNotReady
	}
	isSidekiq := hasTitle(args)
	index, master, isPuma := sidekiq.ParsePumaTitle(args[0])
	if !isSidekiq && !isPuma {
		return nil, ErrNotReady
	}
	info, err := process.Stat(pid)
	if err != nil {
		return nil, err
	}
	w := &Worker{ID: info.ID, Kind: policy.KindSidekiq}
	if w.Status, err = process.ReadStatus(pid); err != nil {
		return nil, err
	}
	// A job's fork has its worker's title and handlers, but none of its threads.
	threads, _ := process.Threads(pid)
	if isPuma {
		w.Kind, w.Label = policy.KindPuma, fmt.Sprintf("puma_%d", index)
		if !serves(threads) || !isInnerPID(info.Parent, master) {
			return nil, ErrNotReady
		}
	} else if w.Up = upSince(threads); !w.Status.Catches(syscall.SIGTSTP) || w.Up == 0 && forkedByWorker(info) {
		return nil, ErrNotReady // without a handler, TSTP would suspend it
	}
	if err := w.findUnit(info); err != nil {
		return nil, err
	}
	return w, nil
}

// findUnit goes by cgroup paths alone, which neither the worker nor a user's manager can forge.
func (w *Worker) findUnit(info process.Info) error {
	for {
		group, err := process.Cgroup(info.PID)
		if err != nil {
			return err
		}
		unit, root, ok := systemd.UnitAt(group)
		if w.Cgroup == "" {
			if !ok || !w.ownedBy(unit.Manager) {
				return ErrNotReady
			}
			w.Unit, w.Cgroup, w.Origin = unit, root, root
		}
		if !isPlacement(unit) {
			// Above a placed worker, the first process outside the scope is in the unit that it came from.
			if ok && unit.IsService() && !unit.Manager.User {
				w.Unit, w.Origin = unit, root
			}
			return nil
		}
		if info, err = process.Stat(info.Parent); err != nil {
			return err
		}
	}
}

// ownedBy keeps a user from having the agent signal what they could not signal themselves.
func (w *Worker) ownedBy(manager systemd.Manager) bool {
	return !manager.User || manager.UID == 0 || w.Status.UID == manager.UID
}

// upSince is the start of the oldest of Sidekiq's own threads, or 0.
func upSince(threads []process.Info) (up time.Duration) {
	if len(threads) < 2 {
		return 0 // a fork's only thread has the name of the job's
	}
	for _, thread := range threads[1:] {
		if sidekiq.IsOwnThread(thread.Name) && (up == 0 || thread.Started < up) {
			up = thread.Started
		}
	}
	return up
}

// forkedByWorker also knows a fork that has outlived its parent, by the name of the thread that made it.
func forkedByWorker(info process.Info) bool {
	return sidekiq.IsOwnThread(info.Name) || hasTitle(argsOf(info.Parent))
}

// serves says whether a Puma worker has loaded its app; it shows its title before that.
func serves(threads []process.Info) bool {
	for _, thread := range threads {
		if thread.Name == "puma srv" || thread.Name == "puma server" {
			return true
		}
	}
	return false
}

func isInnerPID(pid, inner int) bool {
	status, err := process.ReadStatus(pid)
	return err == nil && status.InnerPID() == inner
}

func argsOf(pid int) []string {
	args, _ := process.Args(pid) // a process that is gone has none
	return args
}

func hasTitle(args []string) bool {
	if len(args) == 0 {
		return false
	}
	_, ok := sidekiq.ParseTitle(args[0])
	return ok
}
