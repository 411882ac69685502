package loop

import (
	"cmp"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/probe"
	"github.com/memkiller/memkiller/internal/report"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/watch"
	"github.com/memkiller/memkiller/internal/workload"
)

// Probed is a report of the probe.
type Probed probe.Event

func (probed Probed) handle(l *Loop) {
	e := probe.Event(probed)
	switch w := l.workers[e.PID]; {
	case e.Kind == probe.Overflowed:
		l.scan()
		l.lookAtAllRooms()
		for _, m := range l.machine.Targets() {
			for _, w := range l.targets[m.Key].workers {
				l.checkTitle(w, 0)
			}
			l.enqueue(measure{key: m.Key})
		}
	case e.Kind == probe.Appeared:
		l.lookAt(e.PID, e.RSS)
	case e.Kind == probe.Started:
		l.enqueue(Started{PID: e.PID})
	case e.Kind == probe.ManyStarted:
		l.scanSoon()
	case e.Kind == probe.OOMKilled:
		l.noteOOMKill(e)
	case e.Kind == probe.Allocated:
		l.enqueue(lookAtRoom{group: e.Cgroup, woken: true})
	case w == nil:
	case e.Kind == probe.Suspended:
		l.noteSuspended(w)
	case e.Kind == probe.ToldToStop:
		l.noteStopSignal(w)
		if w.target != nil {
			l.tell(restart.ToldToStop{Key: w.target.key, Worker: w.ID})
		}
	case w.target == nil:
		w.quietedEarly = w.quietedEarly || e.Kind == probe.Quieted
	case e.Kind == probe.Quieted && w.target.site.GuardedBy == 0:
		l.tell(restart.Quieted{Key: w.target.key, Worker: w.ID, ByOthers: e.At > w.quietedAt})
	case e.Kind == probe.Crossed:
		l.enqueue(measure{key: w.target.key, crossing: watch.Crossing{By: w.process, Event: e}})
	}
}

// measure reads a target's size, lets the state machine decide, and sets the bands for the next event.
type measure struct {
	key      string
	crossing watch.Crossing
	// jobEndedIn is the worker whose job has just succeeded, or nil.
	jobEndedIn *worker
}

func (e measure) handle(l *Loop) {
	t, m := l.targets[e.key], l.machine.Target(e.key)
	if m == nil || !t.inspected || draining(m) {
		return
	}
	sizes, err := t.measuring().Read(l.Kernel)
	if err != nil {
		return // its exit is about to be reported
	}
	largest := largestOf(m, t.workers, sizes.RSS)
	if !t.workers[largest].inspected {
		return // its inspection is followed by a measuring
	}
	measured := restart.Measured{Key: t.key, Size: sizes.Total, Largest: t.workers[largest].ID, AfterJob: e.jobEndedIn != nil}
	if m.Limits.Measure == policy.MeasureRSS {
		var hovers bool
		measured.Size = sizes.RSS[largest]
		measured.Dipped, hovers = t.hover.Note(l.Kernel.Now(), m.Limits.Soft, t.processes(), sizes.RSS, e.crossing)
		if hovers {
			l.enqueue(reportLater{t, report.Hovering{}})
			l.enqueue(settle{t.key})
		}
		if i := slices.Index(t.workers, e.jobEndedIn); i >= 0 {
			measured.AfterJob = sizes.RSS[i] > m.Limits.Soft
		}
	}
	// The room is not read between a hard limit and its signal.
	if hard := m.Limits.Hard; hard == 0 || measured.Size <= hard || m.State() != restart.Watching && m.State() != restart.Grace {
		measured.Danger = l.danger(t)
	}
	l.step(measured, e.crossing.At)
	l.reconcile(t)
	if m.Waiting == restart.ForPause {
		l.planReview(reviewDelay) // it may have passed its hard limit since
	}
	if !draining(m) {
		l.arm(t, m, watch.Sizes{Total: measured.Size, RSS: sizes.RSS}, e.crossing)
	}
}

func draining(m *restart.Target) bool {
	return m.State() == restart.Quiet || m.State() == restart.Stopping
}

// largestOf picks the worker to blame. One that someone else has quieted is not the
// agent's to restart, and that is not known of a restored one until it has been inspected.
func largestOf(m *restart.Target, workers []*worker, rss []uint64) int {
	rank := func(i int) uint64 {
		switch known := m.Worker(workers[i].ID); {
		case known == nil, !workers[i].inspected:
			return 0
		case known.QuietedExternally:
			return min(rss[i], 1)
		}
		return rss[i]
	}
	largest := 0
	for i := range workers {
		if rank(i) > rank(largest) {
			largest = i
		}
	}
	return largest
}

func (l *Loop) arm(t *target, m *restart.Target, sizes watch.Sizes, crossing watch.Crossing) {
	again, full := watch.Arm(l.Kernel, &m.Limits, &t.hover, t.processes(), sizes, crossing)
	if full != nil {
		l.report(t, report.ProbeFull{Err: full})
	}
	// The queue is served largest first, so the sizes in it must not go stale.
	if m.Waiting == restart.ForSlot || m.Waiting == restart.ForPause || m.Endangered() {
		again = min(cmp.Or(again, m.Limits.CheckInterval), m.Limits.CheckInterval)
	}
	if t.site.HasCeilingToItself && sizes.Total <= m.Limits.Hard {
		again = min(again, watch.PollWithin(m.Limits.Hard-sizes.Total))
	}
	l.measureAfter(t, again)
}

// measureAfter replaces the target's timer, or ends it if the delay is 0.
func (l *Loop) measureAfter(t *target, again time.Duration) {
	l.cancelAll(t.tasks[measureSlot : measureSlot+1])
	l.keep(&t.tasks[measureSlot], again > 0, nil, func() Task { return Timer{Delay: again, Event: measure{key: t.key}} })
}

// settle looks whether a target still hovers.
type settle struct{ key string }

func (e settle) handle(l *Loop) {
	t, m := l.targets[e.key], l.machine.Target(e.key)
	if m == nil {
		return
	}
	now := l.Kernel.Now()
	if left := t.hover.Settle(now); left > 0 {
		l.after(left, e)
	} else if m.State() == restart.Grace {
		l.report(t, report.Action{
			Verb:  restart.GraceStarted,
			Size:  m.Size,
			Limit: m.Limits.Soft,
			Wait:  (m.Deadline() - now).Round(time.Second),
		})
	}
}

// JobEnded says that a job has succeeded or, with an error, that this cannot be seen.
type JobEnded struct {
	Worker workload.ID
	Err    error
}

func (e JobEnded) handle(l *Loop) {
	if w := l.held(e.Worker); w != nil {
		if e.Err != nil {
			l.report(w.target, report.JobEndsUnseen{Err: e.Err})
		}
		l.enqueue(measure{key: w.target.key, jobEndedIn: w})
	}
}
