package systemd

import (
	"context"
	"fmt"
	"os/user"
	"slices"
	"strconv"
	"syscall"

	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/workload"
)

// Claim implements workload.Supervisor. It goes by cgroup paths alone, which neither the worker nor a user's manager can forge.
func (s Supervisor) Claim(w *workload.Worker, _ *workload.Target) (*workload.Target, error) {
	group, err := process.Cgroup(w.PID)
	if err != nil {
		return nil, err
	}
	unit, root, inUnit := UnitAt(group)
	switch {
	case !unit.Manager.mayHold(w):
		return nil, workload.ErrNotAWorker
	case !inUnit:
		return nil, nil
	}
	home := root
	if unit.isPlacement() {
		if origin, originRoot, found := originOf(w); found {
			unit, home = origin, originRoot
		}
	}
	t := s.targetOf(unit)
	t.Cgroup, t.Home = root, home
	return t, nil
}

func (s Supervisor) targetOf(unit Unit) *workload.Target {
	t := &workload.Target{Supervisor: s.Name(), Key: unit.String(), Name: unit.Name, User: unit.Manager.User, UID: unit.Manager.UID, Journal: true}
	if t.User {
		owner := strconv.Itoa(t.UID)
		if account, err := user.LookupId(owner); err == nil {
			owner = account.Username
		}
		t.Labels = map[string]string{workload.LabelUser: owner}
	}
	return t
}

// mayHold keeps a user from having the agent signal what they could not signal themselves.
func (m Manager) mayHold(w *workload.Worker) bool {
	return !m.User || m.UID == 0 || w.Status.UID == m.UID || process.InUserNamespaceOf(w.PID, m.UID)
}

// originOf finds the service that a placed worker came from: that of the first process above it outside the scope.
func originOf(w *workload.Worker) (unit Unit, root string, found bool) {
	for pid := w.Parent; ; {
		group, err := process.Cgroup(pid)
		info, statErr := process.Stat(pid)
		if err != nil || statErr != nil {
			return Unit{}, "", false
		}
		if unit, root, found = UnitAt(group); !unit.isPlacement() {
			return unit, root, found && unit.IsService() && !unit.Manager.User
		}
		pid = info.Parent
	}
}

// Inspect implements workload.Supervisor.
func (Supervisor) Inspect(ctx context.Context, t *workload.Target, around *workload.Surroundings, into *workload.Supervision) error {
	unit := unitOf(t)
	properties, err := unit.Properties(ctx)
	if err != nil {
		return err
	}
	if properties.Cgroup != t.Home {
		return fmt.Errorf("read %s: its manager does not hold process %d", t.Name, around.Worker.PID)
	}
	*into = supervisionOf(t, around, &properties)
	return nil
}

func supervisionOf(t *workload.Target, around *workload.Surroundings, p *Properties) workload.Supervision {
	w, isService := around.Worker, unitOf(t).IsService()
	s := workload.Supervision{
		Instance: p.Invocation, MainPID: p.MainPID, CanStart: isService, CanCopy: isService, WhyShared: whyShared(t, around, p),
		SafeStop: safeStop(around, p), EndsSubprocesses: p.KillMode == "control-group" || p.KillMode == "mixed",
		StopTimeout: p.StopTimeout, StopSetting: "TimeoutStopSec",
		// A service answers its watchdog at half its time.
		LongestSuspension: p.Watchdog / 2,
		// A worker's STOPPING=1, or the exit of its leader, starts systemd's clock.
		TimesAnyStop:  p.Type == "notify" || p.Type == "notify-reload" || around.Leader != nil,
		HasDependents: p.HasDependents, MemoryMax: p.MemoryMax, MemoryHigh: p.MemoryHigh,
		DependentsFix:   "use Wants= in place of BindsTo=, Requires= or PartOf= in a unit that can run without the worker",
		Movable:         isService && !t.User && !w.Status.InContainer() && !p.Limited,
		LacksAccounting: !p.MemoryAccounting && !t.Placed(),
	}
	s.Shared, s.KeepsSubprocesses = s.WhyShared != "", p.KillMode == "process" || p.KillMode == "none"
	if !p.HasExecStop {
		s.StopSignal, s.SignalsFirstOnly = syscall.Signal(p.KillSignal), p.KillMode != "control-group"
	}
	unit, invocation := unitOf(t), p.Invocation
	s.WhyEnded = func(ctx context.Context) string { return unit.whyEnded(ctx, invocation) }
	if !s.Shared || around.Respawner != nil && around.Holds(p.MainPID) {
		s.Commands, s.CommandFiles = p.ExecStart, slices.Concat(p.Files, p.EnvironmentFiles)
	}
	// A container does not inherit the variables of the unit that runs it.
	if !w.Status.InContainer() || !s.Shared {
		s.Environment, s.EnvironmentFiles = p.Environment, p.EnvironmentFiles
	}
	if t.User {
		s.FileAccess = w.Access()
		s.FileAccess.PID = 0
	}
	return s
}

// whyShared judges a unit by the way from its main process to the worker. In doubt it is shared.
func whyShared(t *workload.Target, around *workload.Surroundings, p *Properties) string {
	switch {
	case !unitOf(t).IsService():
		return "it was not started as a service"
	case t.Placed():
		return "it holds more than this worker"
	case !around.Holds(p.MainPID):
		if main := around.Tree[p.MainPID]; main != nil {
			return fmt.Sprintf("its main process is %q (pid %d)", main.Name, main.PID)
		}
		return "it has no main process"
	}
	if stranger := around.Stranger(p.ControlPID); stranger != nil {
		return fmt.Sprintf("it also holds %q (pid %d)", stranger.Name, stranger.PID)
	}
	return ""
}

func safeStop(around *workload.Surroundings, p *Properties) bool {
	isMain := func(process *workload.Process) bool { return process != nil && process.PID == p.MainPID }
	mainPassesItOn := isMain(around.Way[0]) || isMain(around.Leader) || isMain(around.Respawner)
	reachesWorkers := p.KillMode == "control-group" || mainPassesItOn && p.KillMode != "none"
	return p.HasExecStop || reachesWorkers && p.RestartKillSignal == int(around.Worker.Kind.Stop)
}
