// Package parent is the supervisor for a worker that its own parent process replaces: a service
// of runit, s6 or daemontools, or a child of a process that its kind knows as a respawner.
//
// The agent only has to end such a worker. It needs no init system, and uses one that runs the parent.
package parent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/confined"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/proctree"
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	// labelPID and labelStarted identify the parent of a target that has no other supervisor around it.
	labelPID     = "parent_pid"
	labelStarted = "parent_started"
	// followEvery spaces the looks at that parent during a restart.
	followEvery = time.Second
)

// runners start the script "run" in their directory again whenever it exits.
var runners = strings.Fields("runsv s6-supervise supervise")

// Supervisor is a parent that respawns.
type Supervisor struct{}

var _ supervise.Supervisor = Supervisor{}

// Name implements supervise.Supervisor.
func (Supervisor) Name() string { return "parent" }

// Available implements supervise.Supervisor.
func (Supervisor) Available() (bool, error) { return true, nil }

func runnerOf(b proctree.Branch) *workload.Process {
	if b.Above != nil && slices.Contains(runners, b.Above.Program()) {
		return b.Above
	}
	return nil
}

// Claim implements supervise.Supervisor.
func (s Supervisor) Claim(w *workload.Worker, outer *workload.Target) (*workload.Target, error) {
	return s.claim(w, proctree.BranchOf(proctree.ReadLineage(w, outer)), outer), nil
}

func (s Supervisor) claim(w *workload.Worker, b proctree.Branch, outer *workload.Target) *workload.Target {
	runner := runnerOf(b)
	if runner == nil && b.Respawner == nil {
		return nil
	}
	var services []string
	if runner != nil && len(runner.Args) > 1 {
		services = append(services, runner.Args[1])
	}
	// A worker that names its master shares its unit with that master, and perhaps with workers of other kinds.
	if w.Respawner != 0 && !slices.Contains(services, w.Kind.Name) {
		services = append(services, w.Kind.Name)
	}

	var t workload.Target
	if outer != nil {
		t = *outer.Inside(s.Name())
	} else {
		t, services = standalone(w, runner, b.Respawner, services), services[min(1, len(services)):]
	}
	t.Supervisor = s.Name()
	if len(services) > 0 {
		return t.Part(strings.Join(services, "/"))
	}
	return &t
}

// standalone is the target of a parent that no other supervisor runs. It takes the name of its first service, or of its kind.
func standalone(w *workload.Worker, runner, respawner *workload.Process, services []string) workload.Target {
	top, name := respawner, w.Kind.Name
	if runner != nil {
		top = runner
	}
	if len(services) > 0 {
		name = path.Base(services[0])
	}
	t := workload.Target{
		Name: name, Key: "parent:" + name,
		Labels: map[string]string{labelPID: fmt.Sprint(top.PID), labelStarted: top.Started.String()},
	}
	if group, _ := process.Cgroup(w.PID); group != "/" && cgroup.Check() == nil {
		t.Cgroup, t.Home = group, group
	}
	return t
}

// Inspect implements supervise.Supervisor.
func (Supervisor) Inspect(_ context.Context, t *workload.Target, around *proctree.Surroundings, outer workload.Supervision) (workload.Supervision, error) {
	s := outer
	s.Respawns = true
	s.Obstacle = cmp.Or(outer.Obstacle, workload.Obstacle{Why: "its own parent runs its workers"})
	if runner := runnerOf(around.Branch); runner != nil {
		// With no unit around them, the services of two directories may have one name.
		s.OneProgram = t.Within != nil
		dir, err := confined.Access{PID: runner.PID}.Dir()
		if s.Start.Commands == nil && err == nil {
			s.Start.Commands = [][]string{{path.Join(dir, "run")}}
		}
	}
	return s, nil
}

// Do implements supervise.Supervisor. A parent starts its workers by itself, and takes no commands.
func (Supervisor) Do(_ context.Context, t *workload.Target, op workload.Op, _ string) error {
	return fmt.Errorf("%s %s: %w on a host with no init system that the agent knows", op, t.Name, errors.ErrUnsupported)
}

// Look implements supervise.Supervisor. A parent that has exited was stopped, since nothing is known to start it again.
func (Supervisor) Look(_ context.Context, t *workload.Target) (workload.Run, error) {
	var pid int
	if _, err := fmt.Sscan(t.Labels[labelPID], &pid); err != nil {
		return workload.Run{}, fmt.Errorf("look at %s: it has no parent on record", t.Name)
	}
	if info, err := process.Stat(pid); err != nil || info.Zombie || info.Started.String() != t.Labels[labelStarted] {
		return workload.Run{State: workload.RunDown, StopRequested: true}, nil
	}
	return workload.Run{State: workload.RunUp}, nil
}

// Follow implements supervise.Supervisor.
func (s Supervisor) Follow(ctx context.Context, t *workload.Target, again <-chan struct{}, report func(workload.Run)) {
	supervise.FollowByLooking(ctx, followEvery, again, report, func() (workload.Run, error) { return s.Look(ctx, t) })
}
