package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/blame"
	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/restart"
)

var errStopping = errors.New("the agent is stopping")

// listener is a command that waits for a unit's restart to end.
type listener struct {
	progress func(string)
	done     chan error // buffered, so that the loop never waits for it
}

func (u *unit) progress(message string) {
	for _, l := range u.listeners {
		l.progress(message)
	}
}

func (u *unit) finish(err error) {
	for _, l := range u.listeners {
		l.done <- err
	}
	u.listeners = nil
}

// ask runs do on the loop, and returns its results.
func ask[T any](ctx context.Context, a *agent, do func() (T, error)) (T, error) {
	type answer struct {
		value T
		err   error
	}
	answers := make(chan answer, 1)
	a.post(ctx, func() {
		value, err := do()
		answers <- answer{value, err}
	})
	var none T
	select {
	case got := <-answers:
		return got.value, got.err
	case <-ctx.Done():
		return none, ctx.Err()
	case <-a.ctx.Done():
		return none, errStopping
	}
}

// named lists the units of this name that a rule matches, or all of them if the name is empty.
// Several share a name when it is a shared unit's, or a unit of several users.
func (a *agent) named(name string) ([]*unit, error) {
	var units []*unit
	for _, m := range a.machine.Units() {
		if u := a.units[m.ID]; (name == "" || u.site.Name == name) && (u.plan.Rule != nil || m.Restart != nil) {
			units = append(units, u)
		}
	}
	if name != "" && len(units) == 0 {
		return nil, fmt.Errorf("%s is not watched: it has no ready worker, or no rule matches it", name)
	}
	return units, nil
}

// Restart implements control.Agent. Units that share the name are restarted one after the other.
func (a *agent) Restart(ctx context.Context, name string, progress func(string)) error {
	units, err := ask(ctx, a, func() ([]*unit, error) { return a.named(name) })
	for len(units) > 0 && err == nil {
		l := &listener{progress: progress, done: make(chan error, 1)}
		var counts bool
		if counts, err = ask(ctx, a, func() (bool, error) { return a.request(units[0], l) }); err != nil {
			break
		}
		select {
		case err = <-l.done:
		case <-ctx.Done():
			err = ctx.Err()
		}
		if counts {
			units = units[1:]
		}
	}
	return err
}

// request starts a restart or joins the one under way. That one does not count
// if its replacement is already booting, perhaps from the code before a deploy.
func (a *agent) request(u *unit, l *listener) (counts bool, err error) {
	m := a.machine.Unit(u.id)
	switch {
	case a.ending >= finishing:
		return false, errStopping
	case m == nil || a.units[u.id] != u || len(m.Workers) == 0 && (m.Restart == nil || m.Restart.Failed):
		return false, fmt.Errorf("restart %s: it has no ready worker", u.name())
	case m.Limits.Handler == restart.ByNobody:
		return false, fmt.Errorf("restart %s: %s, and no known supervisor would replace the worker", u.name(), u.site.Shared)
	case m.Restart != nil && m.Restart.Failed:
		return false, fmt.Errorf("restart %s: its last replacement has not come up", u.name())
	}
	u.listeners = append(u.listeners, l)
	if m.Restart != nil {
		l.progress(fmt.Sprintf("%s is already being restarted, and is %s", u.name(), m.State()))
		return m.State() != restart.Starting, nil
	}
	a.measure(u, occasion{})
	a.step(restart.Requested{Unit: u.id})
	return true, nil
}

// Pause implements control.Agent.
func (a *agent) Pause(ctx context.Context, name string, d time.Duration) error {
	return a.steer(ctx, name, func(u *unit, id, what string) {
		a.step(restart.Paused{Unit: id, Until: process.Now() + d})
		a.tell(u, newEntry(eventlog.Info, eventlog.Paused, fmt.Sprintf("the restarts of %s are paused for %s", what, span(d)), "pause_s", d.Seconds()))
	})
}

// Resume implements control.Agent.
func (a *agent) Resume(ctx context.Context, name string) error {
	allPaused, err := ask(ctx, a, func() (bool, error) { return a.machine.PausedUntil() > process.Now(), nil })
	if err != nil {
		return err
	}
	if allPaused && name != "" {
		return errors.New(`all units are paused; end that with "memkiller resume"`)
	}
	return a.steer(ctx, name, func(u *unit, id, what string) {
		a.tell(u, newEntry(eventlog.Info, eventlog.Resumed, fmt.Sprintf("the restarts of %s are resumed", what)))
		a.step(restart.Resumed{Unit: id})
	})
}

// steer calls do for each unit of this name, or once for all units if the name is empty.
func (a *agent) steer(ctx context.Context, name string, do func(u *unit, id, what string)) error {
	_, err := ask(ctx, a, func() (units []*unit, err error) {
		if name == "" {
			do(nil, "", "all units")
			a.saveHost()
			return nil, nil
		}
		units, err = a.named(name)
		for _, u := range units {
			do(u, u.id, u.name())
		}
		return units, err
	})
	return err
}

// Blame implements control.Agent.
func (a *agent) Blame(ctx context.Context, name string, d time.Duration, progress func(blame.Report)) error {
	targets, err := ask(ctx, a, func() (targets []blame.Target, err error) {
		units, err := a.named(name)
		for _, u := range units {
			targets = slices.Concat(targets, u.blameTargets())
		}
		if err == nil && len(targets) == 0 {
			err = fmt.Errorf("%s has no Sidekiq worker that is ready", name)
		}
		return targets, err
	})
	if err != nil {
		return err
	}
	defer a.releaseMemory()
	session, err := blame.Watch(targets, blame.NewBudget())
	if err != nil {
		return err
	}
	defer session.Close()
	for end := time.Now().Add(d); time.Now().Before(end); {
		if !sleep(ctx, min(time.Second, time.Until(end))) {
			return ctx.Err()
		}
		report := session.Report()
		if progress(report); report.Ended {
			break
		}
	}
	return nil
}
