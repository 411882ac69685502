package loop

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"syscall"

	"github.com/memkiller/memkiller/internal/report"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/workload"
)

func (l *Loop) saveOrSignal(t *target, action restart.Action) {
	var send func(*worker) error
	switch action.Verb {
	case restart.Save:
		l.save(t)
		return
	case restart.QuietWorkers:
		send = l.quietWorker
	case restart.StopWorkers:
		send = func(w *worker) error { return w.process.Signal(w.Kind.Stop) }
	case restart.KillWorkers:
		send = func(w *worker) error { return w.process.Signal(syscall.SIGKILL) }
	case restart.SuspendWorkers:
		send = func(w *worker) error { return w.process.Suspend() }
	case restart.ContinueWorkers:
		send = l.continueWorker
	default:
		return
	}
	for _, w := range t.living(action.Workers) {
		if err := send(w); err != nil && !errors.Is(err, os.ErrProcessDone) {
			l.enqueue(reportLater{t, report.SignalFailed{PID: w.PID, Err: err}})
		}
	}
}

func (l *Loop) quietWorker(w *worker) error {
	err := w.process.SignalIfCaught(w.Kind.Quiet)
	w.quietedAt = l.Kernel.Now()
	return err
}

// reportLater keeps a line from coming between two signals.
type reportLater struct {
	target *target
	fact   report.Fact
}

func (e reportLater) handle(l *Loop) { l.report(e.target, e.fact) }

// followUp starts the tasks and queues the events that an action calls for.
func (l *Loop) followUp(t *target, action restart.Action, decided restart.Time) {
	r, commanded := action.Restart, t.site.Target.Commanded()
	signalled := func() restart.Event { return restart.Signalled{Key: t.key, Restart: r.ID, Decided: decided} }
	switch action.Verb {
	case restart.StopWorkers, restart.KillWorkers, restart.RestartTarget, restart.StopTarget:
		t.noteStop(action)
	}
	switch action.Verb {
	case restart.Measure, restart.Enqueued:
		l.enqueue(measure{key: t.key})
	case restart.StopWorkers:
		for _, w := range t.living(action.Workers) {
			l.noteStopSignal(w) // with no probe, nothing else reports it
		}
		l.tell(signalled())
	case restart.QuietWorkers:
		l.tell(signalled())
	case restart.CheckJobs:
		l.start(CheckJobs{Key: t.key, Jobs: t.jobSources(), Protect: t.plan.Settings.Protect, Cut: slices.Clone(l.cutJobs)})
	case restart.SaveJobs:
		for _, w := range t.living(action.Workers) {
			w.ranOut = w.ranOut || action.Why.Cause != restart.SignalWouldCrash
			l.saveSuspended(t, w)
			l.start(SampleGrowth{Worker: w.Worker})
		}
	case restart.ContinueWorkers:
		for _, w := range t.living(action.Workers) {
			w.ranOut = w.ranOut && action.Why.Cause != restart.RoomIsBack
		}
		l.tell(signalled())
	case restart.CheckStop:
		l.enqueue(checkStop{t.key, r.ID})
	case restart.CheckStandby:
		l.start(CheckStandby{Key: t.key, Standby: commanded.SiblingOfKey(action.Standby)})
	case restart.RestartTarget:
		l.commandDuring(t, r, workload.Restart)
	case restart.StartTarget:
		l.commandDuring(t, r, workload.Start)
	case restart.StopTarget:
		l.start(Command{Key: t.key, Target: commanded, Op: workload.Stop})
	case restart.StopStandby:
		l.start(Command{Key: t.key, Target: commanded.SiblingOfKey(action.Standby), Op: workload.Stop})
	case restart.ReadCeiling, restart.RaiseCeiling, restart.RestoreCeiling:
		l.start(ChangeCeiling{
			Key:      t.key,
			Restart:  cmp.Or(r, &restart.Restart{}).ID,
			Target:   commanded,
			Verb:     action.Verb,
			Headroom: action.Headroom,
		})
	case restart.CeilingIsBack:
		for _, w := range t.workers {
			l.inspect(w) // its limits may be shares of the raised one
		}
	case restart.GraceCancelled:
		t.correlationID = ""
	case restart.Began:
		if w := t.worker(r.Worker); w != nil {
			l.inspect(w) // the target may have changed since, and what it holds decides how it is stopped
		}
	case restart.Drained:
		l.endSubprocesses(t, t.drainOf(r))
	case restart.Ended:
		l.endDrain(t, action)
		for _, c := range t.ceilings {
			l.lookSoon(c) // the others under it have waited for this
		}
	case restart.Forget:
		l.forget(t)
	}
}

