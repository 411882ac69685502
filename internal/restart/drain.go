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
)

func (m *Machine) newRestart(u *Unit, reason Reason, worker *Worker) *Restart {
	r := &Restart{
		State: Quiet, Reason: reason, Handler: u.Limits.Handler,
		Worker: worker.ID, Group: worker.Group, Invocation: worker.Invocation, LastInvocation: worker.Invocation,
		Size: u.Size, Limit: u.Limits.of(reason),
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
			r.Bystanders++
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

// joinDrain adds a worker that was still booting when its siblings were quieted.
func (m *Machine) joinDrain(u *Unit, w Worker) {
	r := u.Restart
	if r == nil || r.State != Quiet || !r.takes(w) {
		return
	}
	r.Old = append(r.Old, w.ID)
	r.Expected++
	m.quiet(u, []WorkerID{w.ID}, "it is replaced together with the quiet workers")
}

func (e Idle) apply(m *Machine) {
	if u := m.byID[e.Unit]; u != nil && u.State() == Quiet {
		m.stop(u, "its jobs are done", true)
	}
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
	if !u.systemdMayRestart() || !idle && !u.Limits.SafeStop {
		m.term(u, why)
		return
	}
	verb := RestartUnit
	if r.Reason == StandbyDone {
		verb = StopUnit
	}
	r.AskedAt = m.now
	m.emit(u, Action{Verb: verb, Workers: slices.Clone(r.Old), Why: why, Wait: u.Limits.KillAfter})
	m.due(r.AskedAt + systemdPatience)
}

// systemdMayRestart looks at today's limits too, since the unit may have turned out to be shared.
func (u *Unit) systemdMayRestart() bool {
	r := u.Restart
	return r.Handler == BySystemd && u.Limits.Handler == BySystemd && !r.OperatorStopped && !r.Superseded
}

func (m *Machine) term(u *Unit, why string) {
	u.Restart.TermAt = m.now
	m.save(u)
	m.emit(u, Action{Verb: SendTERM, Workers: slices.Clone(u.Restart.Old), Why: why, Wait: u.Limits.KillAfter})
	m.due(m.now + u.Limits.KillAfter)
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
	case !r.Killed && m.due(r.TermAt+u.Limits.KillAfter):
		r.Killed = true
		m.save(u)
		m.emit(u, Action{Verb: SendKILL, Workers: slices.Clone(r.Old), Why: "it outlived kill_after"})
	}
}

// resumeRestart repeats the last signal, which a dying agent may have recorded and not sent.
// A second TSTP or TERM does nothing, and the time to the KILL starts anew.
func (m *Machine) resumeRestart(u *Unit) {
	r := u.Restart
	const why = "the agent was interrupted"
	switch u.State() {
	case Quiet:
		m.quiet(u, r.Old, why)
	case Stopping:
		r.Killed = false
		m.term(u, why)
	case Starting:
		// The replacement may be up, and only not found yet.
		r.ReadyBy = max(r.ReadyBy, m.now+StartTimeout)
	}
}
