package restart

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/memkiller/memkiller/internal/workload"
)

// This file brings a target's standby up. standbyend.go ends it.

// recheckStandby spaces the looks at a standby that is up and has no ready worker. It may be on its way down.
const recheckStandby = 2 * time.Second

// Standby is where a target stands with its standby.
type Standby struct {
	// Role is set from before the standby is asked for until the target has let go of it.
	Role workload.StandbyRole `json:"role,omitempty"`
	// Key is its key or, for a successor, its name once it takes work.
	Key string `json:"key,omitempty"`
	// Deadline is set while it is awaited. Failed says that this restart does without it.
	Deadline Time `json:"deadline,omitempty"`
	Failed   bool `json:"failed,omitempty"`
}

// StandbyStep is what the agent should be doing about a target's standby.
type StandbyStep int

// The steps.
const (
	NoStandbyStep  StandbyStep = iota
	StartStandby               // answered by StandbyFailed or, for a successor, SuccessorReady
	ExpireOriginal             // so that it ends even if no agent is left
	HandOver                   // answered by SuccessorSettled
	Withdraw                   // answered by the same, for a successor
)

// StandbyStep follows from the state alone, so an agent goes on where the one before it has stopped.
func (m *Machine) StandbyStep(t *Target) StandbyStep {
	s, r := t.Standby, t.Restart
	switch {
	case s.Role == "":
	case s.Role != workload.Successor:
		awaited := t.Slot && r == nil || r != nil && s.Role.IsOwn()
		if awaited && !s.Failed && m.standby(s.Key) == nil {
			return StartStandby
		}
	case s.Failed, r == nil && !t.Slot:
		return Withdraw
	case s.Key == "":
		return StartStandby
	case r == nil:
	case r.State == Quiet, len(r.Busy()) > 0:
		// A hand-over signals the first process, and a wrapper that dies of that takes the worker with it.
		return ExpireOriginal
	default:
		// As soon as no job is left, or the supervisor would start another worker in it.
		return HandOver
	}
	return NoStandbyStep
}

// within says whether the target is the service with this key, or is supervised inside it.
func (t *Target) within(key string) bool { return t.Key == key || strings.HasPrefix(t.Key, key+"/") }

// standby returns the target of a standby, or nil if that has no worker and is not about to get one.
func (m *Machine) standby(key string) *Target {
	for _, t := range m.targets {
		if t.within(key) && (len(t.Workers) > 0 || t.Restart != nil) {
			return t
		}
	}
	return nil
}

func (m *Machine) takesWork(key string) bool {
	t := m.standby(key)
	return t != nil && t.Restart == nil && slices.ContainsFunc(t.Workers, func(w Worker) bool { return !w.QuietedExternally })
}

// claimStandby makes the standby of the target's plan its own to start and to end, where it can be that.
func (m *Machine) claimStandby(t *Target) {
	plan := t.Limits.Standby
	if t.Standby.Role != "" || t.Standby.Failed {
		return
	}
	switch plan.Role {
	case workload.Successor:
		m.holdStandby(t, "")
	case workload.TemporaryStandby:
		// In turn, since the last one may still be on its way down.
		for i := range plan.Keys {
			if key := plan.Keys[(t.Restarts+i)%len(plan.Keys)]; m.standby(key) == nil {
				m.holdStandby(t, key)
				return
			}
		}
		m.skipStandby(t, Why{Cause: StandbysAreBusy})
	case workload.SharedStandby:
		key, check := plan.Keys[0], &t.standbyCheck
		if m.standbyInUse(key) {
			m.holdStandby(t, key)
		} else if m.standby(key) == nil && !check.open && m.due(check.again) {
			check.open = true
			m.emit(t, Action{Verb: CheckStandby, Standby: key})
		}
	}
}

func (m *Machine) holdStandby(t *Target, key string) {
	t.Standby.Role, t.Standby.Key = t.Limits.Standby.Role, key
	m.save(t)
}

// prepareStandby says whether the target's standby is ready, or its restart is to go on without one.
func (m *Machine) prepareStandby(t *Target) bool {
	plan := t.Limits.Standby
	if !t.Standby.Role.IsOwn() && (plan.Role == "" || slices.ContainsFunc(plan.Keys, t.within)) {
		return true
	}
	m.claimStandby(t)
	return m.awaitStandby(t)
}

// awaitStandby gives one that dies the time to boot anew.
func (m *Machine) awaitStandby(t *Target) (settled bool) {
	s, key, late := &t.Standby, t.Standby.Key, StandbyIsLate
	if s.Failed {
		return true
	}
	if s.Role == "" {
		key, late = t.Limits.Standby.Keys[0], StandbyRanAlready
	}
	if key != "" && (s.Role == workload.Successor || m.takesWork(key)) {
		s.Deadline = 0
		return true
	}
	s.Deadline = cmp.Or(s.Deadline, m.now+StartTimeout)
	if m.due(s.Deadline) {
		m.skipStandby(t, Why{Cause: late})
	}
	return s.Failed
}

// followStandby notes, during a restart, who has taken the target's jobs.
func (m *Machine) followStandby(t *Target) {
	s, r := &t.Standby, t.Restart
	if s.Role.IsOwn() {
		m.awaitStandby(t)
	}
	switch {
	case s.Key == "":
	case s.Role == workload.Successor && r.Successor != s.Key:
		r.Successor = s.Key
		m.save(t)
	case s.Role != workload.Successor && r.Standby == "" && m.takesWork(s.Key):
		r.Standby = s.Key
		m.save(t)
	}
}

// Only a shared standby that is down becomes the agent's, to start and to stop. One that runs is used and left running.
func (e StandbyChecked) apply(m *Machine) {
	t := m.byKey[e.Key]
	if t == nil || !t.standbyCheck.open {
		return
	}
	t.standbyCheck = question{again: m.now + recheckStandby}
	stillWanted := t.Restart == nil && t.Standby.Role == "" && !t.Standby.Failed && t.Limits.Standby.Shares(e.Standby)
	if e.Down && stillWanted && m.standby(e.Standby) == nil {
		m.holdStandby(t, e.Standby)
	}
}

func (e SuccessorReady) apply(m *Machine) {
	if t := m.byKey[e.Key]; t != nil && t.Standby.Role == workload.Successor && m.StandbyStep(t) == StartStandby {
		t.Standby.Key = e.Name
		m.save(t)
		m.emit(t, Action{Verb: SuccessorIsReady, Standby: e.Name})
	}
}

func (e StandbyFailed) apply(m *Machine) {
	t := m.byKey[e.Key]
	if t != nil && !t.Standby.Failed && (t.Slot || t.hasTemporaryStandby() || m.StandbyStep(t) == StartStandby) {
		m.skipStandby(t, e.Why)
	}
}

// skipStandby falls back to a plain restart. A drain that counted on a standby no longer holds its queue up for so long.
func (m *Machine) skipStandby(t *Target, why Why) {
	if r := t.Restart; t.State() == Quiet && t.Limits.Standby.Role.IsOwn() && r.Reason != OOMGuard {
		r.QuietEnds = min(r.QuietEnds, max(r.Began+t.Limits.WaitWithoutStandby+r.Extension, m.now))
		m.due(max(r.QuietEnds, m.now+1))
	}
	t.Standby.Failed = true
	m.save(t)
	m.emit(t, Action{Verb: StandbySkipped, Why: why, Standby: t.Standby.LocalKey()})
}

// LocalKey is the key of a standby that is a target of this machine, or is empty.
func (s Standby) LocalKey() string {
	if s.Role == workload.Successor {
		return ""
	}
	return s.Key
}
