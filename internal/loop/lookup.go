package loop

import (
	"github.com/memkiller/memkiller/internal/report"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/state"
)

// lookup finds what a worker was doing when its restart began. It may outlast the restart and the target.
type lookup struct {
	target  *target
	drain   *drain
	began   restart.Time
	started bool
}

func (l *Loop) reportBeginning(t *target, d *drain, r *restart.Restart, onlyReported bool) {
	l.Reporter.Report(l.subjectOf(t, d), report.Began{Restart: r, OnlyReported: onlyReported, Current: t.measuring().Current(l.Kernel)})
	found := &lookup{target: t, drain: d, began: r.Began}
	l.lookups[d.correlationID] = found
	// Otherwise the agent before this one died before it had logged the restart, and this one does not know the worker yet.
	if t.inspected || t.worker(d.worker) == nil {
		l.startLookup(found)
	}
}

// startWaitingLookups is called once more is known of a target, or nothing more will be.
func (l *Loop) startWaitingLookups(t *target, of *worker) {
	for _, d := range t.drains {
		if waiting := l.lookups[d.correlationID]; waiting != nil && !waiting.started && d.worker == of.ID {
			l.startLookup(waiting)
		}
	}
}

func (l *Loop) startLookup(lookup *lookup) {
	lookup.started = true
	task := FindJobs{Key: lookup.target.key, CorrelationID: lookup.drain.correlationID, At: lookup.began}
	if w := lookup.target.worker(lookup.drain.worker); w != nil {
		task.Jobs = w.jobs
		if lookup.drain.reason.IsMemory() {
			task.Grown = w.Worker
		}
	}
	l.start(task)
}

// JobsFound answers FindJobs.
type JobsFound struct {
	CorrelationID string
	Findings      state.Findings
	Problems      []error
}

func (e JobsFound) handle(l *Loop) {
	lookup := l.lookups[e.CorrelationID]
	if lookup == nil {
		return
	}
	delete(l.lookups, e.CorrelationID)
	lookup.drain.Findings = &e.Findings
	subject := l.subjectOf(lookup.target, lookup.drain)
	l.Reporter.Report(subject, report.JobsKnown{Problems: e.Problems})
	l.save(lookup.target)
	l.startAccounts()
}
