package restart

import (
	"cmp"
	"slices"
	"time"
)

// protectFresh is how long "no protected job runs" may be relied on. A job can still begin between the
// answer and the quiet signal, so CheckStop looks once more.
const protectFresh = time.Second

// protectCheck is the last word on a queued target's protected jobs.
type protectCheck struct {
	asked     bool
	at        Time
	protected bool
}

// slots counts what one rule has under way.
type slots struct {
	held   int // soft restarts, and the preparations for them
	others int // restarts that needed no slot, but whose replacement is awaited too
	halted bool
}

// serve hands out the free slots, to the largest target first.
func (m *Machine) serve(queue []*Target) {
	if len(queue) == 0 {
		return
	}
	byRule := map[string]*slots{}
	for _, t := range queue {
		byRule[t.Limits.Rule] = &slots{}
	}
	for _, t := range m.targets {
		s := byRule[t.Limits.Rule]
		switch {
		case s == nil:
			continue
		case t.Slot:
			s.held++
		case t.Restart != nil && t.Restart.Reason != StandbyDone:
			s.others++
		}
		s.halted = s.halted || t.replacementFailed()
	}

	slices.SortStableFunc(queue, func(a, b *Target) int { return cmp.Compare(b.Size, a.Size) })
	for _, t := range queue {
		s := byRule[t.Limits.Rule]
		taken := s.held + s.others
		if t.Slot {
			s.held--
			taken = s.held
		}
		switch {
		case s.halted:
			m.releaseSlot(t)
			m.wait(t, ForReplacement)
		case taken >= max(t.Limits.MaxConcurrent, 1):
			m.releaseSlot(t)
			m.wait(t, ForSlot)
		case slices.Contains(m.yielded, t):
			// It keeps its turn until the next step. The agent gives the lease back only if it sees the slot free.
			s.held++
			m.due(m.now + remeasureAfter)
		case !t.Slot && !m.unprotected(t):
			// A target keeps its turn while its first answer is on the way, and loses it to a protected job.
			if !t.protect.protected {
				s.held++
			}
		default:
			s.held++
			m.prepare(t)
		}
	}
}

// prepare takes a target that has its turn through the lease and the standby to its drain.
func (m *Machine) prepare(t *Target) {
	if !t.Slot {
		t.Slot = true
		m.save(t)
	}
	switch {
	case t.Limits.Lease && !t.leased:
		m.wait(t, ForLease)
	case !m.standbySettled(t):
		m.wait(t, ForStandby)
	case m.unprotected(t) && m.measured(t):
		if reason, worker := m.cause(t); !worker.unseen || reason == OnRequest {
			m.begin(t, reason, worker)
		}
	}
}

// unprotected says whether no protected job stands in the way, and otherwise finds out when to look again.
func (m *Machine) unprotected(t *Target) bool {
	check := &t.protect
	if t.Limits.ProtectFor == 0 || t.PutOffAt != 0 && m.due(t.PutOffAt+t.Limits.ProtectFor) {
		return true
	}
	if check.protected {
		m.wait(t, ForJob)
	} else if check.at != 0 && m.now-check.at <= protectFresh {
		return true
	}
	if !check.asked && (!check.protected || m.due(check.at+min(t.Limits.CheckInterval, 3*time.Second))) {
		check.asked = true
		m.emit(t, Action{Verb: CheckJobs})
	}
	return false
}

func (e JobsChecked) apply(m *Machine) {
	if t := m.byKey[e.Key]; t != nil && t.protect.asked {
		t.protect = protectCheck{at: m.now, protected: e.Protected}
		if e.Protected && t.PutOffAt == 0 {
			t.PutOffAt = m.now
			m.save(t)
		}
	}
}

func (e Leased) apply(m *Machine) {
	if t := m.byKey[e.Key]; t != nil && t.Slot {
		t.leased = true
	}
}

func (m *Machine) wait(t *Target, what Wait) {
	if t.Waiting != what {
		t.Waiting = what
		m.save(t)
		m.emit(t, Action{Verb: Waits, WaitsFor: what})
	}
}

func (m *Machine) releaseSlot(t *Target) {
	t.StandbyDeadline, t.StandbyFailed = 0, false
	if t.Slot {
		t.Slot, t.leased, t.standbyCheck = false, false, question{}
		m.yielded = append(m.yielded, t)
		m.save(t)
	}
}

func (m *Machine) dequeue(t *Target) {
	if t.QueuedAt != 0 {
		t.QueuedAt, t.Waiting, t.PutOffAt, t.protect = 0, "", 0, protectCheck{}
		m.save(t)
	}
	if t.Restart == nil {
		m.releaseSlot(t)
	}
}
