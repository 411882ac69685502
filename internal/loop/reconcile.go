package loop

import (
	"cmp"

	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/report"
	"github.com/memkiller/memkiller/internal/restart"
)

// slot holds a task for as long as a state calls for it.
type slot struct {
	task TaskID
	// version is what the task was started for. A new one replaces the task.
	version any
}

// The slots of a target.
const (
	followSlot = iota
	drainSlot
	leaseSlot
	standbySlot
	leakSlot
	measureSlot
	slotCount
)

// The slots of a worker.
const (
	idleSlot = iota
	jobsSlot
	titleSlot
	workerSlotCount
)

// keep sees to it that a slot runs a task if, and only if, one is wanted. The version must be comparable.
func (l *Loop) keep(s *slot, wanted bool, version any, task func() Task) {
	if s.task != 0 && (!wanted || s.version != version) {
		l.cancel(s.task)
		s.task = 0
	}
	if s.task == 0 && wanted {
		s.task, s.version = l.startCancellable(task()), version
	}
}

func (l *Loop) cancelAll(slots []slot) {
	for i := range slots {
		l.keep(&slots[i], false, nil, nil)
	}
}

// reconcile starts and ends a target's tasks to suit its state. A restored target thus needs no code of its own.
func (l *Loop) reconcile(t *target) {
	m := l.machine.Target(t.key)
	if m == nil {
		return
	}
	l.reconcileRestart(t, m)
	l.join(t)
	state, limits := m.State(), &m.Limits
	hasJobs := t.inspected && t.site.Kind.Jobs != nil

	l.keep(&t.tasks[leaseSlot], needsLease(t, m), nil, func() Task {
		return HoldLease{Key: t.key, Target: t.site.Target, Lease: t.plan.LeaseOf(t.site.Target), Jobs: cmp.Or(t.jobSources()...)}
	})
	l.reconcileStandby(t, m)
	headsForRestart := state == restart.Grace || state == restart.Queued && m.OverSince != 0 && m.Waiting != restart.ForOperator
	l.keep(&t.tasks[leakSlot], hasJobs && headsForRestart && !t.hover.Hovering(), len(t.workers), func() Task {
		return WatchForLeaks{Key: t.key, Workers: t.blameTargets()}
	})
	// At any other time, the check after a job would find nothing.
	checksAfterJobs := limits.Legacy && limits.Soft != 0 && m.Size > limits.Soft && state == restart.Watching
	for _, w := range t.workers {
		l.keep(&w.tasks[jobsSlot], checksAfterJobs && w.jobs != nil, nil, func() Task { return FollowJobs{Worker: w.ID, Jobs: w.jobs} })
		// Without the probe, only its title shows that someone else has quieted it.
		known := m.Worker(w.ID)
		mayBeQuieted := t.inspected && known != nil && !known.QuietedExternally && !m.Draining(w.ID)
		l.keep(&w.tasks[titleSlot], mayBeQuieted && !l.Kernel.HasProbe() && w.Kind.ShowsQuiet != nil &&
			limits.CheckInterval != 0, nil, func() Task {
			return CheckTitle{Worker: w.Worker, Delay: limits.CheckInterval, Repeat: true}
		})
	}
	if state == restart.Starting {
		l.planScan()
	}
}

func (l *Loop) reconcileRestart(t *target, m *restart.Target) {
	r := cmp.Or(m.Restart, &restart.Restart{})
	// First, since the count of a worker's threads must come before its free ones end.
	for _, w := range t.workers {
		l.keep(&w.tasks[idleSlot], m.Draining(w.ID) && w.Kind.WatchIdle != nil, r.ID, func() Task {
			return WatchIdle{Key: t.key, Restart: r.ID, Worker: w.Worker}
		})
	}
	l.keep(&t.tasks[followSlot], m.Restart != nil, r.ID, func() Task {
		return Follow{Key: t.key, Restart: r.ID, Target: t.site.Target.Commanded()}
	})
	type drainVersion struct {
		restart  restart.ID
		site     *discover.Site
		old, all int
	}
	l.keep(&t.tasks[drainSlot], len(r.Old) > 0 && t.inspected, drainVersion{r.ID, t.site, len(r.Old), len(t.workers)}, func() Task {
		return WatchSubprocesses{Key: t.key, Restart: r.ID, Drained: t.drained(r), Known: t.drainOf(r).Subprocesses}
	})
}

// JobsChecked answers CheckJobs. Problems says why it is not known of some worker whether it runs a protected job.
type JobsChecked struct {
	restart.JobsChecked
	Problems []error
}

func (e JobsChecked) handle(l *Loop) {
	if m := l.machine.Target(e.Key); m != nil && len(e.Problems) > 0 && m.Waiting != restart.ForJob {
		l.report(l.targets[e.Key], report.JobsCountAsProtected(e.Problems))
	}
	e.Protected = e.Protected || len(e.Problems) > 0
	l.tell(e.JobsChecked)
}

// needsLease is false for a tenant whose turn has lapsed, unless no other tenant shares its lease.
func needsLease(t *target, m *restart.Target) bool {
	if !m.Slot || !t.plan.MayHoldLease(t.inspected) {
		return false
	}
	return !m.TurnLapsed || t.plan.LeaseOf(t.site.Target).Name != t.plan.Settings.Lease.Name
}

// Leased says that a target holds a slot of its lease or, with an error, has given up on that.
type Leased struct {
	Key, Name string
	Err       error
}

func (e Leased) handle(l *Loop) {
	l.report(l.targets[e.Key], report.Lease{Name: e.Name, Err: e.Err})
	l.tell(restart.Leased{Key: e.Key})
}
