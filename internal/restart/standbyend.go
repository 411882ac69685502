package restart

import (
	"slices"

	"github.com/memkiller/memkiller/internal/workload"
)

func (t *Target) hasTemporaryStandby() bool { return t.Standby.Role == workload.TemporaryStandby }

func (m *Machine) standbyInUse(key string) bool {
	return slices.ContainsFunc(m.targets, func(t *Target) bool { return t.Standby.LocalKey() == key })
}

// standbyMustGo says whether a temporary one is drained before the target's restart has ended. After a deploy it runs old code.
func (m *Machine) standbyMustGo(t *Target) bool {
	r := t.Restart
	switch {
	case !t.hasTemporaryStandby():
		return false
	case r == nil, t.Standby.Failed:
		return t.Standby.Failed
	case r.OperatorStopped, r.Superseded, r.QuietedByOthers:
		return true
	}
	return m.closing && r.State == Starting && (r.Failed || m.due(r.GoneAt+ClosingWait))
}

// releaseStandby drains and stops a standby once the last target that it stood in for is done.
func (m *Machine) releaseStandby(t *Target) {
	key := t.Standby.LocalKey()
	if key == "" || (t.Slot || t.Restart != nil) && !m.standbyMustGo(t) {
		return
	}
	standby := m.standby(key)
	inOwnRestart := standby != nil && standby.Restart != nil && !standby.replacementFailed()
	if inOwnRestart && (!m.closing || standby.NeedsAgent(m.now) || !t.hasTemporaryStandby()) {
		return
	}
	t.Standby.Role, t.Standby.Key = "", ""
	if !m.standbyInUse(key) {
		m.stopOwnStandby(t, key)
	}
	// Last, so that an agent that dies between two saves leaves a record that still owns the standby.
	m.changed = append(slices.DeleteFunc(m.changed, func(other *Target) bool { return other == t }), t)
}

func (m *Machine) stopOwnStandby(owner *Target, key string) {
	standby := m.standby(key)
	if standby != nil && standby.Restart != nil {
		m.end(standby, Failed) // or it would be started again
	}
	if standby == nil || len(standby.Workers) == 0 {
		m.emit(owner, Action{Verb: StopStandby, Standby: key})
		return
	}
	m.begin(standby, StandbyDone, &standby.Workers[0])
}

// drainIfOrphaned ends a temporary standby that no target needs, as after the loss of a record.
func (m *Machine) drainIfOrphaned(t *Target) {
	if !t.Limits.IsTemporary || m.standbyInUse(t.Key) {
		return
	}
	if t.replacementFailed() || t.Restart == nil && len(t.Workers) > 0 {
		m.stopOwnStandby(t, t.Key)
	}
}

func (e SuccessorSettled) apply(m *Machine) {
	t := m.byKey[e.Key]
	if t == nil || t.Standby.Role != workload.Successor {
		return
	}
	t.Standby = Standby{Failed: t.Standby.Failed}
	if e.HandedOver && t.Restart != nil {
		t.Restart.HandedOver = true
	}
	m.save(t)
}

// stopTemporaryStandbys follows an operator's stop or a deploy, which is meant for all that runs the target's code.
func (m *Machine) stopTemporaryStandbys(original *Target) {
	for _, key := range original.Limits.Standby.Keys {
		t := m.standby(key)
		if t == nil || !t.Limits.IsTemporary || t.OriginalStopped {
			continue
		}
		t.OriginalStopped = true
		m.save(t)
		if r := t.Restart; t.State() == Quiet {
			r.QuietEnds, r.SparedUntil = min(r.QuietEnds, max(r.Began+t.shutdownWait(r.Reason), m.now)), 0
			m.emit(t, Action{Verb: DrainShortened, Why: Why{Cause: OriginalIsStopped}, Wait: r.QuietEnds - m.now})
		}
	}
}
