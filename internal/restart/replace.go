package restart

import (
	"slices"
	"time"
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
	u := m.byID[e.Unit]
	if u == nil || u.Restart == nil {
		return
	}
	r := u.Restart
	r.run = e.Run
	r.OperatorStopped = r.OperatorStopped || e.Run.StopRequested
	if r.State == Quiet && e.Run.Restarting {
		r.Superseded = true
	}
	if r.State == Stopping && r.TermAt == 0 && e.Run.State == RunStopping {
		r.TermAt = m.now
	}
	if id := e.Run.Invocation; id != "" && id != r.LastInvocation {
		r.LastInvocation = id
		r.Boots++
	}
	m.save(u)
}

// drained follows the exit of the last old worker.
func (m *Machine) drained(u *Unit) {
	r := u.Restart
	r.State, r.GoneAt, r.ReadyBy = Starting, m.now, m.now+StartTimeout
	m.save(u)
	m.emit(u, Action{Verb: Drained})
	if r.Reason == StandbyDone {
		// Its Restart= would bring it back after a direct TERM.
		m.emit(u, Action{Verb: StopUnit})
		m.end(u, Stopped)
		return
	}
	m.awaitReplacement(u)
}

// expects is the number of ready workers that ends the restart.
func (r *Restart) expects() int { return max(r.Expected, r.Inherited) }

// succeededBy says whether a worker can stand for the drained ones: it is new, or they were left from an earlier invocation.
func (r *Restart) succeededBy(w Worker) bool {
	return !slices.Contains(r.Bystanders, w.ID) || r.Handler == BySystemd && w.Invocation == r.run.Invocation
}

// replacementFailed says whether the unit's old workers are gone and their replacement is overdue.
func (u *Unit) replacementFailed() bool { return u.State() == Starting && u.Restart.Failed }

func (m *Machine) awaitReplacement(u *Unit) {
	r := u.Restart
	late := r.Failed || m.due(r.ReadyBy)
	// A deploy may have left the unit with fewer workers than it had.
	replaced := len(u.Workers) >= r.expects() || late && slices.ContainsFunc(u.Workers, r.succeededBy)
	switch {
	case r.OperatorStopped:
		m.end(u, Stopped)
		return
	case replaced && r.Superseded:
		m.end(u, Superseded)
		return
	case replaced:
		m.end(u, Restarted)
		return
	}

	down := r.run.State == RunDown && u.Limits.Service
	retry := down && m.due(r.NextStart)
	if !r.Failed && (late || r.Boots > maxAttempts || retry && r.Starts >= maxAttempts) {
		r.Failed = true
		m.save(u)
		m.emit(u, Action{Verb: Overdue})
	}
	switch {
	case retry:
		m.startAgain(u, Action{Verb: StartUnit})
	case r.run.State == RunUp && r.run.Invocation == r.Invocation && len(u.Workers) == 0 && u.systemdMayRestart():
		if m.due(max(r.GoneAt+systemdPatience, r.NextStart)) {
			m.startAgain(u, Action{Verb: RestartUnit, Why: "the unit is still active without its workers"})
		}
	}
}

func (m *Machine) startAgain(u *Unit, action Action) {
	r := u.Restart
	r.NextStart = m.now + min(firstStartDelay<<min(r.Starts+1, 16), lastStartDelay)
	r.Starts++
	m.save(u)
	m.emit(u, action)
	m.due(r.NextStart)
}

// replaceVanished takes a new unit as the replacement of a scope that ran the same program:
// a container or a login session may come back under another name.
func (m *Machine) replaceVanished(successor *Unit, e Ready) {
	i := slices.IndexFunc(m.units, func(u *Unit) bool {
		return !u.Limits.Service && u.State() == Starting && u.Limits.Rule == e.Limits.Rule &&
			u.Program != "" && u.Program == e.Program && !e.Worker.predates(u.Restart)
	})
	if i < 0 {
		return
	}
	old := m.units[i]
	m.conclude(old, Action{Outcome: Restarted, Successor: successor.ID})
	m.releaseSlot(old)
	successor.Restarts, successor.Backoff, successor.BackoffUntil = old.Restarts, old.Backoff, old.BackoffUntil
}

// cutShort begins a restart while the replacement of another is awaited. The new one takes over the slot
// and the wait for the missing workers, and the old one ends only once a replacement is ready.
func (m *Machine) cutShort(u *Unit, reason Reason, worker *Worker) {
	old, expected := u.Restart, u.Restart.expects()
	var waiting []*Restart
	if slices.ContainsFunc(u.Workers, old.succeededBy) {
		m.conclude(u, Action{Outcome: Restarted})
	} else {
		waiting, old.Earlier = append(old.Earlier, old), nil
	}
	m.begin(u, reason, worker)
	u.Restart.Inherited, u.Restart.Earlier = expected, waiting
}

// concludeEarlier ends the oldest of the restarts that were cut short.
func (m *Machine) concludeEarlier(u *Unit, ending Action) {
	r := u.Restart
	ending.Restart, r.Earlier = r.Earlier[0], r.Earlier[1:]
	m.emitEnd(u, ending)
}

func (m *Machine) end(u *Unit, outcome Outcome) {
	m.conclude(u, Action{Outcome: outcome})
	m.releaseSlot(u)
	m.askSize(u)
}

func (m *Machine) conclude(u *Unit, ending Action) {
	for len(u.Restart.Earlier) > 0 {
		m.concludeEarlier(u, ending)
	}
	m.emitEnd(u, ending)
	u.Restart = nil
}

func (m *Machine) emitEnd(u *Unit, ending Action) {
	ending.Verb = Ended
	m.emit(u, ending)
	if ending.Outcome == Restarted {
		u.Restarts++
	}
	m.save(u)
}
