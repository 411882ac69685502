package supervisord

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/workload"
)

// followEvery spaces the looks at a program during a restart. supervisord tells only its own children of events.
const followEvery = 500 * time.Millisecond

// Do implements supervise.Supervisor.
func (s Supervisor) Do(ctx context.Context, t *workload.Target, op workload.Op, _ string) error {
	if !t.TakesCommands || op != workload.Start {
		return fmt.Errorf("%s %s through supervisord: %w", op, t, errors.ErrUnsupported)
	}
	run, err := s.Look(ctx, t)
	if err != nil || run.State != workload.RunDown || run.StopRequested {
		return err
	}
	server, err := serverOf(t)
	if err == nil {
		_, err = server.call(ctx, "startProcess", t.Labels[labelProgram], false)
	}
	if err != nil && !errors.Is(err, faultAlreadyStarted) {
		return fmt.Errorf("start %s: %w", t, err)
	}
	return nil
}

// Look implements supervise.Supervisor.
func (Supervisor) Look(ctx context.Context, t *workload.Target) (workload.Run, error) {
	server, err := serverOf(t)
	var info value
	if err == nil && t.TakesCommands {
		info, err = server.call(ctx, "getProcessInfo", t.Labels[labelProgram])
	}
	switch {
	case errors.Is(err, errGone), errors.Is(err, faultBadName), errors.Is(err, faultShuttingDown):
		return workload.Run{State: workload.RunDown, StopRequested: true}, nil
	case !t.TakesCommands:
		return workload.Run{State: workload.RunUp}, nil
	case err != nil:
		return workload.Run{}, err
	}
	run := workload.Run{State: workload.RunChanging, Instance: instanceOf(info)}
	// An exit of its own leaves a program EXITED. Only an operator leaves it STOPPED.
	switch info.text("statename") {
	case "RUNNING":
		run.State = workload.RunUp
	case "STOPPING":
		run.State, run.StopRequested = workload.RunStopping, true
	case "STOPPED":
		run.State, run.StopRequested = workload.RunDown, true
	case "BACKOFF":
		run.Crashed = true
	case "EXITED":
		run.State, run.Exit = workload.RunDown, workload.Exit{Exited: true, Status: info.number("exitstatus")}
	case "FATAL":
		run.State, run.Exit = workload.RunDown, workload.Exit{Result: "FATAL"}
	}
	return run, nil
}

// Follow implements supervise.Supervisor.
func (s Supervisor) Follow(ctx context.Context, t *workload.Target, again <-chan struct{}, report func(workload.Run)) {
	supervise.FollowByLooking(ctx, followEvery, again, report, func() (workload.Run, error) { return s.Look(ctx, t) })
}
