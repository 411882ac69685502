package systemd

import (
	"context"
	"errors"
	"os"

	"github.com/coreos/go-systemd/v22/util"

	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/workload"
)

// Supervisor is systemd. Its targets are services and scopes.
type Supervisor struct{}

var (
	_ supervise.Supervisor      = Supervisor{}
	_ supervise.Placer          = Supervisor{}
	_ supervise.DependentFinder = Supervisor{}
)

// Name implements supervise.Supervisor.
func (Supervisor) Name() string { return "systemd" }

// Available implements supervise.Supervisor. Units are found by their cgroups, so it needs cgroup v2.
func (Supervisor) Available() (bool, error) {
	if !util.IsRunningSystemd() {
		return false, nil
	}
	return true, cgroup.Check()
}

func unitOf(t *workload.Target) Unit {
	return Unit{Manager: Manager{User: t.User, UID: t.UID}, Name: t.Name}
}

// Do implements supervise.Supervisor.
func (Supervisor) Do(ctx context.Context, t *workload.Target, op workload.Op, instance string) error {
	switch unit := unitOf(t); op {
	case workload.Restart:
		return unit.TryRestart(ctx, instance)
	case workload.Start:
		return unit.Start(ctx)
	case workload.StartAgain:
		return unit.StartAgain(ctx)
	case workload.Stop:
		if t.IsCopy() {
			return unit.removeCopy(ctx)
		}
		return unit.Stop(ctx)
	}
	return errors.ErrUnsupported
}

// Look implements supervise.Supervisor.
func (Supervisor) Look(ctx context.Context, t *workload.Target) (workload.Run, error) {
	unit := unitOf(t)
	state, err := unit.State(ctx)
	if err != nil {
		return workload.Run{}, err
	}
	return unit.runOf(state), nil
}

// Follow implements supervise.Supervisor.
func (Supervisor) Follow(ctx context.Context, t *workload.Target, again <-chan struct{}, report func(workload.Run)) {
	unit := unitOf(t)
	unit.Follow(ctx, again, func(state State) { report(unit.runOf(state)) })
}

// Dependents implements supervise.DependentFinder.
func (Supervisor) Dependents(ctx context.Context, t *workload.Target) ([]workload.Dependent, error) {
	return unitOf(t).Dependents(ctx)
}

// runOf reduces a unit's state to what a restart depends on.
func (u Unit) runOf(s State) workload.Run {
	run := workload.Run{
		State: workload.RunChanging, Instance: s.Invocation, Restarting: s.Job == "restart", Crashed: s.Crashed, Exit: s.exit(),
		// A scope is also stopped by whatever runs its container, on the way to restarting that.
		StopRequested: s.StopRequested && u.IsService(),
	}
	switch {
	case s.Active == "deactivating":
		run.State = workload.RunStopping
	case s.Down():
		run.State = workload.RunDown
	case s.Active == "active" && s.Job == "":
		run.State = workload.RunUp
	}
	return run
}

// OwnRun asks what systemd is doing with the unit of this process. Without an answer it is the zero Run.
func OwnRun(ctx context.Context) workload.Run {
	group, err := process.Cgroup(os.Getpid())
	self, _, inUnit := UnitAt(group)
	if err != nil || !inUnit {
		return workload.Run{}
	}
	state, err := self.State(ctx)
	if err != nil {
		return workload.Run{}
	}
	return self.runOf(state)
}
