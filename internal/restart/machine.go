package restart

import (
	"cmp"
	"slices"
	"time"
)

// remeasureAfter is how long an unanswered Measure stands.
const remeasureAfter = time.Second

// Machine holds the state of all targets. Its zero value is ready for use.
type Machine struct {
	targets     []*Target // in a fixed order, so that a run can be repeated
	byKey       map[string]*Target
	pausedUntil Time
	closing     bool
	lastID      ID

	// These last for one step.
	now     Time
	next    Time
	fresh   *Target // measured in this very step
	changed []*Target
	yielded []*Target // gave their slot back
	actions []Action
}

// Step applies an event that happened at now, and returns what is to be done.
func (m *Machine) Step(now Time, event Event) []Action {
	m.now, m.next, m.fresh, m.changed, m.yielded, m.actions = now, 0, nil, m.changed[:0], nil, nil
	event.apply(m)

	var queue []*Target
	for _, t := range m.targets {
		if t.Restart != nil {
			m.advanceRestart(t)
		}
		m.timeTurn(t)
		if (t.Restart == nil || t.Restart.State == Starting) && m.watch(t) {
			queue = append(queue, t)
		}
	}
	m.serve(queue)
	for _, t := range m.targets {
		m.releaseStandby(t)
	}
	for _, t := range m.targets {
		m.drainIfOrphaned(t)
		m.tendHeadroom(t)
		m.timeTurn(t)
	}
	m.targets = slices.DeleteFunc(m.targets, m.forget)

	saves := make([]Action, 0, len(m.changed)+len(m.actions))
	for _, t := range m.changed {
		if m.byKey[t.Key] == t {
			saves = append(saves, Action{Verb: Save, Key: t.Key})
		}
	}
	return append(saves, m.actions...)
}

// Next is when a Tick is due, or 0 if only an event can change anything.
func (m *Machine) Next() Time { return m.next }

// Target returns the target with this key, or nil.
func (m *Machine) Target(key string) *Target { return m.byKey[key] }

// Targets returns every target. The slice is valid until the next step.
func (m *Machine) Targets() []*Target { return m.targets }

// PausedUntil is the end of the pause of all targets.
func (m *Machine) PausedUntil() Time { return m.pausedUntil }

// NeedsAgent says whether a worker would be left quiet or down, a standby running or a ceiling raised, if the agent
// exited now and none came after it. A replacement that is slow to boot does not hold it up.
func (m *Machine) NeedsAgent(now Time) bool {
	return slices.ContainsFunc(m.targets, func(t *Target) bool { return t.NeedsAgent(now) })
}

