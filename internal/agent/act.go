package agent

import (
	"context"
	"errors"
	"os"
	"path"
	"syscall"
	"time"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/systemd"
)

var signalOf = map[restart.Verb]syscall.Signal{
	restart.SendTSTP: syscall.SIGTSTP,
	restart.SendTERM: syscall.SIGTERM,
	restart.SendKILL: syscall.SIGKILL,
}

// step gives the state machine an event, and does what follows from it.
func (a *agent) step(event restart.Event) { a.stepAt(event, 0) }

// stepAt is step for an event that the probe has stamped, or 0.
func (a *agent) stepAt(event restart.Event, rang restart.Time) {
	decided := process.Now()
	actions := a.machine.Step(decided, event)
	// Everything that only tells comes after every signal.
	for _, action := range actions {
		a.act(a.units[action.Unit], action)
	}
	acted := process.Now()
	for _, action := range actions {
		if action.Verb == restart.SendTSTP {
			takeCensus(a.units[action.Unit].living(action.Workers))
		}
	}
	if next := a.machine.Next(); next == 0 {
		a.tick.Stop()
	} else {
		a.tick.Reset(next - acted)
	}

	for _, action := range actions {
		u := a.units[action.Unit]
		a.narrate(u, action)
		switch {
		case action.Verb == restart.Forget:
			a.forget(u)
		case action.Verb == restart.Began && action.Restart.Reason == restart.HardLimit && rang != 0:
			a.metrics.Reacted(acted - rang)
		}
	}
	for _, action := range actions {
		switch u := a.units[action.Unit]; {
		case u == nil:
		case action.Verb == restart.Measure, action.Verb == restart.Enqueued:
			a.measure(u, occasion{})
		case action.Verb == restart.CheckStop:
			a.checkStop(u, action.Restart)
		case action.Verb == restart.SendTSTP, action.Verb == restart.SendTERM:
			a.step(restart.Signalled{Unit: u.id, Decided: decided})
		case action.Verb == restart.StartUnit, action.Verb == restart.RestartUnit:
			// As in runOf.
			a.step(restart.RunChanged{Unit: u.id, Run: restart.Run{State: restart.RunChanging}})
		case action.Verb == restart.Save:
			a.reconcile(u)
		}
	}
	if measured, ok := event.(restart.Measured); ok && a.units[measured.Unit] != nil {
		a.reconcile(a.units[measured.Unit])
	}
}

func (a *agent) act(u *unit, action restart.Action) {
	switch action.Verb {
	case restart.Save:
		a.save(u)
	case restart.SendTSTP:
		a.signal(u, action)
	case restart.SendTERM, restart.SendKILL:
		a.noteSubprocesses(u, action.Restart)
		a.signal(u, action)
	case restart.RestartUnit:
		a.noteSubprocesses(u, action.Restart)
		invocation := action.Restart.Invocation
		a.command(u.drainOf(action.Restart).lasts, u, u.site.Unit, func(unit systemd.Unit, ctx context.Context) error { return unit.TryRestart(ctx, invocation) })
	case restart.StartUnit:
		a.command(u.drainOf(action.Restart).lasts, u, u.site.Unit, systemd.Unit.Start)
	case restart.StopUnit:
		a.noteSubprocesses(u, action.Restart)
		a.command(context.Background(), u, u.site.Unit, systemd.Unit.Stop)
	case restart.StopSpare:
		a.command(context.Background(), u, u.sibling(action.Why), systemd.Unit.Stop)
	case restart.Drained:
		a.killSubprocesses(u, action.Restart)
	case restart.CheckJobs:
		a.checkJobs(u)
	case restart.CheckSpare:
		a.checkSpare(u, action.Why)
	}
}

func (a *agent) signal(u *unit, action restart.Action) {
	signal := signalOf[action.Verb]
	for _, w := range u.living(action.Workers) {
		// A process that has replaced itself since it was recognised has no handler, and TSTP would suspend it.
		if signal == syscall.SIGTSTP {
			if status, err := process.ReadStatus(w.PID); err == nil && !status.Catches(signal) {
				continue
			}
		}
		if err := w.handle.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
			a.tell(u, about(w, newEntry(eventlog.Error, eventlog.Warning, u.name()+": "+err.Error())))
		}
	}
}

// command has systemd do something, in order with the agent's other commands to that unit. A failure
// is only told: the state machine sees that nothing happens, and has its own way on.
func (a *agent) command(ctx context.Context, u *unit, target systemd.Unit, do func(systemd.Unit, context.Context) error) {
	u.unanswered++
	a.lanes.run(target.String(), func() {
		err := do(target, ctx)
		a.post(a.ctx, func() {
			u.unanswered--
			if err != nil && ctx.Err() == nil {
				a.warn(u, err.Error())
			}
			select {
			case u.followAgain <- struct{}{}:
			default:
			}
		})
	})
}

// sibling is the unit with this ID under the same manager.
func (u *unit) sibling(id string) systemd.Unit {
	return systemd.Unit{Manager: u.site.Manager, Name: path.Base(id)}
}

func (a *agent) forget(u *unit) {
	for task := range taskCount {
		u.cancel(task)
	}
	a.recheckIn(u, 0)
	a.store.Forget(u.id)
	delete(a.units, u.id)
}

// sleep waits, and says whether ctx has lasted.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
