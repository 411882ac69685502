package restart

import "slices"

// WantsSpare says whether the agent should be bringing the unit's standby up.
func (m *Machine) WantsSpare(u *Unit) bool {
	return u.Slot && u.Spare != "" && !u.SpareFailed && m.byID[u.Spare] == nil
}

// spareSettled says whether the unit's standby is ready, or the restart is to go on without one.
func (m *Machine) spareSettled(u *Unit) bool {
	id := u.Limits.Standby
	if id == "" || id == u.ID || u.SpareFailed {
		return true
	}
	if u.SpareDeadline == 0 {
		u.SpareDeadline = m.now + StartTimeout
		m.save(u)
	}
	spare := m.byID[id]
	// A standby that an operator runs is used, but is not the agent's to stop.
	if u.Spare == "" && (spare == nil || m.spareInUse(id)) {
		u.Spare = id
		m.save(u)
	}
	if spare != nil && spare.Restart == nil && slices.ContainsFunc(spare.Workers, func(w Worker) bool { return !w.Foreign }) {
		return true
	}
	if m.due(u.SpareDeadline) {
		SpareFailed{Unit: u.ID, Why: "it was not ready in time"}.apply(m)
	}
	return u.SpareFailed
}

func (e SpareFailed) apply(m *Machine) {
	if u := m.byID[e.Unit]; u != nil && u.Slot && !u.SpareFailed {
		u.SpareFailed = true
		m.save(u)
		m.emit(u, Action{Verb: SpareSkipped, Why: e.Why})
	}
}

func (m *Machine) spareInUse(id string) bool {
	return slices.ContainsFunc(m.units, func(u *Unit) bool { return u.Spare == id })
}

// releaseSpare drains and stops a standby once the last unit that it stood in for is done.
func (m *Machine) releaseSpare(u *Unit) {
	id := u.Spare
	if id == "" || u.Slot || u.Restart != nil {
		return
	}
	spare := m.byID[id]
	if spare != nil && spare.Restart != nil && !spare.Restart.Failed {
		return // it is in a restart of its own
	}
	u.Spare = ""
	m.save(u)
	switch {
	case m.spareInUse(id):
	case spare == nil || len(spare.Workers) == 0:
		m.emit(u, Action{Verb: StopSpare, Why: id})
	default:
		m.begin(spare, StandbyDone, &spare.Workers[0])
	}
}