// NeedsAgent is Machine.NeedsAgent for one target.
func (t *Target) NeedsAgent(now Time) bool {
	r := t.Restart
	if t.Standby.Role.IsOwn() || t.Headroom != nil && t.headroomWork.restores <= patientRestores {
		return true
	}
	if r == nil {
		return t.Standby.Role != ""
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

// restarting returns the target if this is its restart under way, and otherwise nil.
func (m *Machine) restarting(key string, id ID) *Target {
	if t := m.byKey[key]; t != nil && t.Restart != nil && t.Restart.ID == id {
		return t
	}
	return nil
}

func (m *Machine) newID() ID {
	m.lastID++
	return m.lastID
}

func (m *Machine) emit(t *Target, a Action) {
	a.Key = t.Key
	if a.Verb != Measure {
		a.Restart = cmp.Or(a.Restart, t.Restart).Copy()
	}
	m.actions = append(m.actions, a)
}

func (m *Machine) save(t *Target) {
	if !slices.Contains(m.changed, t) {
		m.changed = append(m.changed, t)
	}
}

// measured says whether the target's size is of this very step, and otherwise asks for one.
func (m *Machine) measured(t *Target) bool {
	if m.fresh == t {
		return true
	}
	if t.measureAsked == 0 || m.due(t.measureAsked+remeasureAfter) {
		m.askSize(t)
		m.due(m.now + remeasureAfter)
	}
	return false
}

func (m *Machine) askSize(t *Target) {
	if len(t.Workers) > 0 {
		t.measureAsked = m.now
		m.emit(t, Action{Verb: Measure})
	}
}

func (m *Machine) add(t *Target) {
	if m.byKey == nil {
		m.byKey = map[string]*Target{}
	}
	m.targets = append(m.targets, t)
	m.byKey[t.Key] = t
}

// forget drops a target of which nothing is left to remember.
func (m *Machine) forget(t *Target) bool {
	if len(t.Workers) > 0 || t.Restart != nil || t.Standby.Role != "" || t.Headroom != nil || !m.nothingToPassOn(t) {
		return false
	}
	delete(m.byKey, t.Key)
	m.emit(t, Action{Verb: Forget})
	return true
}

func (Tick) apply(*Machine) {}

func (e Ready) apply(m *Machine) {
	t := m.byKey[e.Key]
	if t == nil {
		t = &Target{Key: e.Key, CountedSince: m.now}
		m.replaceVanished(t, e)
		m.inherit(t, e.Limits.Lineage)
		m.add(t)
	}
	t.Limits, t.Program = e.Limits, e.Program
	if known := t.Worker(e.Worker.ID); known != nil {
		known.unseen = false
	} else {
		t.Workers = append(t.Workers, e.Worker)
		t.reported = nil
		m.checkBootSize(t, e.Worker)
		m.joinDrain(t, e.Worker)
		m.noteMissedDeploy(t, e)
	}
	m.save(t)
	m.askSize(t)
}

func (e Configured) apply(m *Machine) {
	if t := m.byKey[e.Key]; t != nil {
		t.Limits = e.Limits
		if !t.Limits.Legacy || t.Limits.Soft == 0 {
			t.Committed = WorkerID{}
		}
		m.save(t)
		m.askSize(t)
	}
}

func (e Exited) apply(m *Machine) {
	t := m.byKey[e.Key]
	if t == nil {
		return
	}
	if w := t.Worker(e.Worker); w != nil && t.Restart != nil {
		t.Restart.lose(w)
	}
	t.Workers = slices.DeleteFunc(t.Workers, func(w Worker) bool { return w.ID == e.Worker })
	if len(t.Workers) == 0 || t.Committed == e.Worker {
		t.Size, t.OverSince, t.Committed = 0, 0, WorkerID{}
	}
	m.save(t)
	m.askSize(t)
}

func (e Quieted) apply(m *Machine) {
	t := m.byKey[e.Key]
	if t == nil {
		return
	}
	if t.Draining(e.Worker) {
		if e.ByOthers && t.hasTemporaryStandby() {
			t.Restart.QuietedByOthers = true
			m.save(t)
		}
		return
	}
	if w := t.Worker(e.Worker); w != nil && !w.QuietedExternally {
		w.QuietedExternally, w.CrashesOnSignals = true, false
		if t.Committed == w.ID {
			t.OverSince, t.Committed = 0, WorkerID{}
		}
		m.save(t)
		m.emit(t, Action{Verb: FoundQuiet, Workers: []WorkerID{w.ID}})
		m.askSize(t)
	}
}

func (e Paused) apply(m *Machine) {
	if e.Key == "" {
		m.pausedUntil = e.Until
	} else if t := m.byKey[e.Key]; t != nil {
		t.PausedUntil = e.Until
		m.save(t)
	}
}

func (e Resumed) apply(m *Machine) {
	if e.Key == "" {
		m.pausedUntil = 0
	}
	for _, t := range m.targets {
		if e.Key != "" && e.Key != t.Key {
			continue
		}
		if t.PausedUntil != 0 {
			t.PausedUntil = 0
			m.save(t)
		}
		if t.replacementFailed() {
			m.end(t, Failed)
		}
	}
}

func (Closing) apply(m *Machine) {
	m.closing = true
	for _, t := range m.targets {
		if r := t.Restart; r != nil && r.State == Quiet {
			last := m.now + ClosingWait
			shortens := r.QuietEnds > last || r.Hold == HoldForJob && r.ProtectUntil > last ||
				r.Hold == HoldForCutJob && r.SparedUntil > last
			r.QuietEnds, r.ProtectUntil, r.SparedUntil = min(r.QuietEnds, last), min(r.ProtectUntil, last), min(r.SparedUntil, last)
			r.Shortened = r.Shortened || shortens
			m.save(t)
			if shortens {
				m.emit(t, Action{Verb: DrainShortened, Wait: ClosingWait})
			}
		}
	}
}
