package restart

import (
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/workload"
)

const (
	// Backstop is the longest that a signal is put off for the sake of jobs: the stop signal past
	// shutdown_wait, and the kill past an automatic kill_after.
	Backstop = 30 * time.Minute
	// supervisorPatience is how long the supervisor has to act before the agent does without it.
	supervisorPatience = 5 * time.Second
	// pendingPatience takes its place while the supervisor's restart may still come.
	pendingPatience = 2 * time.Minute
	// recheckHold spaces the checks while the stop signal is put off.
	recheckHold = time.Second
	// recheckLongHold takes its place for the holds that may last for hours, since each check reads the worker's log.
	recheckLongHold = 5 * time.Second
	// exitTime is what a worker that was suspended, or whose kill was put off, gets to push its jobs back, or to exit once it has.
	exitTime = 10 * time.Second
)

// endQuiet sends a quiet target on to its stop signal, once its jobs are done or can safely be pushed back.
func (m *Machine) endQuiet(t *Target) {
	r := t.Restart
	busy := r.Busy()
	switch {
	case len(busy) > 0 && !m.due(r.QuietEnds) && len(t.crashing(busy)) == 0:
	case m.due(r.lastStop()):
		m.stop(t, Why{Cause: BackstopReached})
	case !r.stopCheck.open && (len(busy) == 0 || m.due(r.stopCheck.again)):
		r.stopCheck.open = true
		m.emit(t, Action{Verb: CheckStop})
	}
}

// lastStop is when the stop signal goes out whatever stands in its way.
func (r *Restart) lastStop() Time { return max(r.QuietEnds+Backstop, r.ProtectUntil, r.SparedUntil) }

func (m *Machine) putStopOff(t *Target, hold Hold) {
	r := t.Restart
	if hold != HoldForServer && hold != HoldForJob && hold != HoldForCrash {
		r.stopCheck.again = m.now + recheckLongHold
	}
	if r.Hold == hold {
		return
	}
	r.Hold = hold
	m.save(t)
	until := t.Deadline()
	if hold == HoldForJob {
		until = r.ProtectUntil
	}
	m.emit(t, Action{Verb: StopPutOff, Wait: until - m.now})
}

func (e StopChecked) apply(m *Machine) {
	t := m.restarting(e.Key, e.Restart)
	if t == nil || t.State() != Quiet || !t.Restart.stopCheck.open {
		return
	}
	r := t.Restart
	r.stopCheck = question{again: m.now + recheckHold}
	idle := len(r.Busy()) == 0
	spares := e.Spared > 0 && !m.closing && !t.OriginalStopped
	if spares {
		r.SparedUntil = min(m.now+e.Spared, r.QuietEnds+LongestJob)
	}
	switch {
	case idle && t.Limits.SafeStop && !e.Spreads && t.supervisorMayRestart():
		m.leaveToSupervisor(t)
	case idle, e.NoJobs && len(t.crashing(r.Old)) > 0:
		m.stop(t, Why{Cause: JobsDone})
	case m.now < r.QuietEnds:
		// A worker that was booting has joined the drain since the question, or one that would crash still runs jobs.
	case spares:
		m.putStopOff(t, HoldForCutJob)
	case t.Limits.ShortStopTimeout:
		m.putStopOff(t, HoldForStopTimeout)
	case len(r.Busy()) > 1 && t.Limits.ExitEndsOthers:
		m.putStopOff(t, HoldForSiblings)
	case e.Hold == HoldForServer, e.Hold == HoldForCrash, e.Hold == HoldForJob && m.now < r.ProtectUntil:
		m.putStopOff(t, e.Hold)
	case r.Hold == HoldForServer:
		// The fetches that hung on the server of jobs have to end first.
		r.Hold, r.stopCheck.again = "", m.now+t.Limits.LastFetch
		m.save(t)
	default:
		m.stop(t, Why{Cause: WaitIsOver})
	}
}

// supervisorMayRestart looks at today's limits too, since the target may have turned out to be shared.
func (t *Target) supervisorMayRestart() bool {
	r := t.Restart
	return r.Handler == BySupervisor && t.Limits.Handler == BySupervisor && !r.OperatorStopped && !r.Superseded
}

