package restart

import (
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/policy"
)

const (
	// ClosingWait bounds shutdown_wait once the agent itself is being stopped.
	ClosingWait = 30 * time.Second
	// systemdPatience is how long systemd has to act before the agent does without it.
	systemdPatience = 5 * time.Second
	// clockTick is the step to which the kernel rounds down the start time of a process.
	clockTick = 10 * time.Millisecond
)

func (m *Machine) newRestart(u *Unit, reason Reason, worker *Worker) *Restart {
	r := &Restart{
		State: Quiet, Reason: reason, Handler: u.Limits.Handler,
		Worker: worker.ID, Group: worker.Group, Invocation: worker.Invocation, LastInvocation: worker.Invocation,
		Size: u.Size, Limit: u.Limits.of(reason), KillAfter: u.Limits.KillAfter,
		Expected: len(u.Workers), Began: m.now, QuietEnds: m.now + u.Limits.ShutdownWait,
	}
	if m.closing {
		r.QuietEnds = min(r.QuietEnds, m.now+ClosingWait)
	}
	if u.OverSince != 0 {
		r.OverFor = m.now - u.OverSince
	}
	for _, w := range u.Workers {
		if r.takes(w) {
			r.Old = append(r.Old, w.ID)
		} else {
			r.Bystanders = append(r.Bystanders, w.ID)
		}
	}
	return r
}

// takes says whether the restart ends this worker.
func (r *Restart) takes(w Worker) bool {
	if r.Handler == BySystemd || r.Reason == StandbyDone {
		return w.Invocation == r.Invocation
	}
	return w.Group == r.Group
}

// lose notes the exit of a worker.
func (r *Restart) lose(w *Worker) {
	r.Old = slices.DeleteFunc(r.Old, func(id WorkerID) bool { return id == w.ID })
	if i := slices.Index(r.Bystanders, w.ID); i >= 0 {
		r.Bystanders = slices.Delete(r.Bystanders, i, i+1)
		// Nothing replaces what a deploy or an earlier invocation has left behind.
		if w.Foreign || r.Handler == BySystemd {
			r.Expected--
		}
	}
}

// killAfter is the time from TERM to KILL. A reload may lengthen it, but a drain keeps what it was promised.
func (u *Unit) killAfter() time.Duration { return max(u.Restart.KillAfter, u.Limits.KillAfter) }

// begin starts a drain. There is no way back from here: quiet cannot be undone.
func (m *Machine) begin(u *Unit, reason Reason, worker *Worker) {
	r := m.newRestart(u, reason, worker)
	u.Restart, u.OverSince, u.Condemned = r, 0, WorkerID{}
	m.dequeue(u)
	m.save(u)
	m.emit(u, Action{Verb: Began})
	if u.Limits.Kind == policy.KindPuma {
		m.stop(u, "Puma finishes its requests on TERM", false)
		return
	}
	m.quiet(u, r.Old, "stop fetching new jobs")
	m.advanceRestart(u)
}

func (m *Machine) quiet(u *Unit, workers []WorkerID, why string) {
	m.emit(u, Action{Verb: SendTSTP, Workers: slices.Clone(workers), Why: why, Wait: max(u.Restart.QuietEnds-m.now, 0)})
}

// joinDrain places a worker that becomes ready during a restart. One that was
// already booting when the drain began must not be taken for the replacement.
func (m *Machine) joinDrain(u *Unit, w Worker) {
	r := u.Restart
	if r == nil {
		return
	}
	sibling := w.ID.Started+clockTick <= r.Began && (r.takes(w) || r.Handler == BySignal)
	if sibling {
		r.Expected++
	}
	switch {
	case !r.takes(w):
		if sibling {
			r.Bystanders = append(r.Bystanders, w.ID)
		}
	case r.State == Quiet:
		r.Old = append(r.Old, w.ID)
		m.quiet(u, []WorkerID{w.ID}, "it is replaced together with the quiet workers")
	case sibling:
		r.State, r.Old = Stopping, append(r.Old, w.ID)
		m.term(u, "a worker that was still booting is replaced together with the others")
	}
}

