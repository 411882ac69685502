package loop

import (
	"cmp"
	"slices"
	"syscall"
	"time"

	"github.com/memkiller/memkiller/internal/report"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/watch"
	"github.com/memkiller/memkiller/internal/workload"
)

// This file saves the jobs of a worker that may be about to die, and sees to it that every suspended worker is continued.

const (
	// longestSave bounds one save, and so the suspension of a worker that has no watchdog.
	longestSave  = 20 * time.Second
	shortestSave = 200 * time.Millisecond
	// answerTime is how long a busy worker has to run to answer a watchdog that is overdue.
	answerTime = 500 * time.Millisecond
	// longestWait bounds the suspension of a worker that waits for another to be saved and to exit.
	longestWait = longestSave + 10*time.Second
	// saveEvery spaces the saves of a worker that runs on, and savedFor is how long one is kept.
	saveEvery = time.Second
	savedFor  = time.Minute
	// lastStart is how long after its stop signal a busy worker may still start a job.
	lastStart = 2500 * time.Millisecond
	// keptSaves is two, since the worker's death may cut the last one short.
	keptSaves = 2
	// keptInRescue outlasts the saves of one rescue, whose KILL may rest on a job that only the first has found.
	keptInRescue = 8
	// recheckSuspended spaces the checks of a worker that waits for another to give memory back.
	recheckSuspended = 50 * time.Millisecond
	// continueAgain is when CONT is repeated, in case it has overtaken the probe's STOP.
	continueAgain = time.Second
)

// saves is what the loop keeps for the account of a worker's jobs.
type saves struct {
	kept []workload.SavedJobs
	// underWay counts the saves that have not answered, and lastAt is when the latest began.
	underWay int
	lastAt   restart.Time
}

// meetShortage acts on a ceiling whose room is going fast or has gone, with the worker that has taken most.
func (l *Loop) meetShortage(c *ceiling, t *target, w *worker, verdict watch.Verdict) {
	// One that is giving all its memory back is hurried along, which spares the others.
	if leaving := l.inRescueUnder(c); leaving != nil && verdict.Finding == watch.OutOfMemory {
		verdict.TooFast = verdict.TooFast || leaving != w
		t, w = leaving.target, leaving
	}
	m, known := l.inMachine(w)
	if known == nil {
		return
	}
	if verdict.Finding == watch.OutOfMemory && l.machine.MayRescue(m, known, l.Kernel.Now()) {
		danger := c.dangerTo(t, w, verdict.Rate)
		danger.Urgent = true
		sizes, _ := t.measuring().Read(l.Kernel) // without one, the last size stands
		l.tell(restart.OutOfMemory{Key: t.key, Danger: danger, Size: sizes.Total, TooFast: verdict.TooFast, Polled: !l.Kernel.HasProbe()})
		l.suspendUninspected(c)
		return
	}
	// No signal holds a worker within one large system call, or its subprocess, or another program. So its jobs are saved in advance.
	for _, w := range t.workers {
		l.saveInAdvance(w)
	}
}

func (l *Loop) inRescueUnder(c *ceiling) *worker {
	for _, t := range c.targets {
		if m := l.machine.Target(t.key); m != nil && m.Restart != nil {
			if i := slices.IndexFunc(m.Workers, func(w restart.Worker) bool { return w.InRescue() }); i >= 0 {
				return t.worker(m.Workers[i].ID)
			}
		}
	}
	return nil
}

// saveInAdvance leaves the worker running.
func (l *Loop) saveInAdvance(w *worker) {
	recent := w.saves.lastAt != 0 && l.Kernel.Now()-w.saves.lastAt < saveEvery
	if w.hasJobsToSave() && w.saves.underWay == 0 && !recent {
		l.startSave(w, SaveJobs{Within: longestSave})
	}
}

func (w *worker) hasJobsToSave() bool { return w.jobs != nil && w.jobSettings.Requeue.On() }

// saveWhileStopping does not rely on a recent save, which lacks the jobs that have begun since.
type saveWhileStopping struct{ worker workload.ID }

func (e saveWhileStopping) handle(l *Loop) {
	if w := l.held(e.worker); w != nil && w.hasJobsToSave() && !w.ranOut {
		l.startSave(w, SaveJobs{Within: longestSave})
	}
}

func (l *Loop) saveSuspended(t *target, w *worker) {
	w.suspendedAt = cmp.Or(w.suspendedAt, l.Kernel.Now())
	if w.jobs == nil {
		l.tell(restart.JobsSaved{Key: t.key, Worker: w.ID, Safe: w.Kind.MayBeKilled})
		return
	}
	within := t.longestSuspension(longestSave)
	// A worker that has run only for a moment since its last suspension may not have answered its watchdog.
	if t.plan.Limits.LongestSuspension != 0 && w.suspendedAt-w.continuedAt < answerTime {
		within = max(within-w.lastSuspension, shortestSave)
	}
	l.startSave(w, SaveJobs{Suspended: true, Within: within, Earlier: slices.Clone(w.saves.kept)})
}

// longestSuspension leaves a part of a watchdog's time for the worker to answer it in.
func (t *target) longestSuspension(most time.Duration) time.Duration {
	const usedShare = 0.8
	return min(cmp.Or(time.Duration(usedShare*float64(t.plan.Limits.LongestSuspension)), most), most)
}

func (l *Loop) startSave(w *worker, task SaveJobs) {
	task.Worker, task.Jobs = w.ID, w.jobs
	w.saves.underWay, w.saves.lastAt = w.saves.underWay+1, l.Kernel.Now()
	l.start(task)
}

// JobsSaved answers SaveJobs.
type JobsSaved struct {
	Worker    workload.ID
	Suspended bool
	workload.Saved
}

