package wrapper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/proctree"
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	// targetName is what the commands call the command's workers.
	targetName = "worker"
	// followEvery spaces the looks at the children during a restart.
	followEvery = 200 * time.Millisecond
)

// supervisor is the wrapper as the loop sees it. It starts a replacement by itself, and so takes no commands.
type supervisor struct{ *wrapper }

var (
	_ supervise.Supervisor = supervisor{}
	_ supervise.Standbys   = supervisor{}
)

func (supervisor) Name() string { return "memkiller exec" }

func (supervisor) Available() (bool, error) { return true, nil }

func (s supervisor) Claim(w *workload.Worker, _ *workload.Target) (*workload.Target, error) {
	branch := proctree.BranchOf(proctree.ReadLineage(w, nil))
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.childOf(w.PID)
	if c == nil {
		return nil, workload.ErrNotAWorker
	}
	if branch.Respawner == nil {
		c.workers[w.PID] = true
	}
	// A worker that runs inside the command's own program, as under Puma, does not say how to stop that.
	top := cmp.Or(branch.Respawner, branch.Leader, &workload.Process{ProcessInfo: workload.ProcessInfo{ID: w.ID}})
	if c.kind == nil && slices.Contains(s.programsOf(c), top.PID) {
		c.kind, c.program = w.Kind, top.ID
		c.stopAtExit(top.PID)
	}
	return &workload.Target{Supervisor: s.Name(), Key: targetName, Name: targetName}, nil
}

func (s supervisor) Inspect(_ context.Context, _ *workload.Target, around *proctree.Surroundings, _ workload.Supervision) (workload.Supervision, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.childOf(around.Worker.PID)
	if c == nil {
		return workload.Supervision{}, os.ErrProcessDone
	}
	own := workload.Supervision{
		Instance:    c.name(),
		Replacement: workload.Replacement{Respawns: true, OneProgram: true},
		Standby:     workload.StandbyOffer{Role: workload.Successor},
		Bounds:      workload.Bounds{MemoryMax: s.limit.Bytes, HasCeilingToItself: true},
		Start:       workload.StartRule{Commands: [][]string{s.Command}, Environment: os.Environ(), EnvironmentSource: "the environment"},
		Output:      workload.Output{Stream: s.output},
	}
	if other := slices.DeleteFunc(s.programsOf(c), around.Holds); len(other) > 0 || around.Above != nil && around.Above.PID != os.Getpid() {
		own.Respawns = false
		own.Obstacle = workload.Obstacle{Why: "the command runs other programs too", Fix: `put "memkiller exec --" right before the worker's own command`}
	}
	return own, nil
}

func (supervisor) Do(context.Context, *workload.Target, workload.Op, string) error {
	return errors.ErrUnsupported
}

func (s supervisor) Look(context.Context, *workload.Target) (workload.Run, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.stopping:
		return workload.Run{State: workload.RunStopping, StopRequested: true}, nil
	case len(s.children) == 0:
		return workload.Run{State: workload.RunChanging}, nil
	}
	return workload.Run{State: workload.RunUp, Instance: s.children[0].name()}, nil
}

func (s supervisor) Follow(ctx context.Context, t *workload.Target, again <-chan struct{}, report func(workload.Run)) {
	supervise.FollowByLooking(ctx, followEvery, again, report, func() (workload.Run, error) { return s.Look(ctx, t) })
}

func (s supervisor) StartStandby(ctx context.Context, r supervise.StandbyRequest) (string, error) {
	if room, err := s.room(); err == nil && room.Spare() < r.Size {
		return "", fmt.Errorf("it needs about %s, and only %s of memory is to spare", policy.FormatSize(r.Size), policy.FormatSize(room.Spare()))
	}
	c, err := s.startStandby()
	for err == nil {
		var found bool
		if found, err = s.hasWorker(c); found {
			return c.name(), nil
		}
		select {
		case <-ctx.Done():
			err = ctx.Err()
		case <-time.After(followEvery):
		}
	}
	return "", err
}

// startStandby takes the replacement that has been started already, if the old worker has been so quick to exit.
func (s supervisor) startStandby() (*child, error) {
	s.mu.Lock()
	if n := len(s.children); n > 0 && s.children[n-1].kind == nil && !s.children[n-1].replaced {
		defer s.mu.Unlock()
		return s.children[n-1], nil
	}
	s.mu.Unlock()
	return s.startChild()
}

func (s supervisor) hasWorker(c *child) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Contains(s.children, c) {
		return false, fmt.Errorf("it has ended with status %d as it started", c.status)
	}
	return c.kind != nil, nil
}

// EndStandby has nothing to hand over, since the old worker is ended by the loop's own signal.
func (s supervisor) EndStandby(_ context.Context, _ supervise.StandbyRequest, handOver bool) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.children {
		if c.isStandby && !handOver && !s.children[0].replaced {
			c.replaced = true
			s.stopChild(c)
		}
	}
	return handOver, nil
}

func (supervisor) LeftStandbys(context.Context, string) []supervise.StandbyRequest { return nil }