// On a starved host a signal can leave seconds after the decision, and that time is not the worker's to lose.
func (e Signalled) apply(m *Machine) {
	u := m.byID[e.Unit]
	switch {
	case u == nil:
	case u.State() == Quiet && u.Restart.Began == e.Decided:
		u.Restart.QuietEnds += m.now - e.Decided
	case u.State() == Stopping && u.Restart.TermAt == e.Decided:
		u.Restart.TermAt = m.now
	}
}

func (e Idle) apply(m *Machine) {
	u := m.byID[e.Unit]
	if u == nil || u.Restart == nil {
		return
	}
	if u.State() == Quiet {
		m.stop(u, "its jobs are done", true)
	}
	u.Restart.idle = true
}

func (e Squeezed) apply(m *Machine) {
	if u := m.byID[e.Unit]; u != nil && u.State() == Quiet {
		m.stop(u, "TERM comes early because "+e.Why, false)
	}
}

// stop ends the quiet period, through systemd where that costs no job.
func (m *Machine) stop(u *Unit, why string, idle bool) {
	r := u.Restart
	r.State = Stopping
	m.save(u)
	safe := idle || u.Limits.SafeStop && u.Limits.KillAfter >= r.KillAfter
	if !u.systemdMayRestart() || !safe {
		m.term(u, why)
		return
	}
	verb := RestartUnit
	if r.Reason == StandbyDone {
		verb = StopUnit
	}
	r.AskedAt = m.now
	m.emit(u, Action{Verb: verb, Workers: slices.Clone(r.Old), Why: why, Wait: u.killAfter()})
	m.due(r.AskedAt + systemdPatience)
}

// systemdMayRestart looks at today's limits too, since the unit may have turned out to be shared.
func (u *Unit) systemdMayRestart() bool {
	r := u.Restart
	return r.Handler == BySystemd && u.Limits.Handler == BySystemd && !r.OperatorStopped && !r.Superseded
}

func (m *Machine) term(u *Unit, why string) {
	r := u.Restart
	r.TermAt, r.idle, r.killPutOff, r.killSent = m.now, false, false, false
	m.save(u)
	m.emit(u, Action{Verb: SendTERM, Workers: slices.Clone(r.Old), Why: why, Wait: u.killAfter()})
	m.due(m.now + u.killAfter())
}

func (m *Machine) advanceRestart(u *Unit) {
	r := u.Restart
	switch {
	case r.State == Starting:
		m.awaitReplacement(u)
	case len(r.Old) == 0:
		m.drained(u)
	case r.State == Quiet:
		if m.due(r.QuietEnds) {
			m.stop(u, "jobs still run at the end of shutdown_wait", false)
		}
	case r.TermAt == 0:
		if m.due(r.AskedAt + systemdPatience) {
			m.term(u, "systemd has not begun to stop the unit")
		}
	case !r.killSent && m.due(r.TermAt+u.killAfter()):
		m.kill(u)
	}
}

// kill ends workers that have outlived kill_after. Sidekiq's timeout starts only when Ruby gets round to the
// TERM, so a worker that still runs jobs may be just about to push them back, and gets the leeway first.
func (m *Machine) kill(u *Unit) {
	r := u.Restart
	if last := r.TermAt + u.killAfter() + u.Limits.KillLeeway; (!r.idle || r.killPutOff) && !m.due(last) {
		if !r.killPutOff {
			r.killPutOff = true
			m.emit(u, Action{Verb: KillPutOff, Wait: last - m.now})
		}
		return
	}
	r.Killed, r.killSent = true, true
	m.save(u)
	m.emit(u, Action{Verb: SendKILL, Workers: slices.Clone(r.Old), Why: "it outlived kill_after"})
}
