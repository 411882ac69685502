package restart

// This file has the standby that is the target's own replacement, which its supervisor starts early.

// Surge is one that has been asked for.
type Surge struct {
	// Replacement is empty until that takes work.
	Replacement string `json:"replacement,omitempty"`
}

// SurgeStep is what the agent should be doing about a target's surge.
type SurgeStep int

// The steps.
const (
	NoSurgeStep   SurgeStep = iota
	AwaitSurge              // answered by SurgeReady or StandbyFailed
	ExpireSurged            // so that it ends even if no agent is left
	RemoveSurged            // answered by SurgeEnded
	TakeSurgeBack           // answered by SurgeEnded
)

// SurgeReady says that the replacement takes work.
type SurgeReady struct{ Key, Replacement string }

// SurgeEnded says that the target has been removed, or is as it was before the surge.
type SurgeEnded struct {
	Key     string
	Removed bool
}

// SurgeStep follows from the state alone, so an agent goes on where the one before it has stopped.
func (t *Target) SurgeStep() SurgeStep {
	switch r := t.Restart; {
	case t.Surge == nil:
		return NoSurgeStep
	case t.StandbyFailed, r == nil && !t.Slot:
		return TakeSurgeBack
	case t.Surge.Replacement == "":
		return AwaitSurge
	case r == nil:
		return NoSurgeStep
	case r.State == Quiet, len(r.Busy()) > 0:
		// The removal signals the first process, and a wrapper that dies of that takes the worker with it.
		return ExpireSurged
	}
	// As soon as no job is left, or the supervisor would start another worker in it.
	return RemoveSurged
}

// hasOwnStandby says that "standby: auto" applies, in either form.
func (l *Limits) hasOwnStandby() bool { return l.copies() || l.Surges }

func (m *Machine) askForSurge(t *Target) {
	if t.Surge == nil && !t.StandbyFailed {
		t.Surge, t.StandbyDeadline = &Surge{}, 0
		m.save(t)
	}
}

// surgeSettled says whether the replacement is ready, or has been given up on.
func (m *Machine) surgeSettled(t *Target) bool {
	if t.SurgeStep() != AwaitSurge {
		return true
	}
	if t.StandbyDeadline == 0 {
		t.StandbyDeadline = m.now + StartTimeout
	}
	if m.due(t.StandbyDeadline) {
		m.skipStandby(t, Why{Cause: StandbyIsLate})
	}
	return t.StandbyFailed
}

func (e SurgeReady) apply(m *Machine) {
	if t := m.byKey[e.Key]; t != nil && t.SurgeStep() == AwaitSurge {
		t.Surge = &Surge{Replacement: e.Replacement}
		m.save(t)
		m.emit(t, Action{Verb: SurgeIsReady, Standby: e.Replacement})
	}
}

func (e SurgeEnded) apply(m *Machine) {
	t := m.byKey[e.Key]
	if t == nil || t.Surge == nil {
		return
	}
	if t.Surge = nil; e.Removed && t.Restart != nil {
		t.Restart.Removed = true
	}
	m.save(t)
}
