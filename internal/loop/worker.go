package loop

import (
	"time"

	"github.com/memkiller/memkiller/internal/report"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/workload"
)

// meetServer finds out whether the agent can reach a worker's Redis. Only then is its silence a reason to put a stop off.
func (l *Loop) meetServer(w *worker) {
	if name := w.server(); name != "" && name != w.answeringServer && w.target.plan.Rule != nil {
		l.start(PingServer{Worker: w.ID, Jobs: w.jobs, Name: name})
	}
}

// ServerAnswered answers PingServer.
type ServerAnswered struct {
	Worker workload.ID
	Name   string
}

func (e ServerAnswered) handle(l *Loop) {
	if w := l.held(e.Worker); w != nil && w.target != nil {
		w.answeringServer = e.Name
		l.save(w.target)
	}
}

func (l *Loop) checkTitle(w *worker, delay time.Duration) {
	if w.Kind.ShowsQuiet != nil {
		l.start(CheckTitle{Worker: w.Worker, Delay: delay})
	}
}

// TitleChecked says whether a worker shows that it is quiet, which it may be by a signal that the agent has missed.
type TitleChecked struct {
	Worker workload.ID
	Quiet  bool
	// Late says that the worker has had the time to show a signal from before the agent started.
	Late bool
}

func (e TitleChecked) handle(l *Loop) {
	w := l.held(e.Worker)
	if w == nil || w.target == nil {
		return
	}
	m := l.machine.Target(w.target.key)
	if e.Quiet && w.target.site.GuardedBy == 0 && !m.Worker(w.ID).QuietedExternally && !m.Draining(w.ID) {
		if w.recordLost && !m.Limits.DryRun {
			l.step(restart.Requested{Key: m.Key}, 0) // it is most likely an earlier agent's doing
		}
		l.step(restart.Quieted{Key: m.Key, Worker: w.ID}, 0)
	}
	w.recordLost = w.recordLost && !e.Late
}

// BootSeen has what a worker shows only some seconds after it has become ready.
type BootSeen struct {
	Worker     workload.ID
	WouldCrash bool
	// Embeds is the kind of a worker that runs inside it, or nil.
	Embeds *workload.Kind
}

func (e BootSeen) handle(l *Loop) {
	if w := l.held(e.Worker); w != nil {
		w.boot = e
		l.noteIfWouldCrash(w)
		l.planReview(reviewDelay)
	}
}

// noteIfWouldCrash leaves out a worker that has had a signal, which looks the same.
func (l *Loop) noteIfWouldCrash(w *worker) {
	_, known := l.inMachine(w)
	if !w.boot.WouldCrash || w.hadStopSignal || known == nil || known.CrashesOnSignals {
		return
	}
	l.step(restart.WouldCrash{Key: w.target.key, Worker: w.ID}, 0)
	if known.CrashesOnSignals && w.target.plan.Rule != nil {
		l.report(w.target, report.WouldCrash{PID: w.PID})
	}
}
