package restart

import (
	"cmp"
	"slices"
)

// slots counts what one group has under way.
type slots struct {
	held   int // soft restarts, and the preparations for them
	others int // restarts that needed no slot, but whose replacement is awaited too
	halted bool
}

// turnGroup is the targets of a rule that take turns. With a tenant, it has only the turns of that tenant which have lapsed.
type turnGroup struct{ rule, tenant string }

func (t *Target) turnGroup() turnGroup {
	if t.TurnLapsed {
		return turnGroup{t.Limits.Rule, t.Limits.Tenant}
	}
	return turnGroup{rule: t.Limits.Rule}
}

// countSlots has an entry for each group that a target of the queue may wait for.
func (m *Machine) countSlots(queue []*Target) map[turnGroup]*slots {
	groups := map[turnGroup]*slots{}
	for _, t := range queue {
		groups[turnGroup{rule: t.Limits.Rule}], groups[turnGroup{t.Limits.Rule, t.Limits.Tenant}] = &slots{}, &slots{}
	}
	for _, t := range m.targets {
		s := groups[t.turnGroup()]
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
	return groups
}

// serve hands out the free slots, to the largest target first.
func (m *Machine) serve(queue []*Target) {
	if len(queue) == 0 {
		return
	}
	groups := m.countSlots(queue)
	slices.SortStableFunc(queue, func(a, b *Target) int { return cmp.Compare(b.Size, a.Size) })
	for _, t := range queue {
		s := groups[t.turnGroup()]
		if t.Slot {
			s.held--
		}
		var taken int
		var halted bool
		for _, group := range slices.Compact([]turnGroup{t.turnGroup(), {t.Limits.Rule, t.Limits.Tenant}}) {
			taken, halted = taken+groups[group].held, halted || groups[group].halted
			if !t.Slot {
				taken += groups[group].others
			}
		}
		switch {
		case halted:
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

// timeTurn ends a tenant's hold on the others, whatever its labels, its timeout or its jobs make of its restart.
// The boot of its replacement is waited for, since StartTimeout bounds that.
func (m *Machine) timeTurn(t *Target) {
	hasTurn := t.Restart != nil || t.Slot && (t.leased || !t.Limits.Lease)
	switch {
	case t.Limits.Tenant == "" || t.Restart == nil && !t.Slot:
		t.TurnEnds, t.TurnLapsed = 0, false
	case t.TurnEnds == 0 && hasTurn:
		t.TurnEnds = m.now + t.Limits.HostTurn
		m.save(t)
		m.due(t.TurnEnds)
	case hasTurn && !t.TurnLapsed && m.due(t.TurnEnds) && (t.State() != Starting || t.Restart.Failed):
		t.TurnLapsed = true
		m.save(t)
	}
}

// prepare takes a target that has its turn through the lease and the standby to its drain.
func (m *Machine) prepare(t *Target) {
	if !t.Slot {
		t.Slot = true
		m.save(t)
	}
	switch {
	case t.Limits.Lease && !t.leased && !t.TurnLapsed:
		m.wait(t, ForLease)
	case !m.prepareStandby(t):
		m.wait(t, ForStandby)
	case !m.jobsAllowRestart(t):
		// Only a standby is worth keeping the turn for.
		if t.jobs.inTheWay && t.Waiting != ForJob && t.Standby.Role == "" && !t.Standby.Failed {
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
	t.Standby.Deadline, t.Standby.Failed = 0, false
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
