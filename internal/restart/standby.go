package restart

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// recheckStandby spaces the looks at a standby that is up and has no ready worker. It may be on its way down.
const recheckStandby = 2 * time.Second

// WantsStandby says whether the agent should be bringing the target's standby up.
func (m *Machine) WantsStandby(t *Target) bool {
	return (t.Slot && t.Restart == nil || t.Restart != nil && t.ownsCopy()) && t.OwnStandby != "" && !t.StandbyFailed && m.standby(t.OwnStandby) == nil
}

// within says whether the target is the service with this key, or is supervised inside it.
func (t *Target) within(key string) bool { return t.Key == key || strings.HasPrefix(t.Key, key+"/") }

// standby returns the target of a standby, or nil if that has no worker and is not about to get one.
func (m *Machine) standby(key string) *Target {
	if i := slices.IndexFunc(m.targets, func(t *Target) bool { return t.within(key) && (len(t.Workers) > 0 || t.Restart != nil) }); i >= 0 {
		return m.targets[i]
	}
	return nil
}

// standbySettled says whether the target's standby is ready, or the restart is to go on without one.
func (m *Machine) standbySettled(t *Target) bool {
	if t.Limits.Surges {
		m.askForSurge(t)
		return m.surgeSettled(t)
	}
	if t.ownsCopy() || t.Limits.copies() && t.OwnStandby == "" {
		m.claimCopy(t)
		return m.copySettled(t)
	}
	key := t.Limits.Standby
	if key == "" || t.within(key) || t.StandbyFailed {
		return true
	}
	if t.StandbyDeadline == 0 {
		t.StandbyDeadline = m.now + StartTimeout
		m.save(t)
	}
	key = cmp.Or(t.OwnStandby, key) // the one that is on its way, should a reload have named another
	standby := m.standby(key)
	switch {
	case t.OwnStandby != "":
	case m.standbyInUse(key):
		t.OwnStandby = key
		m.save(t)
	case standby == nil && !t.standbyCheck.open && m.due(t.standbyCheck.again):
		t.standbyCheck.open = true
		m.emit(t, Action{Verb: CheckStandby, Standby: key})
	}
	if standby != nil && standby.takesWork() {
		return true
	}
	if m.due(t.StandbyDeadline) {
		why := Why{Cause: StandbyIsLate}
		if t.OwnStandby == "" {
			why.Cause = StandbyRanAlready
		}
		m.skipStandby(t, why)
	}
	return t.StandbyFailed
}

// Only a standby that is down becomes the agent's, to start and to stop. One that runs is used and left running.
func (e StandbyChecked) apply(m *Machine) {
	t := m.byKey[e.Key]
	if t == nil || !t.standbyCheck.open {
		return
	}
	t.standbyCheck = question{again: m.now + recheckStandby}
	if e.Down && t.Restart == nil && t.OwnStandby == "" && !t.StandbyFailed && e.Standby == t.Limits.Standby && m.standby(e.Standby) == nil {
		t.OwnStandby = e.Standby
		m.save(t)
	}
}

func (e StandbyFailed) apply(m *Machine) {
	if t := m.byKey[e.Key]; t != nil && (t.Slot || t.ownsCopy() || t.SurgeStep() == AwaitSurge) && !t.StandbyFailed {
		m.skipStandby(t, e.Why)
	}
}

// skipStandby falls back to a plain restart. A drain that counted on a copy no longer holds its queue up for so long.
func (m *Machine) skipStandby(t *Target, why Why) {
	if r := t.Restart; t.State() == Quiet && t.Limits.hasOwnStandby() && r.Reason != OOMGuard {
		r.QuietEnds = min(r.QuietEnds, max(r.Began+t.Limits.WaitWithoutStandby+r.Extension, m.now))
		m.due(max(r.QuietEnds, m.now+1))
	}
	t.StandbyFailed = true
	m.save(t)
	m.emit(t, Action{Verb: StandbySkipped, Why: why, Standby: t.OwnStandby})
}

func (m *Machine) standbyInUse(key string) bool {
	return slices.ContainsFunc(m.targets, func(t *Target) bool { return t.OwnStandby == key })
}

// releaseStandby drains and stops a standby once the last target that it stood in for is done.
func (m *Machine) releaseStandby(t *Target) {
	key := t.OwnStandby
	if key == "" || (t.Slot || t.Restart != nil) && !m.copyMustGo(t) {
		return
	}
	standby := m.standby(key)
	if standby != nil && standby.Restart != nil && !standby.replacementFailed() && (!m.closing || standby.NeedsAgent(m.now) || !t.ownsCopy()) {
		return // it is in a restart of its own
	}
	t.OwnStandby, t.OwnStandbyIsCopy = "", false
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