// reportAction gives the reporter its copy of an action.
func (l *Loop) reportAction(t *target, action restart.Action) {
	switch action.Verb {
	case restart.Save, restart.Forget, restart.Measure, restart.CheckJobs, restart.CheckStop, restart.CheckStandby, restart.ReadCeiling, restart.RestoreCeiling:
	case restart.SuspendWorkers: // the line of SaveJobs says so
	case restart.GraceStarted, restart.GraceCancelled:
		if !t.hover.Hovering() {
			l.report(t, report.Action(action))
		}
	case restart.Began:
		l.reportBeginning(t, t.drainOf(action.Restart), action.Restart, false)
	case restart.Reported:
		l.reportBeginning(t, t.newDrain(action.Restart), action.Restart, true)
	case restart.Ended:
		l.reportEnd(t, action)
	default:
		subject := l.subject(t)
		if action.Restart != nil {
			subject = l.subjectOf(t, t.drainOf(action.Restart))
		}
		action.Workers = slices.DeleteFunc(slices.Clone(action.Workers), func(id workload.ID) bool { return t.worker(id) == nil })
		l.Reporter.Report(subject, report.Action(action))
	}
}

func (l *Loop) reportEnd(t *target, action restart.Action) {
	replacement := cmp.Or(l.targets[action.Successor], t)
	end := report.Ended{Action: action, Replacement: replacement.site.Target}
	if n := len(replacement.workers); n > 0 {
		sizes, _ := replacement.measuring().Read(l.Kernel) // a size of 0 is left out of the message
		end.NewPID, end.NewSize = replacement.workers[n-1].PID, sizes.Total
	}
	l.Reporter.Report(l.subjectOf(t, t.drainOf(action.Restart)), end)
}

func (l *Loop) report(t *target, fact report.Fact) { l.Reporter.Report(l.subject(t), fact) }

// subject is a target as it stands now, or the agent itself if t is nil.
func (l *Loop) subject(t *target) report.Subject {
	switch {
	case t == nil:
		return report.Subject{}
	case len(t.drains) > 0:
		return l.subjectOf(t, t.drains[len(t.drains)-1])
	}
	s := l.subjectOf(t, nil)
	if m := l.machine.Target(t.key); t.correlationID != "" || m != nil && m.State() != restart.Watching {
		s.CorrelationID = t.correlation()
	}
	return s
}

func (l *Loop) subjectOf(t *target, d *drain) report.Subject {
	s := report.Subject{
		Target: t.site.Target, Kind: t.site.Kind, Limits: t.plan.Limits,
		Rule: t.plan.Settings.Rule, Standby: t.plan.Settings.Standby, StopSetting: t.site.Stop.Setting, MemoryMax: t.site.MemoryMax,
		CouldHaveStandby: t.site.CanHaveOwnStandby() && t.plan.Settings.Standby == "",
	}
	if d != nil {
		s.CorrelationID, s.Reason, s.PID, s.WorkerID, s.Findings = d.correlationID, d.reason, d.worker.PID, d.WorkerID, d.Findings
		s.Fates, s.AwaitsFates = d.Fates, d.awaitedFates > 0
	}
	return s
}
