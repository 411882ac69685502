package supervise

import (
	"context"
	"time"

	"github.com/memkiller/memkiller/internal/proctree"
	"github.com/memkiller/memkiller/internal/workload"
)

// Supervisor is something that runs workers and can have them replaced. Any goroutine may call its methods.
// Package supervisortest checks that one keeps this contract.
type Supervisor interface {
	// Name is stored in its targets, and stands for it in messages.
	Name() string
	// Available says whether it runs on this host. An error says that it does, and cannot be used.
	Available() (bool, error)
	// Claim returns a worker's target, or nil if the worker is not this supervisor's. It reads only /proc.
	// Outer is the claim of the supervisors before it, or nil. ErrNotAWorker keeps all of them off the worker.
	Claim(w *workload.Worker, outer *workload.Target) (*workload.Target, error)
	// Inspect says how a target that it has claimed is run. Outer is the word of the supervisors before it, or zero. It changes nothing.
	Inspect(ctx context.Context, t *workload.Target, around *proctree.Surroundings, outer workload.Supervision) (workload.Supervision, error)
	// Do queues an operation. Instance is the run that Restart is meant for. Where Replacement.CanStart
	// is false it may return errors.ErrUnsupported.
	Do(ctx context.Context, t *workload.Target, op workload.Op, instance string) error
	// Look reads what a target is doing.
	Look(ctx context.Context, t *workload.Target) (workload.Run, error)
	// Follow reports the same now, at each change, and whenever again is sent to, until ctx ends.
	Follow(ctx context.Context, t *workload.Target, again <-chan struct{}, report func(workload.Run))
}

// Identifier is a Supervisor that has to be asked what its targets are called. Its claims are Provisional.
type Identifier interface {
	// Identify returns the target that takes the place of a claim, or nil if the worker is not its own after all.
	// After an error the claim stands. The error may be Unanswered.
	Identify(ctx context.Context, w *workload.Worker, claim *workload.Target) (*workload.Target, error)
}

// Unanswered is a supervisor that cannot be asked, with what an operator can do about that.
type Unanswered struct{ workload.Warning }

func (u Unanswered) Error() string { return u.Problem }

// Placer is a Supervisor that can give workers a cgroup to be measured by.
type Placer interface {
	// Place moves a worker's branch into a cgroup of its own, and returns that one's name.
	Place(ctx context.Context, t *workload.Target, around *proctree.Surroundings) (string, error)
	// Account turns on the count of the target's memory.
	Account(ctx context.Context, t *workload.Target) error
}

// DependentFinder is a Supervisor whose targets may be stopped together with another.
type DependentFinder interface {
	// Dependents lists the running siblings that a restart of the target would reach.
	Dependents(ctx context.Context, t *workload.Target) ([]workload.Dependent, error)
}

// TimeToFail is the least time for which a worker must be silent to fail a health check so often in a row.
func TimeToFail(interval, timeout time.Duration, failures int) time.Duration {
	const most, longest = 100, time.Hour // past these the answer is "long enough", and could overflow
	return max(time.Duration(min(max(failures, 1), most)-1)*min(interval, longest)+min(timeout, longest), time.Second)
}

// CeilingRaiser is a Supervisor that can raise a target's own memory limit for a while.
type CeilingRaiser interface {
	// Ceiling reads the limit as it is now.
	Ceiling(ctx context.Context, t *workload.Target) (workload.Ceiling, error)
	// Raise and Restore may be repeated. They leave a limit alone that someone else has changed meanwhile.
	Raise(ctx context.Context, t *workload.Target, h workload.Headroom) error
	Restore(ctx context.Context, t *workload.Target, h workload.Headroom) error
}
