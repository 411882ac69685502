package restart

import (
	"cmp"
	"slices"
)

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
		case !t.Slot && !m.jobsAllowRestart(t):
			// A target keeps its turn while its first answer is on the way, and loses it to a job that stands in the way.
			if !t.jobs.inTheWay {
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
	case !m.jobsAllowRestart(t):
		// Only a standby is worth keeping the turn for.
		if t.jobs.inTheWay && t.Waiting != ForJob && t.OwnStandby == "" && t.Surge == nil && !t.StandbyFailed {
			m.releaseSlot(t)
		}
	case m.measured(t):
		if reason, worker := m.cause(t); !worker.unseen || reason == OnRequest {
			m.begin(t, reason, worker)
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
		t.QueuedAt, t.Waiting, t.PutOffAt, t.jobs = 0, "", 0, jobsCheck{}
		m.save(t)
	}
	if t.Restart == nil {
		m.releaseSlot(t)
	}
}
