package restart

import "slices"

// This file has the standby that is a copy of the target itself. What it shares with a named one is in standby.go.

func (l *Limits) copies() bool { return l.Copies[0] != "" }

func (t *Target) ownsCopy() bool { return t.OwnStandby != "" && t.OwnStandbyIsCopy }

// claimCopy takes the copies in turn, since the last one may still be on its way down.
func (m *Machine) claimCopy(t *Target) {
	if t.OwnStandby != "" || t.StandbyFailed {
		return
	}
	for i := range t.Limits.Copies {
		if key := t.Limits.Copies[(t.Restarts+i)%len(t.Limits.Copies)]; m.standby(key) == nil {
			t.OwnStandby, t.OwnStandbyIsCopy, t.StandbyDeadline = key, true, 0
			m.save(t)
			return
		}
	}
	m.skipStandby(t, Why{Cause: StandbyCopiesBusy})
}

// copySettled says whether the target's copy is ready, or has been given up on. One that dies gets the time to boot anew.
func (m *Machine) copySettled(t *Target) bool {
	switch standby := m.standby(t.OwnStandby); {
	case t.StandbyFailed:
	case standby != nil && standby.takesWork():
		t.StandbyDeadline = 0
	default:
		if t.StandbyDeadline == 0 {
			t.StandbyDeadline = m.now + StartTimeout
		}
		if !m.due(t.StandbyDeadline) {
			return false
		}
		m.skipStandby(t, Why{Cause: StandbyIsLate})
	}
	return true
}

func (t *Target) takesWork() bool {
	return t.Restart == nil && slices.ContainsFunc(t.Workers, func(w Worker) bool { return !w.QuietedExternally })
}

// copyMustGo says whether the copy is drained before the target's restart has ended. After a deploy it runs old code.
func (m *Machine) copyMustGo(t *Target) bool {
	r := t.Restart
	switch {
	case !t.ownsCopy():
		return false
	case r == nil:
		return t.StandbyFailed
	}
	return t.StandbyFailed || r.OperatorStopped || r.Superseded || r.QuietedByOthers || m.closing && r.State == Starting && (r.Failed || m.due(r.GoneAt+ClosingWait))
}

// drainIfOrphaned ends a copy that no target needs, as after the loss of a record.
func (m *Machine) drainIfOrphaned(t *Target) {
	if !t.Limits.IsCopy || m.standbyInUse(t.Key) {
		return
	}
	if t.replacementFailed() || t.Restart == nil && len(t.Workers) > 0 {
		m.stopOwnStandby(t, t.Key)
	}
}

func (e ToldToStop) apply(m *Machine) {
	// During a drain the signal may be the agent's own, and the supervisor tells of an operator's.
	if t := m.byKey[e.Key]; t != nil && !t.Draining(e.Worker) {
		m.stopCopiesOf(t)
	}
}

// stopCopiesOf follows an operator's stop or a deploy, which is meant for all that runs the target's code.
func (m *Machine) stopCopiesOf(original *Target) {
	if !original.Limits.copies() {
		return
	}
	for _, key := range original.Limits.Copies {
		t := m.standby(key)
		if t == nil || t.OriginalStopped {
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
