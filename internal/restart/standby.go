package restart

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// recheckSpare spaces the looks at a standby that is up and has no ready worker. It may be on its way down.
const recheckSpare = 2 * time.Second

// WantsSpare says whether the agent should be bringing the unit's standby up.
func (m *Machine) WantsSpare(u *Unit) bool {
	return u.Slot && u.Restart == nil && u.Spare != "" && !u.SpareFailed && m.spare(u.Spare) == nil
}

// within says whether the unit is the service with this ID, or is supervised inside it.
func (u *Unit) within(id string) bool { return u.ID == id || strings.HasPrefix(u.ID, id+"/") }

// spare returns the unit of a standby, or nil if that has no worker and is not about to get one.
func (m *Machine) spare(id string) *Unit {
	if i := slices.IndexFunc(m.units, func(u *Unit) bool { return u.within(id) && (len(u.Workers) > 0 || u.Restart != nil) }); i >= 0 {
		return m.units[i]
	}
	return nil
}

// spareSettled says whether the unit's standby is ready, or the restart is to go on without one.
func (m *Machine) spareSettled(u *Unit) bool {
	id := u.Limits.Standby
	if id == "" || u.within(id) || u.SpareFailed {
		return true
	}
	if u.SpareDeadline == 0 {
		u.SpareDeadline = m.now + StartTimeout
		m.save(u)
	}
	id = cmp.Or(u.Spare, id) // the one that is on its way, should a reload have named another
	spare := m.spare(id)
	switch {
	case u.Spare != "":
	case m.spareInUse(id):
		u.Spare = id
		m.save(u)
	case spare == nil && !u.spareCheck.open && m.due(u.spareCheck.again):
		u.spareCheck.open = true
		m.emit(u, Action{Verb: CheckSpare, Why: id})
	}
	if spare != nil && spare.Restart == nil && slices.ContainsFunc(spare.Workers, func(w Worker) bool { return !w.Foreign }) {
		return true
	}
	if m.due(u.SpareDeadline) {
		why := "it was not ready in time"
		if u.Spare == "" {
			why = "it was running already, and has no ready worker"
		}
		SpareFailed{Unit: u.ID, Why: why}.apply(m)
	}
	return u.SpareFailed
}

// Only a standby that is down becomes the agent's, to start and to stop. One that runs is used and left running.
func (e SpareChecked) apply(m *Machine) {
	u := m.byID[e.Unit]
	if u == nil || !u.spareCheck.open {
		return
	}
	u.spareCheck = question{again: m.now + recheckSpare}
	if e.Down && u.Restart == nil && u.Spare == "" && !u.SpareFailed && e.Spare == u.Limits.Standby && m.spare(e.Spare) == nil {
		u.Spare = e.Spare
		m.save(u)
	}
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
	spare := m.spare(id)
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
	spare := m.spare(id)
	if spare != nil && spare.Restart != nil {
		m.end(spare, Failed) // or it would be started again
	}
	if spare == nil || len(spare.Workers) == 0 {
		m.emit(owner, Action{Verb: StopSpare, Why: id})
		return
	}
	m.begin(spare, StandbyDone, &spare.Workers[0])
}