func (e JobsSaved) handle(l *Loop) {
	w := l.heldOrEnding(e.Worker)
	if w == nil {
		release(e.Jobs)
		return
	}
	w.saves.underWay--
	if e.Jobs != nil {
		most := keptSaves
		if w.ranOut {
			most = keptInRescue
		}
		dropped := max(len(w.saves.kept)+1-most, 0)
		release(w.saves.kept[:dropped]...)
		w.saves.kept = append(w.saves.kept[dropped:], e.Jobs)
	}
	if l.held(e.Worker) == nil || w.target == nil {
		l.startAccounts()
		return
	}
	if !e.Suspended {
		l.after(savedFor, dropSaves{w.ID})
		return
	}
	// The room that a worker leaves by dying is no relief: its jobs have still run out of memory.
	t, relieved := w.target, !l.Kernel.Dying(w.PID)
	l.report(t, report.JobsSaved{PID: w.PID, After: l.Kernel.Now() - w.suspendedAt, Safe: e.Safe, Problems: e.Problems})
	for _, c := range slices.Clone(t.ceilings) {
		if !c.HasRoom() {
			l.look(c, false)
			relieved = relieved && c.HasRoom()
		}
	}
	l.tell(restart.JobsSaved{
		Key:          t.key,
		Worker:       w.ID,
		Safe:         e.Safe,
		NeedsPlacing: e.NeedsPlacing,
		ShuttingDown: e.ShuttingDown,
		Relieved:     relieved,
	})
}

func release(saves ...workload.SavedJobs) {
	for _, saved := range saves {
		if saved != nil {
			saved.Release()
		}
	}
}

// dropSaves frees the jobs of a worker that has come through.
type dropSaves struct{ worker workload.ID }

func (e dropSaves) handle(l *Loop) {
	if w := l.held(e.worker); w != nil && !w.ranOut && !w.hadStopSignal && l.Kernel.Now() >= w.saves.lastAt+savedFor {
		w.saves.kept = nil
	}
}

// noteSuspended follows a STOP that the state machine has not asked for. The look at the room says whether the worker is out of memory.
func (l *Loop) noteSuspended(w *worker) {
	w.suspendedAt = cmp.Or(w.suspendedAt, l.Kernel.Now())
	l.enqueue(checkSuspended{worker: w.ID})
}

type checkSuspended struct {
	worker workload.ID
	looked bool
}

func (e checkSuspended) handle(l *Loop) {
	w := l.held(e.worker)
	if w == nil || w.suspendedAt == 0 || l.isRescueSuspended(w) {
		return
	}
	c := l.ceilings[w.process.Joined()]
	switch {
	case w.target == nil && l.keepsUninspected(w):
		l.after(recheckSuspended, e)
	case c != nil && !e.looked:
		l.look(c, false)
		l.enqueue(checkSuspended{worker: w.ID, looked: true}) // after what the look has found
	case c != nil && w.target != nil && l.waitsForAnother(w, c) &&
		l.Kernel.Now()-w.suspendedAt < w.target.longestSuspension(longestWait):
		// A look reads the size of every worker under the ceiling, with the CPU that the save needs. So those that wait share one a second.
		l.after(recheckSuspended, checkSuspended{worker: w.ID, looked: l.Kernel.Now()-c.LookedAt() < rereadRoom})
	default:
		_ = l.continueWorker(w) // it fails only if the worker has exited
		l.after(continueAgain, continueOnceMore{w.ID})
	}
}

// waitsForAnother says whether the room under a ceiling is needed by another worker, which is about to give its memory back.
func (l *Loop) waitsForAnother(w *worker, c *ceiling) bool {
	leaving := l.inRescueUnder(c)
	return !c.HasRoom() && leaving != nil && leaving != w
}

func (l *Loop) isRescueSuspended(w *worker) bool {
	_, known := l.inMachine(w)
	return known != nil && known.Suspended()
}

type continueOnceMore struct{ worker workload.ID }

func (e continueOnceMore) handle(l *Loop) {
	if w := l.held(e.worker); w != nil && w.suspendedAt == 0 && !l.isRescueSuspended(w) {
		_ = l.continueWorker(w) // it fails only if the worker has exited
	}
}

// continueWorker repeats the quiet signal where that is due, since CONT cancels a TSTP that is pending.
func (l *Loop) continueWorker(w *worker) error {
	release(w.saves.kept...)
	now := l.Kernel.Now()
	since := cmp.Or(w.suspendedAt, now)
	w.suspendedAt, w.continuedAt, w.lastSuspension, w.waitsUnder = 0, now, now-since, nil
	w.process.EndEarlyWatch()
	if w.target != nil {
		l.join(w.target) // first, so that the probe does not suspend one that is to be left alone
		for _, c := range w.target.ceilings {
			c.SkipTime(since, now)
		}
	}
	if err := w.process.Signal(syscall.SIGCONT); err != nil || w.Kind.Quiet == 0 {
		return err
	}
	m, known := l.inMachine(w)
	if known == nil || known.CrashesOnSignals {
		return nil
	}
	if m.Draining(known.ID) && m.State() == restart.Quiet || known.QuietedExternally {
		return l.quietWorker(w)
	}
	return nil
}

// rescuing says whether the agent's exit would now cost a worker its jobs.
func (l *Loop) rescuing() bool {
	return slices.ContainsFunc(l.machine.Targets(), func(m *restart.Target) bool {
		return slices.ContainsFunc(m.Workers, func(w restart.Worker) bool {
			return w.Suspended() || w.InRescue() && l.Kernel.Now() < m.Restart.StopSentAt+m.Limits.KillAfter
		})
	})
}
