package restart

import (
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/workload"
)

const (
	// StartTimeout is how long a replacement or a standby has to become ready.
	StartTimeout = 3 * time.Minute
	// maxAttempts is how many starts may fail before that is an error. Starting goes on regardless.
	maxAttempts     = 3
	firstStartDelay = time.Second
	lastStartDelay  = 5 * time.Minute
)

func (e RunChanged) apply(m *Machine) {
	t := m.restarting(e.Key, e.Restart)
	if t == nil {
		return
	}
	r := t.Restart
	r.run = e.Run
	r.OperatorStopped = r.OperatorStopped || e.Run.StopRequested
	if r.State == Quiet && e.Run.Restarting {
		r.Superseded = true
	}
	if r.State == Stopping && r.StopSentAt == 0 && e.Run.State == workload.RunStopping {
		r.StopSentAt = m.now
	}
	if id := e.Run.Instance; id != "" && id != r.LastInstance {
		r.LastInstance = id
		r.Boots++
		if r.Boots == 1 && r.State == Starting {
			r.ReadyBy = min(r.ReadyBy, m.now+StartTimeout)
		}
	}
	// A new instance may still show the exit of the one before it.
	if hasEnded := e.Run.State == workload.RunDown || e.Run.Crashed; hasEnded &&
		e.Run.Exit != (workload.Exit{}) && e.Run.Instance != r.Instance {
		r.LastExit = e.Run.Exit
	}
	if r.OperatorStopped || r.Superseded {
		m.stopTemporaryStandbys(t)
	}
	m.save(t)
}

// noteMissedDeploy goes by the replacement, since a deploy can be over before the supervisor has told the agent of it.
func (m *Machine) noteMissedDeploy(t *Target, e Ready) {
	r := t.Restart
	if t.State() != Starting || !e.OnRequest || e.Worker.Instance == r.Instance {
		return
	}
	if byAgent := r.AskedAt != 0 || r.StopSentAt != 0 || r.Starts > 0; !byAgent {
		r.Superseded = true
		m.stopTemporaryStandbys(t)
	}
}

// drained follows the exit of the last old worker.
func (m *Machine) drained(t *Target) {
	r := t.Restart
	r.State, r.GoneAt, r.ReadyBy = Starting, m.now, m.now+t.timeToStart()
	m.save(t)
	m.emit(t, Action{Verb: Drained})
	if r.Reason == StandbyDone {
		// Its supervisor would bring it back after a direct stop signal.
		m.emit(t, Action{Verb: StopTarget})
		m.end(t, Stopped)
		return
	}
	m.awaitReplacement(t)
}

// timeToStart includes the supervisor's own delay, until that has started something.
func (t *Target) timeToStart() time.Duration {
	if t.Restart.Boots == 0 {
		return t.Limits.StartDelay + StartTimeout
	}
	return StartTimeout
}

// expects is the number of ready workers that ends the restart.
func (r *Restart) expects() int { return max(r.Expected, r.Inherited) }

// succeededBy says whether a worker can stand for the drained ones: it is new, or they were left from an earlier instance.
func (r *Restart) succeededBy(w Worker) bool {
	return !slices.Contains(r.Bystanders, w.ID) || r.Handler == BySupervisor && w.Instance == r.run.Instance
}

// replacementFailed says whether the target's old workers are gone and their replacement is overdue.
func (t *Target) replacementFailed() bool { return t.State() == Starting && t.Restart.Failed }

func (m *Machine) awaitReplacement(t *Target) {
	r := t.Restart
	late := r.Failed || m.due(r.ReadyBy)
	// A deploy may have left the target with fewer workers than it had.
	replaced := len(t.Workers) >= r.expects() || late && slices.ContainsFunc(t.Workers, r.succeededBy)
	if r.run.BacksOff && r.Boots == 0 && !r.delayReported && !replaced {
		r.delayReported = true
		m.emit(t, Action{Verb: StartDelayed, Wait: t.Limits.StartDelay})
	}
	switch {
	case r.Successor != "" && (r.HandedOver || r.OperatorStopped):
		m.end(t, Restarted)
		return
	case r.OperatorStopped:
		m.end(t, Stopped)
		return
	case replaced && r.Superseded:
		m.end(t, Superseded)
		return
	case replaced:
		m.end(t, Restarted)
		return
	}

	down := r.run.State == workload.RunDown && t.Limits.CanStart
	retry := down && m.due(r.NextStart)
	if !r.Failed && (late || r.Boots > maxAttempts || retry && r.Starts >= maxAttempts) {
		r.Failed = true
		m.save(t)
		m.emit(t, Action{Verb: Overdue})
	}
	switch {
	case retry:
		m.startAgain(t, Action{Verb: StartTarget})
	case r.run.State == workload.RunUp && r.run.Instance == r.Instance && len(t.Workers) == 0 &&
		t.Limits.CanStart && t.supervisorMayRestart():
		if m.due(max(r.GoneAt+supervisorPatience, r.NextStart)) {
			m.startAgain(t, Action{Verb: RestartTarget, Why: Why{Cause: UpWithoutWorkers}})
		}
	}
}

func (m *Machine) startAgain(t *Target, action Action) {
	r := t.Restart
	r.NextStart = m.now + min(firstStartDelay<<min(r.Starts+1, 16), lastStartDelay)
	r.Starts++
	m.save(t)
	m.emit(t, action)
	m.due(r.NextStart)
}

// cutShort begins a restart while the replacement of another is awaited. The new one takes over the slot
// and the wait for the missing workers, and the old one ends only once a replacement is ready.
func (m *Machine) cutShort(t *Target, reason Reason, worker *Worker) {
	old, expected := t.Restart, t.Restart.expects()
	var waiting []*Restart
	if slices.ContainsFunc(t.Workers, old.succeededBy) {
		m.conclude(t, Action{Outcome: Restarted})
	} else {
		waiting, old.Earlier = slices.Concat(old.Earlier, []*Restart{old}), nil
	}
	m.begin(t, reason, worker)
	t.Restart.Inherited, t.Restart.Earlier = expected, waiting
}

// concludeEarlier ends the oldest of the restarts that were cut short.
func (m *Machine) concludeEarlier(t *Target, ending Action) {
	r := t.Restart
	ending.Restart, r.Earlier = r.Earlier[0], r.Earlier[1:]
	m.emitEnd(t, ending)
}

func (m *Machine) end(t *Target, outcome Outcome) {
	m.conclude(t, Action{Outcome: outcome})
	m.releaseSlot(t)
	m.askSize(t)
}

func (m *Machine) conclude(t *Target, ending Action) {
	for len(t.Restart.Earlier) > 0 {
		m.concludeEarlier(t, ending)
	}
	m.emitEnd(t, ending)
	t.Restart = nil
}

func (m *Machine) emitEnd(t *Target, ending Action) {
	ending.Verb = Ended
	m.emit(t, ending)
	if ending.Outcome == Restarted {
		t.Restarts++
	}
	m.save(t)
}
