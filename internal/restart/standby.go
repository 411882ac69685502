package restart

import (
	"cmp"
	"slices"
)

// WantsSpare says whether the agent should be bringing the unit's standby up.
func (m *Machine) WantsSpare(u *Unit) bool {
	return u.Slot && u.Restart == nil && u.Spare != "" && !u.SpareFailed && m.absent(u.Spare)
}

// absent says whether a unit has no worker and is not about to get one.
func (m *Machine) absent(id string) bool {
	u := m.byID[id]
	return u == nil || len(u.Workers) == 0 && u.Restart == nil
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
	id = cmp.Or(u.Spare, id) // the one that is on its way, should a reload have named another
	spare := m.byID[id]
	// A standby that an operator runs is used, but is not the agent's to stop.
	if u.Spare == "" && (m.absent(id) || m.spareInUse(id)) {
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
	if spare != nil && spare.Restart != nil && !spare.replacementFailed() {
		return // it is in a restart of its own
	}
	u.Spare = ""
	if !m.spareInUse(id) {
		m.dismiss(u, id)
	}
	// Last, so that an agent that dies between two saves leaves a record that still owns the standby.
	m.changed = append(slices.DeleteFunc(m.changed, func(other *Unit) bool { return other == u }), u)
}

func (m *Machine) dismiss(owner *Unit, id string) {
	spare := m.byID[id]
	if spare != nil && spare.Restart != nil {
		m.end(spare, Failed) // or it would be started again
	}
	if m.absent(id) {
		m.emit(owner, Action{Verb: StopSpare, Why: id})
		return
	}
	m.begin(spare, StandbyDone, &spare.Workers[0])
}