// leaveToSupervisor is only for workers that hold no job: the supervisor signals every process of the target.
func (m *Machine) leaveToSupervisor(t *Target) {
	r := t.Restart
	r.State, r.AskedAt = Stopping, m.now
	m.save(t)
	verb := RestartTarget
	if r.Reason == StandbyDone {
		verb = StopTarget
	}
	m.emit(t, Action{Verb: verb, Workers: slices.Clone(r.Old), Why: Why{Cause: JobsDone}, Wait: t.killAfter()})
}

// awaitSupervisor does not overtake a restart that is pending, which would then stop the replacement as it boots.
// The wait costs nothing, since a supervisor that is so slow would start no replacement either.
func (m *Machine) awaitSupervisor(t *Target) {
	patience := supervisorPatience
	if t.Restart.run.State == workload.RunChanging {
		patience = pendingPatience
	}
	if m.due(t.Restart.AskedAt + patience) {
		m.stop(t, Why{Cause: SupervisorSilent})
	}
}

// stop signals the workers themselves. The idle ones go last, since the
// first exit may have their parent or the supervisor end the whole target.
func (m *Machine) stop(t *Target, why Why) {
	r := t.Restart
	r.State, r.StopSentAt, r.lastToStop, r.killPutOff, r.killSent = Stopping, m.now, nil, false, false
	if busy := r.Busy(); len(busy) > 0 {
		r.lastToStop = without(r.Old, busy)
	}
	m.save(t)
	workers := m.suspendInPlaceOfStop(t, r.toldToStop())
	if t.Limits.StopsOnce {
		workers = slices.DeleteFunc(workers, func(id WorkerID) bool { return t.Worker(id).HadStopSignal })
	}
	for _, id := range workers {
		t.Worker(id).HadStopSignal = true
	}
	if len(workers) > 0 {
		m.emit(t, Action{Verb: StopWorkers, Workers: workers, Why: why, Wait: t.killAfter()})
	}
	m.due(m.now + t.killAfter())
}

func (e ToldToStop) apply(m *Machine) {
	t := m.byKey[e.Key]
	if t == nil {
		return
	}
	if w := t.Worker(e.Worker); w != nil && t.Limits.StopsOnce {
		w.HadStopSignal = true
		m.save(t)
	}
	// During a drain the signal may be the agent's own, and the supervisor tells of an operator's.
	if !t.Draining(e.Worker) {
		m.stopTemporaryStandbys(t)
	}
}

// toldToStop lists the old workers that have had their stop signal.
func (r *Restart) toldToStop() []WorkerID { return without(r.Old, r.lastToStop) }

// killAfter is the time from the stop signal to the kill. A reload may lengthen it, but a drain keeps what it was promised.
func (t *Target) killAfter() time.Duration { return max(t.Restart.KillAfter, t.Limits.KillAfter) }

// KillIsPutOff says that kill_after is over, and that a worker may still hold jobs.
func (r *Restart) KillIsPutOff() bool { return r.killPutOff && !r.killSent }

// lastKill is when a kill that has been put off goes out.
func (t *Target) lastKill() Time {
	r := t.Restart
	last := r.StopSentAt + t.killAfter() + t.Limits.KillLeeway
	if len(r.Busy()) == 0 {
		return min(last, r.idleAt+exitTime)
	}
	return last
}

// killWhenSafe ends workers that have outlived kill_after. A kill loses every job that a worker holds, and its
// timeout may be longer than the agent knows or may have begun late. So one that may hold any gets the leeway.
func (m *Machine) killWhenSafe(t *Target) {
	r := t.Restart
	busy := len(r.Busy()) > 0
	switch {
	case (busy || r.killPutOff) && !m.due(t.lastKill()):
		if !r.killPutOff {
			r.killPutOff = true
			m.emit(t, Action{Verb: KillPutOff, Wait: t.lastKill() - m.now})
		}
	case busy && r.killPutOff:
		m.kill(t, Why{Cause: BackstopReached})
	default:
		m.kill(t, Why{Cause: KillAfterIsOver})
	}
}

func (m *Machine) kill(t *Target, why Why) {
	r := t.Restart
	r.Killed, r.killSent = true, true
	m.save(t)
	m.emit(t, Action{Verb: KillWorkers, Workers: r.toldToStop(), Why: why})
}
