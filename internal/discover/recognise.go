// Package discover takes a process and finds its kind and its target, how its workers may be replaced
// without harm to anything else, and what a policy makes of that. All but Site.Plan may block.
package discover

import (
	"cmp"
	"context"
	"os"
	"slices"

	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/proctree"
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/workload"
)

// Finder knows the workers of a registry's kinds, under its supervisors.
type Finder struct{ supervise.Registry }

// Of is the finder for these kinds.
func (f Finder) Of(kinds workload.Kinds) Finder {
	f.Kinds = kinds
	return f
}

// Recognise returns a process as a ready worker with its target, or workload.ErrNotAWorker. It reads only /proc.
func (f Finder) Recognise(pid int) (*workload.Worker, error) {
	args, err := process.Args(pid)
	if err != nil {
		return nil, err
	}
	for _, kind := range f.Kinds {
		if !kind.MayBe(args) {
			continue
		}
		p, err := proctree.ReadProcess(pid, kind)
		if err != nil {
			return nil, err
		}
		// Whatever an operator's pattern says.
		isSpared := kind.Declared != nil && (pid == 1 || pid == os.Getpid())
		if p.Ready && !isSpared {
			return f.claim(&workload.Worker{ID: p.ID, Traits: p.Traits, Kind: kind, Status: p.Status, Parent: p.Parent, JustRead: p})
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
	w.JustRead = nil
	if w.Target == nil {
		return nil, workload.ErrNotAWorker
	}
	w.Target = apartIfLone(w)
	return w, nil
}

// apartIfLone keeps a worker that is only reported out of the target of any other kind in its unit.
func apartIfLone(w *workload.Worker) *workload.Target {
	if w.Lone {
		return w.Target.Part(w.Kind.Name)
	}
	return w.Target
}

// Identify asks the supervisors to name a worker whose claim is provisional. With an error, what it returns is still provisional.
func (f Finder) Identify(ctx context.Context, claimed *workload.Worker) (_ *workload.Worker, unanswered error) {
	if !claimed.Target.Provisional {
		return claimed, nil
	}
	w := *claimed
	w.Target = nil
	for _, supervisor := range f.Supervisors {
		target, err := supervisor.Claim(&w, w.Target)
		if err != nil {
			return claimed, err
		}
		if identifier, asks := supervisor.(supervise.Identifier); asks && target != nil {
			if named, err := identifier.Identify(ctx, &w, target); err == nil {
				target = named
			} else {
				unanswered = cmp.Or(unanswered, err)
			}
		}
		w.Target = cmp.Or(target, w.Target)
	}
	if w.Target == nil {
		return claimed, workload.ErrNotAWorker
	}
	w.Target = apartIfLone(&w)
	return &w, unanswered
}

// Workers lists the ready workers on the host. It needs no privilege, but without it a container goes by its scope.
func (f Finder) Workers(ctx context.Context) (workers []*workload.Worker) {
	pids, _ := process.All() // a /proc that cannot be read shows no worker
	for _, pid := range pids {
		if w, err := f.Recognise(pid); err == nil {
			w, _ = f.Identify(ctx, w)
			workers = append(workers, w)
		}
	}
	return workers
}

// HasProcess says whether a target of this name runs anything, such as a worker that is still booting.
func (f Finder) HasProcess(ctx context.Context, name string) bool {
	asked := map[string]bool{}
	pids, _ := process.All() // a /proc that cannot be read shows none
	return slices.ContainsFunc(pids, func(pid int) bool {
		info, err := process.Stat(pid)
		status, statusErr := process.ReadStatus(pid)
		if err != nil || statusErr != nil {
			return false
		}
		w, err := f.claim(&workload.Worker{ID: info.ID, Kind: f.Kinds[0], Status: status, Parent: info.Parent})
		if err != nil || asked[w.Target.Key] {
			return false
		}
		asked[w.Target.Key] = true
		w, _ = f.Identify(ctx, w)
		return policy.IsCalled(w.Target, name)
	})
}
