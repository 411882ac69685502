package restart

import (
	"cmp"
	"slices"
	"time"
)

// remeasureAfter is how long an unanswered Measure stands.
const remeasureAfter = time.Second

// Machine holds the state of all units. Its zero value is ready for use.
type Machine struct {
	units       []*Unit // in a fixed order, so that a run can be repeated
	byID        map[string]*Unit
	pausedUntil Time
	closing     bool

	// These last for one step.
	now     Time
	next    Time
	fresh   *Unit // measured in this very step
	changed []*Unit
	yielded []*Unit // gave their slot back
	actions []Action
}

// Step applies an event that happened at now, and returns what is to be done.
func (m *Machine) Step(now Time, event Event) []Action {
	m.now, m.next, m.fresh, m.changed, m.yielded, m.actions = now, 0, nil, m.changed[:0], nil, nil
	event.apply(m)

	var queue []*Unit
	for _, u := range m.units {
		if u.Restart != nil {
			m.advanceRestart(u)
		}
		if (u.Restart == nil || u.Restart.State == Starting) && m.watch(u) {
			queue = append(queue, u)
		}
	}
	m.serve(queue)
	for _, u := range m.units {
		m.releaseSpare(u)
	}
	m.units = slices.DeleteFunc(m.units, m.forget)

	saves := make([]Action, 0, len(m.changed)+len(m.actions))
	for _, u := range m.changed {
		if m.byID[u.ID] == u {
			saves = append(saves, Action{Verb: Save, Unit: u.ID})
		}
	}
	return append(saves, m.actions...)
}

// Next is when a Tick is due, or 0 if only an event can change anything.
func (m *Machine) Next() Time { return m.next }

// Unit returns the unit with this ID, or nil.
func (m *Machine) Unit(id string) *Unit { return m.byID[id] }

// Units returns every unit. The slice is valid until the next step.
func (m *Machine) Units() []*Unit { return m.units }

// PausedUntil is the end of the pause of all units.
func (m *Machine) PausedUntil() Time { return m.pausedUntil }

// NeedsAgent says whether a worker would be left quiet or down, or a standby running, if the agent
// exited now and none came after it. A replacement that is slow to boot does not hold it up.
func (m *Machine) NeedsAgent(now Time) bool {
	return slices.ContainsFunc(m.units, func(u *Unit) bool { return u.NeedsAgent(now) })
}

// NeedsAgent is Machine.NeedsAgent for one unit.
func (u *Unit) NeedsAgent(now Time) bool {
	r := u.Restart
	if r == nil {
		return u.Spare != ""
	}
	return r.State != Starting || !r.Failed && now < r.GoneAt+ClosingWait
}

// due says whether an instant has come, and otherwise asks for a Tick then.
func (m *Machine) due(at Time) bool {
	if m.now >= at {
		return true
	}
	if m.next == 0 || at < m.next {
		m.next = at
	}
	return false
}

func (m *Machine) emit(u *Unit, a Action) {
	a.Unit = u.ID
	if a.Restart == nil {
		a.Restart = u.Restart
	}
	m.actions = append(m.actions, a)
}

func (m *Machine) save(u *Unit) {
	if !slices.Contains(m.changed, u) {
		m.changed = append(m.changed, u)
	}
}

// measured says whether the unit's size is of this very step, and otherwise asks for one.
func (m *Machine) measured(u *Unit) bool {
	if m.fresh == u {
		return true
	}
	if u.measureAsked == 0 || m.due(u.measureAsked+remeasureAfter) {
		m.askSize(u)
		m.due(m.now + remeasureAfter)
	}
	return false
}

func (m *Machine) askSize(u *Unit) {
	if len(u.Workers) > 0 {
		u.measureAsked = m.now
		m.emit(u, Action{Verb: Measure})
	}
}

func (m *Machine) add(u *Unit) {
	if m.byID == nil {
		m.byID = map[string]*Unit{}
	}
	m.units = append(m.units, u)
	m.byID[u.ID] = u
}

// forget drops a unit of which nothing is left to remember.
func (m *Machine) forget(u *Unit) bool {
	if len(u.Workers) > 0 || u.Restart != nil || u.Spare != "" || !m.due(u.PausedUntil) {
		return false
	}
	delete(m.byID, u.ID)
	m.emit(u, Action{Verb: Forget})
	return true
}

func (Tick) apply(*Machine) {}

func (e Ready) apply(m *Machine) {
	u := m.byID[e.Unit]
	if u == nil {
		u = &Unit{ID: e.Unit}
		m.replaceVanished(u, e)
		m.add(u)
	}
	u.Limits, u.Program = e.Limits, e.Program
	if known := u.Worker(e.Worker.ID); known != nil {
		known.Born = cmp.Or(known.Born, e.Worker.Born)
	} else {
		u.Workers = append(u.Workers, e.Worker)
		u.reported = nil
		m.judgeBoot(u, e.Worker)
		m.joinDrain(u, e.Worker)
	}
	m.save(u)
	m.askSize(u)
}

func (e Configured) apply(m *Machine) {
	if u := m.byID[e.Unit]; u != nil {
		u.Limits = e.Limits
		if !u.Limits.Legacy || u.Limits.Soft == 0 {
			u.Condemned = WorkerID{}
		}
		m.save(u)
		m.askSize(u)
	}
}

func (e Exited) apply(m *Machine) {
	u := m.byID[e.Unit]
	if u == nil {
		return
	}
	if w := u.Worker(e.Worker); w != nil && u.Restart != nil {
		u.Restart.lose(w)
	}
	u.Workers = slices.DeleteFunc(u.Workers, func(w Worker) bool { return w.ID == e.Worker })
	if len(u.Workers) == 0 || u.Condemned == e.Worker {
		u.Size, u.OverSince, u.Condemned = 0, 0, WorkerID{}
	}
	m.save(u)
	m.askSize(u)
}

func (e Quieted) apply(m *Machine) {
	u := m.byID[e.Unit]
	if u == nil || u.Draining(e.Worker) {
		return
	}
	if w := u.Worker(e.Worker); w != nil && !w.Foreign {
		w.Foreign = true
		if u.Condemned == w.ID {
			u.OverSince, u.Condemned = 0, WorkerID{}
		}
		m.save(u)
		m.emit(u, Action{Verb: ForeignQuiet, Workers: []WorkerID{w.ID}})
		m.askSize(u)
	}
}

func (e Paused) apply(m *Machine) {
	if e.Unit == "" {
		m.pausedUntil = e.Until
	} else if u := m.byID[e.Unit]; u != nil {
		u.PausedUntil = e.Until
		m.save(u)
	}
}

func (e Resumed) apply(m *Machine) {
	if e.Unit == "" {
		m.pausedUntil = 0
	}
	for _, u := range m.units {
		if e.Unit != "" && e.Unit != u.ID {
			continue
		}
		if u.PausedUntil != 0 {
			u.PausedUntil = 0
			m.save(u)
		}
		if u.replacementFailed() {
			m.end(u, Failed)
		}
	}
}

func (Closing) apply(m *Machine) {
	m.closing = true
	for _, u := range m.units {
		if r := u.Restart; r != nil && r.State == Quiet {
			r.QuietEnds, r.ProtectUntil = min(r.QuietEnds, m.now+ClosingWait), min(r.ProtectUntil, m.now+ClosingWait)
			m.save(u)
		}
	}
}
