package agent

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/hook"
	"github.com/memkiller/memkiller/internal/loop"
	"github.com/memkiller/memkiller/internal/policy"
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

// snapshot also finds out whether a name that is not watched may be booting.
func (a *agent) snapshot(ctx context.Context, name string) (loop.Snapshot, error) {
	snapshot, err := onLoop(ctx, a, func() (loop.Snapshot, error) { return a.loop.Snapshot(name) })
	if unwatched, is := errors.AsType[loop.NotWatched](err); is && unwatched.Rule != nil && !unwatched.MayBoot {
		unwatched.MayBoot = a.tasks.Finder.HasProcess(ctx, name)
		err = unwatched
	}
	return snapshot, err
}

// ownName takes back the ".service" that a command has added to the name of a container or a program.
func ownName(snapshot loop.Snapshot, name string) string {
	for _, t := range snapshot.Targets {
		for _, own := range t.Site.Target.Names() {
			if own != name && policy.UnitName(own) == name {
				return own
			}
		}
	}
	return ""
}

// Restart implements control.Agent. Targets that share the name are restarted one after the other.
func (a *agent) Restart(ctx context.Context, name string, whenSafe bool, progress func(string)) (outcome control.Outcome, err error) {
	snapshot, err := a.snapshot(ctx, name)
	outcome.Name = ownName(snapshot, name)
	for targets := snapshot.Targets; len(targets) > 0 && err == nil; {
		if !whenSafe {
			warnOfProtectedJobs(ctx, targets[0], progress)
		}
		done := make(chan report.Result, 1)
		var counts bool
		counts, err = onLoop(ctx, a, func() (bool, error) {
			return a.loop.Request(targets[0].Site.Target, whenSafe, report.Listener{Progress: progress, Done: done})
		})
		if err != nil {
			break
		}
		select {
		case result := <-done:
			outcome.Jobs, err = append(outcome.Jobs, result.Jobs...), result.Err
		case <-ctx.Done():
			err = ctx.Err()
		}
		if counts {
			targets = targets[1:]
		}
	}
	return outcome, err
}

// Extend implements control.Agent.
func (a *agent) Extend(ctx context.Context, name string, d time.Duration) (control.Outcome, error) {
	notes, err := onLoop(ctx, a, func() ([]string, error) { return a.loop.Extend(name, d) })
	return control.Outcome{Notes: notes}, err
}

// Pause implements control.Agent.
func (a *agent) Pause(ctx context.Context, name string, d time.Duration) (control.Outcome, error) {
	snapshot, err := a.snapshot(ctx, name)
	unwatched, _ := errors.AsType[loop.NotWatched](err)
	notes, err := onLoop(ctx, a, func() ([]string, error) { return a.loop.Pause(name, d, unwatched.MayBoot) })
	return control.Outcome{Name: ownName(snapshot, name), Notes: notes}, err
}

// Resume implements control.Agent.
func (a *agent) Resume(ctx context.Context, name string) (control.Outcome, error) {
	snapshot, _ := a.snapshot(ctx, name) // Resume reports a name that is not known
	changed, err := onLoop(ctx, a, func() (bool, error) { return a.loop.Resume(name) })
	return control.Outcome{Name: ownName(snapshot, name), Unchanged: !changed}, err
}

// TestHook implements control.Agent.
func (a *agent) TestHook(ctx context.Context) error {
	snapshot, err := a.snapshot(ctx, "")
	if err != nil {
		return err
	}
	if len(snapshot.Policy.OnEvent) == 0 {
		return errors.New("the policy in force has no on_event")
	}
	test := report.HookTest()
	a.log.Write(test)
	failure := a.hooks.Try(hook.Call{Argv: snapshot.Policy.OnEvent, Event: test.JSONWithText()})
	_, err = onLoop(ctx, a, func() (any, error) {
		a.loop.Handle(loop.HookRan{Argv: snapshot.Policy.OnEvent, Err: failure})
		return nil, nil
	})
	return cmp.Or(failure, err)
}
