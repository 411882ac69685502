package loop

import (
	"slices"

	"github.com/memkiller/memkiller/internal/report"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/workload"
)

// commandDuring has the supervisor start or restart a target. A failure is only
// reported: the state machine sees that nothing happens, and has its own way on.
func (l *Loop) commandDuring(t *target, r *restart.Restart, op workload.Op) {
	d := t.drainOf(r)
	d.commands = append(d.commands, l.startCancellable(Command{
		Key:      t.key,
		Restart:  r.ID,
		Target:   t.site.Target.Commanded(),
		Op:       op,
		Instance: r.Instance,
	}))
	l.tell(restart.RunChanged{Key: t.key, Restart: r.ID, Run: workload.Run{State: workload.RunChanging}})
}

// CommandDone answers Command.
type CommandDone struct {
	Key     string
	Restart restart.ID
	Err     error
}

func (e CommandDone) handle(l *Loop) {
	if t := l.targets[e.Key]; t != nil && e.Err != nil {
		l.report(t, report.Warning(e.Err.Error()))
	}
	if t, r := l.restarting(e.Key, e.Restart); t != nil {
		// They are answered in order.
		d := t.drainOf(r)
		l.cancel(d.commands[0])
		d.commands = d.commands[1:]
		l.start(FollowAgain{Follow: t.tasks[followSlot].task})
	}
}

// RunSeen is a supervisor's view of a target that is being restarted.
type RunSeen restart.RunChanged

func (e RunSeen) handle(l *Loop) {
	t, r := l.restarting(e.Key, e.Restart)
	if t == nil {
		return
	}
	// Until the supervisor has answered the agent's commands, "up" and "down" are old news, and no reason to try again.
	if len(t.drainOf(r).commands) > 0 && e.Run.State != workload.RunStopping {
		e.Run.State = workload.RunChanging
	}
	if e.Run.State == workload.RunUp && !e.Run.StopRequested {
		l.startDependents(t, r, e.Run.Instance)
	}
	l.tell(restart.RunChanged(e))
}

// startDependents follows each new start of a target, since a supervisor may stop a dependent and not start it again.
func (l *Loop) startDependents(t *target, r *restart.Restart, instance string) {
	d := t.drainOf(r)
	if len(d.Dependents) == 0 || instance == r.Instance || instance == d.dependentsStartedIn || r.OperatorStopped {
		return
	}
	d.dependentsStartedIn = instance
	l.Reporter.Report(l.subjectOf(t, d), report.DependentsStarted(slices.Clone(d.Dependents)))
	for _, name := range d.Dependents {
		l.start(Command{Key: t.key, Target: t.site.Target.Sibling(name), Op: workload.StartAgain})
	}
}
