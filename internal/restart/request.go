package restart

// This file has what an operator may ask of a restart.

func (e Requested) apply(m *Machine) {
	t := m.byKey[e.Key]
	if t == nil || t.Restart != nil || len(t.Workers) == 0 || t.Limits.Handler == ByNobody {
		return
	}
	worker := t.Worker(t.Largest)
	if worker == nil {
		worker = &t.Workers[0]
	}
	if e.WhenSafe {
		t.Requested = worker.ID
		m.save(t)
		return
	}
	t.Requested = WorkerID{}
	m.begin(t, OnRequest, worker)
}

// dropRequest gives up on a restart that has been waiting for its turn.
func (m *Machine) dropRequest(t *Target) {
	t.Requested = WorkerID{}
	m.save(t)
	m.emit(t, Action{Verb: RequestDropped})
}

func (e Extended) apply(m *Machine) {
	t := m.byKey[e.Key]
	if t == nil || t.State() != Quiet || m.closing {
		return
	}
	r := t.Restart
	r.QuietEnds, r.Extension, r.Hold = max(r.QuietEnds, m.now)+e.By, r.Extension+e.By, ""
	if t.TurnEnds != 0 {
		t.TurnEnds += e.By
	}
	m.save(t)
	m.emit(t, Action{Verb: DrainExtended, Wait: r.QuietEnds - m.now})
}
