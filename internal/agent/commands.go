package agent

import (
	"context"
	"fmt"
	"time"

	"github.com/memkiller/memkiller/internal/blame"
	"github.com/memkiller/memkiller/internal/loop"
	"github.com/memkiller/memkiller/internal/report"
)

// onLoop runs do on the loop's goroutine, and returns its results.
func onLoop[T any](ctx context.Context, a *agent, do func() (T, error)) (value T, err error) {
	done := make(chan struct{})
	select {
	case a.calls <- func() {
		defer close(done)
		value, err = do()
	}:
		<-done // the loop never waits
		return value, err
	case <-ctx.Done():
		return value, ctx.Err()
	case <-a.ctx.Done():
		return value, loop.ErrStopping
	}
}

func (a *agent) snapshot(ctx context.Context, name string) (loop.Snapshot, error) {
	return onLoop(ctx, a, func() (loop.Snapshot, error) { return a.loop.Snapshot(name) })
}

// Restart implements control.Agent. Targets that share the name are restarted one after the other.
func (a *agent) Restart(ctx context.Context, name string, progress func(string)) error {
	snapshot, err := a.snapshot(ctx, name)
	for targets := snapshot.Targets; len(targets) > 0 && err == nil; {
		done := make(chan error, 1)
		var counts bool
		counts, err = onLoop(ctx, a, func() (bool, error) {
			return a.loop.Request(targets[0].Site.Target, report.Listener{Progress: progress, Done: done})
		})
		if err != nil {
			break
		}
		select {
		case err = <-done:
		case <-ctx.Done():
			err = ctx.Err()
		}
		if counts {
			targets = targets[1:]
		}
	}
	return err
}

// Pause implements control.Agent.
func (a *agent) Pause(ctx context.Context, name string, d time.Duration) error {
	_, err := onLoop(ctx, a, func() (any, error) { return nil, a.loop.Pause(name, d) })
	return err
}

// Resume implements control.Agent.
func (a *agent) Resume(ctx context.Context, name string) error {
	_, err := onLoop(ctx, a, func() (any, error) { return nil, a.loop.Resume(name) })
	return err
}

// Blame implements control.Agent.
func (a *agent) Blame(ctx context.Context, name string, d time.Duration, progress func(blame.Report)) error {
	snapshot, err := a.snapshot(ctx, name)
	if err != nil {
		return err
	}
	var workers []blame.Target
	for _, t := range snapshot.Targets {
		workers = append(workers, t.Jobs...)
	}
	if len(workers) == 0 {
		return fmt.Errorf("%s has no %s worker that is ready", name, a.Registry.Kinds[0].Title)
	}
	defer restCollector()
	session, err := blame.Watch(workers, blame.NewBudget())
	if err != nil {
		return err
	}
	defer session.Close()
	for end := time.Now().Add(d); time.Now().Before(end); {
		select {
		case <-time.After(min(time.Second, time.Until(end))):
		case <-ctx.Done():
			return ctx.Err()
		}
		sofar := session.Report()
		if progress(sofar); sofar.Ended {
			break
		}
	}
	return nil
}
