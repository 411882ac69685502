package restart

import (
	"slices"
	"time"
)

const (
	// Backstop is the longest that a signal is put off for the sake of jobs: TERM past
	// shutdown_wait, and KILL past an automatic kill_after.
	Backstop = 30 * time.Minute
	// systemdPatience is how long systemd has to act before the agent does without it.
	systemdPatience = 5 * time.Second
	// recheckHold spaces the checks while TERM is put off.
	recheckHold = time.Second
	// FetchTime is how long a quiet thread may still be inside its last fetch, which blocks for 2 s.
	// It would take a job that is pushed back meanwhile, be killed, and lose it.
	FetchTime = 5 * time.Second
	// exitTime is what a worker whose KILL was put off gets to push its jobs back, or to exit once it has.
	exitTime = 10 * time.Second

	whyIdle = "its jobs are done"
)

// endQuiet sends a quiet unit on to its TERM, once its jobs are done or can safely be pushed back.
func (m *Machine) endQuiet(u *Unit) {
	r := u.Restart
	busy := r.Busy()
	switch {
	case len(busy) > 0 && !m.due(r.QuietEnds):
	case m.due(r.lastTerm()):
		m.term(u, "it has been put off for as long as it may")
	case len(busy) > 0 && u.Limits.ShortStopTimeout:
		m.putTermOff(u, HoldForStopTimeout)
	case len(busy) > 1 && u.Limits.ExitEndsOthers:
		m.putTermOff(u, HoldForSiblings)
	case !r.stopCheck.open && (len(busy) == 0 || m.due(r.stopCheck.again)):
		r.stopCheck.open = true
		m.emit(u, Action{Verb: CheckStop, Workers: busy})
	}
}

// lastTerm is when TERM goes out whatever stands in its way.
func (r *Restart) lastTerm() Time { return max(r.QuietEnds+Backstop, r.ProtectUntil) }

func (m *Machine) putTermOff(u *Unit, hold Hold) {
	r := u.Restart
	if r.hold == hold {
		return
	}
	r.hold = hold
	until := r.lastTerm()
	if hold == HoldForJob {
		until = r.ProtectUntil
	}
	m.emit(u, Action{Verb: TermPutOff, Hold: hold, Wait: until - m.now})
}

func (e StopChecked) apply(m *Machine) {
	u := m.byID[e.Unit]
	if u == nil || u.State() != Quiet || !u.Restart.stopCheck.open {
		return
	}
	r := u.Restart
	r.stopCheck = question{again: m.now + recheckHold}
	idle := len(r.Busy()) == 0
	switch {
	case idle && u.Limits.SafeStop && !e.Spreads && u.systemdMayRestart():
		m.leaveToSystemd(u)
	case idle:
		m.term(u, whyIdle)
	case m.now < r.QuietEnds:
		// A worker that was booting has joined the drain since the question.
	case e.Hold == HoldForRedis, e.Hold == HoldForJob && m.now < r.ProtectUntil:
		m.putTermOff(u, e.Hold)
	case r.hold == HoldForRedis:
		// The fetches that hung on Redis have to end first.
		r.hold, r.stopCheck.again = "", m.now+FetchTime
	default:
		m.term(u, "jobs still run at the end of shutdown_wait")
	}
}

func (e Squeezed) apply(m *Machine) {
	u := m.byID[e.Unit]
	switch {
	case u == nil:
	case u.State() == Quiet:
		m.term(u, "TERM comes early because "+e.Why)
	case u.State() == Stopping && u.Restart.killPutOff && !u.Restart.killSent && m.now >= u.Restart.TermAt+u.killAfter()+exitTime:
		m.kill(u, "it can wait no longer because "+e.Why)
	}
}

// systemdMayRestart looks at today's limits too, since the unit may have turned out to be shared.
func (u *Unit) systemdMayRestart() bool {
	r := u.Restart
	return r.Handler == BySystemd && u.Limits.Handler == BySystemd && !r.OperatorStopped && !r.Superseded
}

// leaveToSystemd is only for workers that hold no job: systemd signals every process of the unit.
func (m *Machine) leaveToSystemd(u *Unit) {
	r := u.Restart
	r.State, r.AskedAt = Stopping, m.now
	m.save(u)
	verb := RestartUnit
	if r.Reason == StandbyDone {
		verb = StopUnit
	}
	m.emit(u, Action{Verb: verb, Workers: slices.Clone(r.Old), Why: whyIdle, Wait: u.killAfter()})
}

// term signals the workers themselves. The idle ones go last, since the
// first exit may have their parent or systemd end the whole unit.
func (m *Machine) term(u *Unit, why string) {
	r := u.Restart
	r.State, r.TermAt, r.lastToStop, r.killPutOff, r.killSent = Stopping, m.now, nil, false, false
	if busy := r.Busy(); len(busy) > 0 {
		r.lastToStop = without(r.Old, busy)
	}
	m.save(u)
	m.emit(u, Action{Verb: SendTERM, Workers: r.terminated(), Why: why, Wait: u.killAfter()})
	m.due(m.now + u.killAfter())
}

// terminated lists the old workers that have had their TERM.
func (r *Restart) terminated() []WorkerID { return without(r.Old, r.lastToStop) }

// killAfter is the time from TERM to KILL. A reload may lengthen it, but a drain keeps what it was promised.
func (u *Unit) killAfter() time.Duration { return max(u.Restart.KillAfter, u.Limits.KillAfter) }

// lastKill is when a KILL that has been put off goes out.
func (u *Unit) lastKill() Time {
	r := u.Restart
	last := r.TermAt + u.killAfter() + u.Limits.KillLeeway
	if len(r.Busy()) == 0 {
		return min(last, r.idleAt+exitTime)
	}
	return last
}

// killWhenSafe ends workers that have outlived kill_after. KILL loses every job that a worker holds, and its
// timeout may be longer than the agent knows or may have begun late. So one that may hold any gets the leeway.
func (m *Machine) killWhenSafe(u *Unit) {
	r := u.Restart
	busy := len(r.Busy()) > 0
	switch {
	case (busy || r.killPutOff) && !m.due(u.lastKill()):
		if !r.killPutOff {
			r.killPutOff = true
			m.emit(u, Action{Verb: KillPutOff, Wait: u.lastKill() - m.now})
		}
	case busy && r.killPutOff:
		m.kill(u, "it has been put off for as long as it may")
	default:
		m.kill(u, "it outlived kill_after")
	}
}

func (m *Machine) kill(u *Unit, why string) {
	r := u.Restart
	r.Killed, r.killSent = true, true
	m.save(u)
	m.emit(u, Action{Verb: SendKILL, Workers: r.terminated(), Why: why})
}
