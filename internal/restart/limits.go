package restart

import "time"

const (
	firstBackoff = time.Minute
	lastBackoff  = time.Hour
	// maxAgeJitter is the largest share by which a worker outlives max_age.
	maxAgeJitter = 0.1
	// reportEvery spaces the lines about a restart that is only reported.
	reportEvery = 15 * time.Minute
)

func (e Measured) apply(m *Machine) {
	t := m.byKey[e.Key]
	if t == nil {
		return
	}
	largest := t.Worker(e.Largest)
	if largest == nil {
		return
	}
	t.Size, t.Largest, t.measureAsked, m.fresh = e.Size, e.Largest, 0, t
	t.danger = e.Danger
	if t.Restart != nil && t.Restart.State != Starting {
		return
	}

	overSoft := over(t.Size, t.Limits.Soft) && !largest.QuietedExternally
	if t.OverSince != 0 && t.Committed == (WorkerID{}) && (!overSoft || e.Dipped) {
		t.OverSince = 0
		m.save(t)
		m.emit(t, Action{Verb: GraceCancelled, Size: t.Size, Limit: t.Limits.Soft})
	}
	if t.OverSince == 0 && overSoft && (e.AfterJob || !t.Limits.Legacy) {
		t.OverSince = m.now
		if t.Limits.Legacy {
			t.Committed = t.Largest
		}
		m.save(t)
		if !over(t.Size, t.Limits.Hard) {
			m.emit(t, Action{Verb: GraceStarted, Size: t.Size, Limit: t.Limits.Soft, Wait: t.Limits.Grace})
		}
	}
}

// cause says why the target is due for a restart, and because of which worker. It is nil if none is due.
func (m *Machine) cause(t *Target) (Reason, *Worker) {
	largest, requested, endangered := t.Worker(t.Largest), t.Worker(t.Requested), t.Worker(t.danger.Worker)
	guarded := largest != nil && !largest.QuietedExternally
	inDanger := endangered != nil && !endangered.QuietedExternally
	switch {
	case guarded && over(t.Size, t.Limits.Hard) && (requested == nil || !t.Limits.DryRun):
		return HardLimit, largest
	case inDanger && t.danger.Urgent && (requested == nil || !t.Limits.DryRun):
		return OOMGuard, endangered
	case requested != nil:
		return OnRequest, requested
	case guarded:
		// After a reload the limit may be another one than that which began the grace.
		committed := t.Worker(t.Committed)
		if t.OverSince != 0 && (committed != nil || over(t.Size, t.Limits.Soft)) && m.due(t.OverSince+t.Limits.Grace) {
			if committed != nil {
				return SoftLimit, committed
			}
			return SoftLimit, largest
		}
	}
	if maxAge := t.Limits.MaxAge; maxAge != 0 {
		for i := range t.Workers {
			w := &t.Workers[i]
			if !w.QuietedExternally && m.due(w.Born+maxAge+time.Duration(float64(maxAge)*maxAgeJitter*w.Jitter)) {
				return MaxAge, w
			}
		}
	}
	// Last, since it waits for long jobs and the others keep their own timing.
	if inDanger {
		return OOMGuard, endangered
	}
	return "", nil
}

// watch acts on a target that is not being drained, and says whether it wants a soft restart.
func (m *Machine) watch(t *Target) bool {
	if t.Requested != (WorkerID{}) && (t.Worker(t.Requested) == nil || t.Limits.Handler == ByNobody || m.closing) {
		m.dropRequest(t)
	}
	reason, worker := m.cause(t)
	reportsOnly := t.Limits.Handler == ByNobody || t.Limits.DryRun && reason != OnRequest
	if t.Restart != nil {
		// While a replacement boots, only a hard limit among the other workers counts.
		if t.isUrgent(reason) && m.held(t, reason, worker) == "" && !reportsOnly && m.measured(t) {
			m.cutShort(t, reason, worker)
		}
		return false
	}
	if worker == nil {
		m.dequeue(t)
		return false
	}

	held := m.held(t, reason, worker)
	if t.isUrgent(reason) && held == "" && !reportsOnly {
		if m.measured(t) {
			m.begin(t, reason, worker)
		}
		return false
	}
	if t.QueuedAt == 0 {
		t.QueuedAt = m.now
		m.save(t)
		if !reportsOnly {
			m.emit(t, Action{Verb: Enqueued, Reason: reason, Size: t.Size, Limit: t.Limits.of(reason)})
		}
	}
	switch {
	case held != "":
		m.releaseSlot(t)
		m.wait(t, held)
	case reportsOnly:
		m.releaseSlot(t)
		m.report(t, reason, worker)
	default:
		return true
	}
	return false
}

// held names the only things that hold back even a hard limit.
func (m *Machine) held(t *Target, reason Reason, worker *Worker) Wait {
	switch {
	case m.closing:
		return ForAgent
	case !m.due(max(m.pausedUntil, t.PausedUntil)):
		return ForPause
	case over(worker.BootSize, t.Limits.of(reason)) && !m.due(t.BackoffUntil):
		return ForBackoff
	}
	return ""
}

func (m *Machine) report(t *Target, reason Reason, worker *Worker) {
	t.Waiting = ForOperator
	if last, ok := t.reported[reason]; ok && !m.due(last+reportEvery) || !m.measured(t) {
		return
	}
	if t.reported == nil {
		t.reported = map[Reason]Time{}
	}
	t.reported[reason] = m.now
	m.due(m.now + reportEvery)
	m.emit(t, Action{Verb: Reported, Restart: m.newRestart(t, reason, worker)})
}

// checkBootSize backs off from a worker that a restart cannot bring under its limit.
func (m *Machine) checkBootSize(t *Target, w Worker) {
	limit := t.Limits.Hard
	if !over(w.BootSize, limit) {
		limit = t.Limits.Soft
	}
	switch {
	case w.BootSize == 0:
	case !over(w.BootSize, limit):
		// One lean worker of a cluster does not clear a fat one.
		for _, other := range t.Workers {
			if over(other.BootSize, t.Limits.Soft) || over(other.BootSize, t.Limits.Hard) {
				return
			}
		}
		t.Backoff, t.BackoffUntil = 0, 0
	case m.now >= t.BackoffUntil:
		t.Backoff = min(max(2*t.Backoff, firstBackoff), lastBackoff)
		t.BackoffUntil = m.now + t.Backoff
		m.emit(t, Action{Verb: BacksOff, Workers: []WorkerID{w.ID}, Size: w.BootSize, Limit: limit, Wait: t.Backoff})
	}
}

// of returns the limit that a reason refers to, or 0.
func (l *Limits) of(reason Reason) uint64 {
	switch reason {
	case SoftLimit:
		return l.Soft
	case HardLimit:
		return l.Hard
	}
	return 0
}
