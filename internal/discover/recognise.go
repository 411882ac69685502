// Package discover recognises workers, and works out what the unit around each
// one holds, and so how the worker can be replaced without harm to anything else.
package discover

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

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
	// Up is the oldest of Sidekiq's own threads, which starts as it begins to fetch jobs. It is zero if none shows.
	Up process.ID
	// Concurrency is the number of job threads that its title names, or 0.
	Concurrency int

	// Inspect adds these.
	Label      string // GitLab's worker_id, where known
	Group      int    // the pid of its cluster parent, else its own
	Invocation string
	// AtStart is kept from one inspection to the next.
	AtStart AtStart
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
	threads, _ := process.Threads(pid) // a worker that is missed for a thread that has just ended is looked at again
	if isPuma {
		w.Kind, w.Label = policy.KindPuma, fmt.Sprintf("puma_%d", index)
		if info.Parent = findMaster(info, w.Status, master); !serves(threads) || info.Parent == 0 {
			return nil, ErrNotReady
		}
	} else {
		title, whole := sidekiq.ParseTitle(args[0])
		w.Up, w.Concurrency = upSince(threads), title.Concurrency
		// Without a handler, TSTP would suspend it.
		if !w.Status.Catches(syscall.SIGTSTP) || !whole && !beats(threads) || isFork(info, threads) {
			return nil, ErrNotReady
		}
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

// upSince is the oldest of Sidekiq's own threads.
func upSince(threads []process.Info) (up process.ID) {
	for _, thread := range threads[min(1, len(threads)):] {
		if sidekiq.IsOwnThread(thread.Name) && (up.PID == 0 || thread.Started < up.Started) {
			up = thread.ID
		}
	}
	return up
}

// beats says whether a process has Sidekiq's heartbeat thread.
func beats(threads []process.Info) bool {
	return slices.ContainsFunc(threads, func(thread process.Info) bool { return sidekiq.IsHeartbeatThread(thread.Name) })
}

// isFork knows a job's fork, which has its worker's title and signal handlers, and threads that
// inherit the job thread's name. A swarm's child is a fork too, and with M:N threads shows no heartbeat.
func isFork(info process.Info, threads []process.Info) bool {
	return info.Forked && !beats(threads) && !sidekiq.IsSwarm(argsOf(info.Parent))
}

func argsOf(pid int) []string {
	args, _ := process.Args(pid) // a process that is gone has none
	return args
}

func hasTitle(args []string) bool {
	return len(args) > 0 && sidekiq.BeginsAsTitle(args[0])
}
