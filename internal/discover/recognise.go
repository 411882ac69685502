// Package discover takes a process and finds its kind and its target, how its workers may be replaced
// without harm to anything else, and what a policy makes of that. All but Site.Plan may block.
package discover

import (
	"slices"

	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/workload"
)

// Finder knows the workers of a registry's kinds, under its supervisors.
type Finder struct{ workload.Registry }

// Recognise returns a process as a ready worker with its target, or workload.ErrNotAWorker. It reads only /proc.
func (f Finder) Recognise(pid int) (*workload.Worker, error) {
	args, err := process.Args(pid)
	if err != nil {
		return nil, err
	}
	for _, kind := range f.Kinds {
		if len(args) == 0 || !kind.HasTitle(args[0]) {
			continue
		}
		p, err := workload.ReadProcess(pid, kind)
		if err != nil {
			return nil, err
		}
		if p.Ready {
			return f.claim(&workload.Worker{ID: p.ID, Traits: p.Traits, Kind: kind, Status: p.Status, Parent: p.Parent})
		}
	}
	return nil, workload.ErrNotAWorker
}

// claim gives a worker to the innermost supervisor that claims it.
func (f Finder) claim(w *workload.Worker) (*workload.Worker, error) {
	for _, supervisor := range f.Supervisors {
		target, err := supervisor.Claim(w, w.Target)
		if err != nil {
			return nil, err
		}
		if target != nil {
			w.Target = target
		}
	}
	if w.Target == nil {
		return nil, workload.ErrNotAWorker
	}
	return w, nil
}

// Workers lists the ready workers on the host. It needs no privilege.
func (f Finder) Workers() (workers []*workload.Worker) {
	pids, _ := process.All() // a /proc that cannot be read shows no worker
	for _, pid := range pids {
		if w, err := f.Recognise(pid); err == nil {
			workers = append(workers, w)
		}
	}
	return workers
}

// HasProcess says whether a target of this name runs anything, such as a worker that is still booting.
func (f Finder) HasProcess(name string) bool {
	pids, _ := process.All() // a /proc that cannot be read shows none
	return slices.ContainsFunc(pids, func(pid int) bool {
		info, err := process.Stat(pid)
		status, statusErr := process.ReadStatus(pid)
		if err != nil || statusErr != nil {
			return false
		}
		w, err := f.claim(&workload.Worker{ID: info.ID, Kind: f.Kinds[0], Status: status, Parent: info.Parent})
		return err == nil && policy.UnitName(w.Target.Name) == name
	})
}
