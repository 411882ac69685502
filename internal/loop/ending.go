package loop

import (
	"cmp"
	"crypto/rand"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/report"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/state"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	// sourcesWait is how long the account of a worker that exited while no agent ran waits for another worker of its target.
	sourcesWait = time.Minute
	// oomEventLag is how long after a worker's exit the probe's word of its OOM kill may arrive.
	oomEventLag = 50 * time.Millisecond
)

// ending is a worker that has exited, and whose jobs are being accounted for. It may outlast the restart and the target.
type ending struct {
	worker *worker
	// drain is nil if the agent was not draining it.
	drain   *drain
	task    AccountForJobs
	born    restart.Time
	started bool
	// missed says that it exited while no agent ran, and awaitsSources that its jobs cannot be read yet.
	missed, awaitsSources bool
}

// noteEnding is called while the machine still has the worker.
func (l *Loop) noteEnding(w *worker, missed bool) {
	t, now := w.target, l.Kernel.Now()
	m := l.machine.Target(t.key)
	e := &ending{worker: w, task: AccountForJobs{Worker: w.ID, Jobs: w.jobs, Exited: now, Supervised: w.Worker}, born: now, missed: missed}
	e.awaitsSources = missed && w.Kind.Jobs != nil && l.life.phase == Starting
	if known := m.Worker(w.ID); known != nil {
		e.born = known.Born
	}
	switch {
	case m.Draining(w.ID):
		e.drain, e.task.Drained = t.drainOf(m.Restart), m.Restart.Began
		e.drain.awaitedFates++
	case t.plan.Rule == nil, t.site.GuardedBy != 0:
		release(w.saves.kept...)
		return
	}
	l.endings = append(l.endings, e)
	l.after(oomEventLag, accountsDue{})
	if e.awaitsSources {
		l.after(sourcesWait, sourcesWaitOver{})
	}
}

// lendSources lets the workers that were missed be accounted for from where a later one logs, and has its Redis.
func (l *Loop) lendSources(from *worker) {
	for _, e := range l.endings {
		if e.awaitsSources && from.jobs != nil && e.worker.target.key == from.target.key {
			e.awaitsSources, e.task.Jobs = false, from.jobs.Earlier(e.worker.ID)
		}
	}
	l.startAccounts()
}

type sourcesWaitOver struct{}

func (sourcesWaitOver) handle(l *Loop) {
	for _, e := range l.endings {
		e.awaitsSources = false
	}
	l.startAccounts()
}

type accountsDue struct{}

func (accountsDue) handle(l *Loop) { l.startAccounts() }

// startAccounts lets a worker wait for its saved jobs and, if it was drained, for the list of those that ran when its drain began.
func (l *Loop) startAccounts() {
	for _, e := range l.endings {
		w := e.worker
		causedDrain := e.drain != nil && e.drain.worker == w.ID
		waits := e.awaitsSources || w.saves.underWay > 0 || l.Kernel.Now() < e.task.Exited+oomEventLag
		if e.started || waits || causedDrain && l.lookups[e.drain.correlationID] != nil {
			continue
		}
		e.task.Ending = workload.Ending{
			Killed: w.killed || w.oomKilled, WasIdle: w.idleAtStop && !w.ranOut, OutOfMemory: w.ranOut || w.oomKilled,
			ToldToStop: w.toldToStop || w.hadStopSignal, CutByAgent: e.drain != nil, Saved: w.saves.kept,
		}
		if causedDrain && e.drain.Findings != nil {
			e.task.Ending.Known = e.drain.Findings.RunningJobs
		}
		e.started, w.saves.kept = true, nil
		l.start(e.task)
	}
}

// noteStopSignal saves the jobs of a worker that is shutting down, since its supervisor may kill it before it pushes them back.
func (l *Loop) noteStopSignal(w *worker) {
	if !w.hadStopSignal && !w.idleAtStop && !w.ranOut {
		saveWhileStopping{w.ID}.handle(l)
		l.after(lastStart, saveWhileStopping{w.ID})
	}
	w.hadStopSignal = true
}

