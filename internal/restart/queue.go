package restart

import (
	"cmp"
	"slices"
	"time"
)

// protectFresh is how long "no protected job runs" may be relied on. A job can still begin between the
// answer and TSTP, so CheckStop looks once more.
const protectFresh = time.Second

// protectCheck is the last word on a queued unit's protected jobs.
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

// serve hands out the free slots, to the largest unit first.
func (m *Machine) serve(queue []*Unit) {
	if len(queue) == 0 {
		return
	}
	byRule := map[string]*slots{}
	for _, u := range queue {
		byRule[u.Limits.Rule] = &slots{}
	}
	for _, u := range m.units {
		s := byRule[u.Limits.Rule]
		switch {
		case s == nil:
			continue
		case u.Slot:
			s.held++
		case u.Restart != nil && u.Restart.Reason != StandbyDone:
			s.others++
		}
		s.halted = s.halted || u.replacementFailed()
	}

	slices.SortStableFunc(queue, func(a, b *Unit) int { return cmp.Compare(b.Size, a.Size) })
	for _, u := range queue {
		s := byRule[u.Limits.Rule]
		taken := s.held + s.others
		if u.Slot {
			s.held--
			taken = s.held
		}
		switch {
		case s.halted:
			m.releaseSlot(u)
			m.wait(u, ForReplacement)
		case taken >= max(u.Limits.MaxConcurrent, 1):
			m.releaseSlot(u)
			m.wait(u, ForSlot)
		case slices.Contains(m.yielded, u):
			// It keeps its turn until the next step. The agent gives the lease back only if it sees the slot free.
			s.held++
			m.due(m.now + remeasureAfter)
		case !u.Slot && !m.unprotected(u):
			// A unit keeps its turn while its first answer is on the way, and loses it to a protected job.
			if !u.protect.protected {
				s.held++
			}
		default:
			s.held++
			m.prepare(u)
		}
	}
}

// prepare takes a unit that has its turn through the lease and the standby to its drain.
func (m *Machine) prepare(u *Unit) {
	if !u.Slot {
		u.Slot = true
		m.save(u)
	}
	switch {
	case u.Limits.Lease && !u.leased:
		m.wait(u, ForLease)
	case !m.spareSettled(u):
		m.wait(u, ForStandby)
	case m.unprotected(u) && m.measured(u):
		reason, worker := m.cause(u)
		m.begin(u, reason, worker)
	}
}

// unprotected says whether no protected job stands in the way, and otherwise finds out when to look again.
func (m *Machine) unprotected(u *Unit) bool {
	check := &u.protect
	if u.Limits.ProtectFor == 0 || u.PutOffAt != 0 && m.due(u.PutOffAt+u.Limits.ProtectFor) {
		return true
	}
	if check.protected {
		m.wait(u, ForJob)
	} else if check.at != 0 && m.now-check.at <= protectFresh {
		return true
	}
	if !check.asked && (!check.protected || m.due(check.at+min(u.Limits.CheckInterval, 3*time.Second))) {
		check.asked = true
		m.emit(u, Action{Verb: CheckJobs})
	}
	return false
}

func (e JobsChecked) apply(m *Machine) {
	if u := m.byID[e.Unit]; u != nil && u.protect.asked {
		u.protect = protectCheck{at: m.now, protected: e.Protected}
		if e.Protected && u.PutOffAt == 0 {
			u.PutOffAt = m.now
			m.save(u)
		}
	}
}

func (e Leased) apply(m *Machine) {
	if u := m.byID[e.Unit]; u != nil && u.Slot {
		u.leased = true
	}
}

func (m *Machine) wait(u *Unit, what Wait) {
	if u.Waiting != what {
		u.Waiting = what
		m.save(u)
		m.emit(u, Action{Verb: Waits, Why: string(what)})
	}
}

func (m *Machine) releaseSlot(u *Unit) {
	if u.Slot {
		u.Slot, u.leased, u.SpareDeadline, u.SpareFailed, u.spareCheck = false, false, 0, false, question{}
		m.yielded = append(m.yielded, u)
		m.save(u)
	}
}

func (m *Machine) dequeue(u *Unit) {
	if u.QueuedAt != 0 {
		u.QueuedAt, u.Waiting, u.PutOffAt, u.protect = 0, "", 0, protectCheck{}
		m.save(u)
	}
	if u.Restart == nil {
		m.releaseSlot(u)
	}
}
