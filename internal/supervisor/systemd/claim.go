package systemd

import (
	"context"
	"fmt"
	"os/user"
	"slices"
	"strconv"
	"syscall"

	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/proctree"
	"github.com/memkiller/memkiller/internal/workload"
)

// Claim implements supervise.Supervisor. It goes by cgroup paths alone, which neither the worker nor a user's manager can forge.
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
	t := &workload.Target{
		Supervisor: s.Name(),
		Key:        unit.String(),
		Name:       unit.Name,
		User:       unit.Manager.User,
		UID:        unit.Manager.UID,
		Journal:    true,
	}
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
		unit, root, found = UnitAt(group)
		if !unit.isPlacement() {
			return unit, root, found && unit.IsService() && !unit.Manager.User
		}
		pid = info.Parent
	}
}

// Inspect implements supervise.Supervisor.
func (Supervisor) Inspect(ctx context.Context, t *workload.Target, around *proctree.Surroundings, _ workload.Supervision) (workload.Supervision, error) {
	properties, err := unitOf(t).Properties(ctx)
	if err != nil {
		return workload.Supervision{}, err
	}
	if properties.Cgroup != t.Home {
		return workload.Supervision{}, fmt.Errorf("read %s: its manager does not hold process %d", t.Name, around.Worker.PID)
	}
	return supervisionOf(t, around, &properties), nil
}

func supervisionOf(t *workload.Target, around *proctree.Surroundings, p *Properties) workload.Supervision {
	unit, invocation := unitOf(t), p.Invocation
	s := workload.Supervision{
		Instance:    invocation,
		OnRequest:   p.OnRequest,
		MainPID:     p.MainPID,
		Replacement: workload.Replacement{CanStart: unit.IsService(), Obstacle: workload.Obstacle{Why: whyShared(t, around, p)}},
		Stop:        stopRuleOf(around, p),
		Bounds: workload.Bounds{
			MemoryMax:         p.MemoryMax,
			MemoryHigh:        p.MemoryHigh,
			LongestSuspension: p.Watchdog / 2, // a service answers its watchdog at half its time
			Movable:           unit.IsService() && !t.User && !around.Worker.Status.InContainer() && !p.Limited,
			LacksAccounting:   !p.MemoryAccounting && !t.Placed(),
		},
		WhyEnded: func(ctx context.Context) string { return unit.whyEnded(ctx, invocation) },
	}
	s.Start = startRuleOf(t, around, p, s.Shared())
	if unit.IsService() {
		s.Standby.Role = workload.TemporaryStandby
	}
	if p.HasDependents {
		s.DependentsFix = "use Wants= in place of BindsTo=, Requires= or PartOf= in a unit that can run without the worker"
	}
	return s
}

func stopRuleOf(around *proctree.Surroundings, p *Properties) workload.StopRule {
	stop := workload.StopRule{
		Safe: safeStop(around, p), Timeout: p.StopTimeout, Setting: "TimeoutStopSec",
		// A worker's STOPPING=1, or the exit of its leader, starts systemd's clock.
		TimesAny: p.Type == "notify" || p.Type == "notify-reload" || around.Leader != nil,
	}
	switch p.KillMode {
	case "control-group", "mixed":
		stop.Subprocesses = workload.EndsLeftovers
	case "process", "none":
		stop.Subprocesses = workload.KeepsLeftovers
	}
	if !p.HasExecStop {
		stop.Signal, stop.FirstOnly = syscall.Signal(p.KillSignal), p.KillMode != "control-group"
	}
	return stop
}

func startRuleOf(t *workload.Target, around *proctree.Surroundings, p *Properties, shared bool) (start workload.StartRule) {
	w := around.Worker
	if !shared || around.Respawner != nil && around.Holds(p.MainPID) {
		start.Commands, start.CommandFiles = p.ExecStart, slices.Concat(p.Files, p.EnvironmentFiles)
	}
	// A container does not inherit the variables of the unit that runs it.
	if !w.Status.InContainer() || !shared {
		start.Environment, start.EnvironmentFiles = p.Environment, p.EnvironmentFiles
	}
	if t.User {
		start.Files = workload.View{UID: w.Status.UID, GID: w.Status.GID, Groups: w.Status.Groups}
	}
	return start
}

// whyShared judges a unit by the way from its main process to the worker. In doubt it is shared.
func whyShared(t *workload.Target, around *proctree.Surroundings, p *Properties) string {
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

func safeStop(around *proctree.Surroundings, p *Properties) bool {
	isMain := func(process *workload.Process) bool { return process != nil && process.PID == p.MainPID }
	mainPassesItOn := isMain(around.Way[0]) || isMain(around.Leader) || isMain(around.Respawner)
	reachesWorkers := p.KillMode == "control-group" || mainPassesItOn && p.KillMode != "none"
	return p.HasExecStop || reachesWorkers && p.RestartKillSignal == int(around.Worker.Kind.Stop)
}