// noteStop remembers what the account of these workers' jobs will need.
func (t *target) noteStop(action restart.Action) {
	r := action.Restart
	for _, w := range t.living(action.Workers) {
		w.killed = w.killed || action.Verb == restart.KillWorkers
		if !w.toldToStop {
			w.toldToStop, w.idleAtStop = true, !slices.Contains(r.Busy(), w.ID) && !r.StoppedByOthers()
		}
	}
}

// Accounted answers AccountForJobs.
type Accounted struct {
	Worker workload.ID
	workload.Account
	// Cause says why its supervisor has ended it, or is empty.
	Cause string
	// Named is the culprit of a worker that has run out of memory, or nil.
	Named *workload.Culprit
}

func (a Accounted) handle(l *Loop) {
	i := slices.IndexFunc(l.endings, func(e *ending) bool { return e.worker.ID == a.Worker })
	e := l.endings[i]
	l.endings = slices.Delete(l.endings, i, i+1)
	w, t := e.worker, e.worker.target
	end := report.WorkerEnded{
		PID:        w.PID,
		Size:       w.sizeAtOOMKill,
		At:         e.task.Exited,
		Age:        e.task.Exited - e.born,
		Fates:      state.Fates{Jobs: a.Jobs, NoneCut: a.NoneCut, Cause: a.Cause, Culprit: a.Named},
		PushedBack: a.PushedBack,
		Parked:     a.Parked,
		Problems:   a.Problems,
	}
	if w.oomKilled {
		end.Death, end.Process = state.OOMKilled, report.ProcessName(cmp.Or(w.nameAtOOMKill, w.Kind.Name))
	} else if a.Abrupt && !w.killed {
		end.Death = state.KilledOrCrashed
	}
	subject := l.subjectOf(t, e.drain)
	if d := e.drain; d == nil {
		if e.missed && len(a.Jobs) == 0 {
			return // it may have been long ago
		}
		subject.CorrelationID = rand.Text()
	} else {
		d.awaitedFates--
		d.addFates(end.Fates)
		subject = l.subjectOf(t, d)
		l.save(t)
	}
	l.Reporter.Report(subject, end)
	l.rememberCuts(e, a.Account, subject)
}

// rememberCuts notes the jobs that will run again because of the agent or a lack of memory, so that the next restart spares them.
func (l *Loop) rememberCuts(e *ending, account workload.Account, subject report.Subject) {
	cut := slices.DeleteFunc(workload.WithFate(account.Jobs, workload.Requeued), func(job workload.Job) bool { return job.JID == "" })
	if len(cut) == 0 || e.drain == nil && !e.task.Ending.OutOfMemory {
		return
	}
	for _, job := range cut {
		isCulprit := job.JID == account.Culprit
		if known := l.cutJobs.Note(job.JID, isCulprit); isCulprit && known.Culprit >= restart.PoisonAfter {
			l.Reporter.Report(subject, report.Poison{Job: job, Restarts: known.Culprit})
		}
	}
	l.saveHost()
}

// addFates replaces the drain's record of them, of which the reporter may hold a copy.
func (d *drain) addFates(more state.Fates) {
	fates := &d.Fates
	fates.Death, fates.Process, fates.Cause = cmp.Or(fates.Death, more.Death), cmp.Or(fates.Process, more.Process), cmp.Or(fates.Cause, more.Cause)
	fates.Culprit = cmp.Or(fates.Culprit, more.Culprit)
	fates.Incomplete = fates.Incomplete || more.AreUnknown()
	fates.NoneCut = (fates.NoneCut || more.NoneCut) && !fates.Incomplete
	if more.Jobs != nil {
		fates.Jobs = append(append([]workload.JobFate{}, fates.Jobs...), more.Jobs...)
	}
}

// addUnaccounted is for a restored drain whose worker has exited. An agent that was stopped too soon could not account for its jobs.
func (d *drain) addUnaccounted() {
	if d.Findings == nil {
		return
	}
	unknown := workload.Ending{Known: d.Findings.RunningJobs}.Unaccounted().Jobs
	d.addFates(state.Fates{Jobs: slices.DeleteFunc(unknown, func(job workload.JobFate) bool {
		return slices.ContainsFunc(d.Fates.Jobs, func(known workload.JobFate) bool { return known.JID == job.JID })
	})})
}
