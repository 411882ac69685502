package loop

import (
	"cmp"
	"maps"
	"slices"

	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/report"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/state"
	"github.com/memkiller/memkiller/internal/workload"
)

func (l *Loop) save(t *target) {
	m := l.machine.Target(t.key)
	if l.targets[t.key] != t || m == nil {
		return
	}
	record := state.Target{Target: t.site.Target, Machine: m}
	if m.Restart != nil {
		for _, r := range m.Restart.Earlier {
			earlier := t.drainOf(r)
			record.Earlier = append(record.Earlier, state.EarlierDrain{CorrelationID: earlier.correlationID, Drain: earlier.Drain})
		}
		d := t.drainOf(m.Restart)
		record.CorrelationID, record.Drain = d.correlationID, &d.Drain
	} else if m.State() != restart.Watching {
		record.CorrelationID = t.correlation()
	}
	for _, w := range t.workers {
		record.Workers = append(record.Workers, state.Worker{ID: w.ID, Timeout: w.Config.Timeout, AnsweringServer: w.answeringServer})
	}
	l.noteSave(l.Store.SaveTarget(&record))
}

func (l *Loop) saveHost() {
	maps.DeleteFunc(l.pausedNames, func(_ string, until restart.Time) bool { return until <= l.Kernel.Now() })
	l.noteSave(l.Store.SaveHost(&state.Host{PausedUntil: l.machine.PausedUntil(), PausedNames: l.pausedNames, CutJobs: l.cutJobs}))
}

// noteSave reports the first of a run of failures. Guarding the host matters more than the record, so the agent goes on.
func (l *Loop) noteSave(err error) {
	if err != nil && !l.saveFailed {
		l.enqueue(reportLater{nil, report.SaveFailed{Err: err}})
	}
	l.saveFailed = err != nil
}

// restore takes up what an earlier agent left. No restart begins from it: a
// target is not measured until it has been inspected under today's policy.
func (l *Loop) restore(stored state.Contents) {
	l.damaged, l.cutJobs = stored.Damaged, stored.Host.CutJobs
	maps.Copy(l.pausedNames, stored.Host.PausedNames)
	for _, err := range stored.Damaged {
		l.report(nil, report.StateDamaged{Err: err})
	}
	l.step(restart.Paused{Until: stored.Host.PausedUntil}, 0)

	var restored restart.Restored
	var gone []*worker
	var lastID restart.ID
	for _, record := range stored.Targets {
		m := record.Machine
		// The policy may have lost its kind. It gets no signal then, but a target whose workers have gone is still started again.
		kind := cmp.Or(l.policy.Kinds.Named(m.Limits.Kind), &workload.Kind{
			Name:     m.Limits.Kind,
			Title:    m.Limits.Kind,
			Declared: &workload.Declaration{},
		})
		t := &target{key: m.Key, site: &discover.Site{Target: record.Target, Kind: kind}}
		t.site.CanStart = m.Limits.CanStart
		t.plan = t.site.Plan(l.policy)
		// What it says of a site that is not known yet is of no use.
		t.plan.Limits, t.plan.Warnings = m.Limits, nil
		l.targets[t.key] = t
		for _, known := range m.Workers {
			learnt := record.Worker(known.ID)
			found := &workload.Worker{
				ID:       known.ID,
				Kind:     kind,
				Target:   record.Target,
				Instance: known.Instance,
				Config:   workload.Config{Timeout: learnt.Timeout},
			}
			if w := l.hold(found); w != nil {
				w.target, w.answeringServer, t.workers = t, learnt.AnsweringServer, append(t.workers, w)
				w.toldToStop = m.State() == restart.Stopping
			} else {
				r := cmp.Or(m.Restart, &restart.Restart{})
				gone = append(gone, &worker{
					Worker: found,
					target: t,
					killed: m.Draining(known.ID) && r.Killed,
					ranOut: m.Draining(known.ID) && r.OutOfMemory,
				})
			}
		}
		t.correlationID = record.CorrelationID
		if m.Restart != nil {
			l.restoreDrains(t, record, &lastID)
		}
		restored.Targets = append(restored.Targets, m)
	}
	l.step(restored, 0)
	for _, w := range gone {
		l.noteEnding(w, true)
		l.step(restart.Exited{Key: w.target.key, Worker: w.ID}, 0)
	}
	for _, w := range l.sortedWorkers() {
		l.inspect(w)
	}
}

// restoreDrains numbers a target's restarts, oldest first, and gives each its stored drain.
func (l *Loop) restoreDrains(t *target, record *state.Target, lastID *restart.ID) {
	current := record.Machine.Restart
	drains := slices.Grow(slices.Clone(record.Earlier), len(current.Earlier))[:len(current.Earlier)]
	drains = append(drains, state.EarlierDrain{CorrelationID: record.CorrelationID, Drain: *cmp.Or(record.Drain, &state.Drain{WorkerID: t.site.Target.Name})})
	for i, r := range append(slices.Clone(current.Earlier), current) {
		*lastID++
		r.ID, t.correlationID = *lastID, drains[i].CorrelationID
		d := t.drainOf(r)
		d.Drain = drains[i].Drain
		if record.Machine.Worker(r.Worker) == nil {
			d.addUnaccounted()
		}
		if r == current {
			l.Reporter.Report(l.subjectOf(t, d), report.Continued(r.State))
		}
		if d.Findings == nil {
			l.reportBeginning(t, d, r.Copy(), false)
		}
	}
}
