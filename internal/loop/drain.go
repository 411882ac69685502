package loop

import (
	"cmp"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/report"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/state"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	// maxSubprocesses bounds a drain's record.
	maxSubprocesses = 1024
	// recheckInspected spaces the looks at whether a restored target has been inspected.
	recheckInspected = 200 * time.Millisecond
)

// drain is the loop's side of one restart.
type drain struct {
	state.Drain
	id            restart.ID
	correlationID string
	reason        restart.Reason
	worker        workload.ID
	// commands are those with no answer yet. They are cancelled when it ends, so that a late start cannot undo an operator's stop.
	commands []TaskID
	// awaitedFates counts the old workers that have exited and whose jobs are not accounted for yet.
	awaitedFates int
	// dependentsStartedIn is the last instance after whose start the dependents were started.
	dependentsStartedIn string
}

// drainOf returns the drain of a restart, which takes over the correlation id of the grace before it.
func (t *target) drainOf(r *restart.Restart) *drain {
	if i := slices.IndexFunc(t.drains, func(d *drain) bool { return d.id == r.ID }); i >= 0 {
		return t.drains[i]
	}
	d := t.newDrain(r)
	t.drains = append(t.drains, d)
	slices.SortFunc(t.drains, func(a, b *drain) int { return cmp.Compare(a.id, b.id) })
	return d
}

func (t *target) newDrain(r *restart.Restart) *drain {
	d := &drain{
		id:            r.ID,
		correlationID: t.correlation(),
		reason:        r.Reason,
		worker:        r.Worker,
		Drain:         state.Drain{WorkerID: t.site.Target.Name},
	}
	t.correlationID = ""
	if w := t.worker(r.Worker); w != nil {
		d.WorkerID = cmp.Or(w.Config.Label, w.Label, d.WorkerID)
	}
	return d
}

// restarting returns a target with its restart if that is the one under way, and otherwise nils.
func (l *Loop) restarting(key string, id restart.ID) (*target, *restart.Restart) {
	if m := l.machine.Target(key); m != nil && m.Restart != nil && m.Restart.ID == id {
		return l.targets[key], m.Restart
	}
	return nil, nil
}

func (l *Loop) endDrain(t *target, action restart.Action) {
	d := t.drainOf(action.Restart)
	if n := len(t.workers); n > 0 && !action.Continued {
		l.startDependents(t, action.Restart, t.workers[n-1].Instance)
	}
	for _, command := range d.commands {
		l.cancel(command)
	}
	t.drains = slices.DeleteFunc(t.drains, func(other *drain) bool { return other == d })
}

// drained names the old workers whose jobs may have started something.
func (t *target) drained(r *restart.Restart) discover.Drained {
	old := t.living(r.Old)
	drained := discover.Drained{
		Site:       t.site,
		Alone:      len(old) == len(t.workers),
		CopiesOnly: r.Handler == restart.BySupervisor && t.site.Stop.Subprocesses == workload.EndsLeftovers,
	}
	if t.endsSubprocesses() {
		drained.PIDs = pidsOf(old)
	}
	return drained
}

// endsSubprocesses follows the word of a unit that is the workers' own. That of a shared one is about its main process.
func (t *target) endsSubprocesses() bool {
	keeps := t.site.Stop.Subprocesses == workload.KeepsLeftovers && (!t.site.Shared() || t.plan.Limits.Handler == restart.BySupervisor)
	return t.inspected && t.site.Kind.Jobs != nil && !keeps
}

// SubprocessesSeen lists what the jobs of the old workers have started, while their parent still shows whose they are.
type SubprocessesSeen struct {
	Key     string
	Restart restart.ID
	All     []workload.ID
}

func (e SubprocessesSeen) handle(l *Loop) {
	if t, r := l.restarting(e.Key, e.Restart); t != nil {
		t.drainOf(r).Subprocesses = e.All[:min(len(e.All), maxSubprocesses)]
		l.save(t)
	}
}

// endSubprocesses follows the exit of the old workers. Their jobs are done or back in the queue, so nobody waits for these.
func (l *Loop) endSubprocesses(t *target, d *drain) {
	task := EndSubprocesses{Known: d.Subprocesses}
	if t.endsSubprocesses() && len(t.workers) == 0 {
		task.Site = t.site // for the copies since the last look
	}
	l.start(task)
}

// checkStop asks what a stop signal or a restart would do now: to the jobs of the busy workers, and to other targets.
type checkStop struct {
	key     string
	restart restart.ID
}

func (e checkStop) handle(l *Loop) {
	t, r := l.restarting(e.key, e.restart)
	if t == nil {
		return
	}
	task := CheckStop{Key: t.key, Restart: r.ID, Drained: t.drained(r), Protect: t.plan.Settings.Protect, Cut: slices.Clone(l.cutJobs)}
	for _, w := range t.living(r.Busy()) {
		if w.answeringServer != "" && w.jobs == nil {
			// This agent has just started, and does not know yet how to reach that Redis.
			l.after(recheckInspected, e)
			return
		}
		if w.answeringServer != "" && w.answeringServer == w.server() {
			task.NeedServer = append(task.NeedServer, w.jobs)
		}
		if w.jobs != nil {
			task.Busy = append(task.Busy, w.jobs)
		}
		if task.Protect != nil && w.jobs != nil && l.Kernel.Now() < r.ProtectUntil {
			task.MayBeProtected = append(task.MayBeProtected, w.jobs)
		}
	}
	l.start(task)
}

// StopChecked answers CheckStop.
type StopChecked struct {
	Key          string
	Restart      restart.ID
	Hold         restart.Hold
	Spared       time.Duration
	NoJobs       bool
	Subprocesses []workload.ID
	Dependents   []workload.Dependent
	// DependentsUnknown says that the supervisor has not answered.
	DependentsUnknown bool
}

func (e StopChecked) handle(l *Loop) {
	t, r := l.restarting(e.Key, e.Restart)
	if t == nil {
		return
	}
	// The step saves both.
	d := t.drainOf(r)
	for _, id := range e.Subprocesses {
		if !slices.Contains(d.Subprocesses, id) && len(d.Subprocesses) < maxSubprocesses {
			d.Subprocesses = append(slices.Clip(d.Subprocesses), id)
		}
	}
	if !e.DependentsUnknown && r.State == restart.Quiet {
		d.Dependents = namesOfRunning(e.Dependents)
	}
	if e.DependentsUnknown && d.Dependents == nil && t.site.HasDependents() {
		l.report(t, report.Warning("its supervisor has not said which units depend on it, so the agent cannot start again those that stop with it; check that they run"))
	}
	if slices.ContainsFunc(t.living(r.Busy()), l.wouldLoseJobsAtStop) {
		e.Hold = cmp.Or(e.Hold, restart.HoldForCrash)
	}
	spreads := e.DependentsUnknown || len(e.Dependents) > 0
	l.tell(restart.StopChecked{Key: e.Key, Restart: e.Restart, Hold: e.Hold, Spared: e.Spared, NoJobs: e.NoJobs, Spreads: spreads})
}

// wouldLoseJobsAtStop is true for a worker that can push no job back, and whose jobs the agent cannot save either.
func (l *Loop) wouldLoseJobsAtStop(w *worker) bool {
	_, known := l.inMachine(w)
	return known != nil && known.CrashesOnSignals && (!w.hasJobsToSave() || w.answeringServer == "")
}

func namesOfRunning(dependents []workload.Dependent) (names []string) {
	for _, dependent := range dependents {
		if dependent.Up {
			names = append(names, dependent.Name)
		}
	}
	return names
}
