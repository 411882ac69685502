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
	u := m.byID[e.Unit]
	if u == nil {
		return
	}
	largest := u.Worker(e.Largest)
	if largest == nil {
		return
	}
	u.Size, u.Largest, u.measureAsked, m.fresh = e.Size, e.Largest, 0, u
	if u.Restart != nil && u.Restart.State != Starting {
		return
	}

	overSoft := over(u.Size, u.Limits.Soft) && !largest.Foreign
	if u.OverSince != 0 && u.Condemned == (WorkerID{}) && (!overSoft || e.Dipped) {
		u.OverSince = 0
		m.save(u)
		m.emit(u, Action{Verb: GraceCancelled, Size: u.Size, Limit: u.Limits.Soft})
	}
	if u.OverSince == 0 && overSoft && (e.AfterJob || !u.Limits.Legacy) {
		u.OverSince = m.now
		if u.Limits.Legacy {
			u.Condemned = u.Largest
		}
		m.save(u)
		if !over(u.Size, u.Limits.Hard) {
			m.emit(u, Action{Verb: GraceStarted, Size: u.Size, Limit: u.Limits.Soft, Wait: u.Limits.Grace})
		}
	}
}

func (e Requested) apply(m *Machine) {
	u := m.byID[e.Unit]
	if u == nil || u.Restart != nil || len(u.Workers) == 0 || u.Limits.Handler == ByNobody {
		return
	}
	worker := u.Worker(u.Largest)
	if worker == nil {
		worker = &u.Workers[0]
	}
	m.begin(u, OnRequest, worker)
}

// cause says why the unit is due for a restart, and because of which worker. It is nil if none is due.
func (m *Machine) cause(u *Unit) (Reason, *Worker) {
	if largest := u.Worker(u.Largest); largest != nil && !largest.Foreign {
		if over(u.Size, u.Limits.Hard) {
			return HardLimit, largest
		}
		// After a reload the limit may be another one than that which began the grace.
		condemned := u.Worker(u.Condemned)
		if u.OverSince != 0 && (condemned != nil || over(u.Size, u.Limits.Soft)) && m.due(u.OverSince+u.Limits.Grace) {
			if condemned != nil {
				return SoftLimit, condemned
			}
			return SoftLimit, largest
		}
	}
	if maxAge := u.Limits.MaxAge; maxAge != 0 {
		for i := range u.Workers {
			w := &u.Workers[i]
			if !w.Foreign && m.due(w.born()+maxAge+time.Duration(float64(maxAge)*maxAgeJitter*w.Jitter)) {
				return MaxAge, w
			}
		}
	}
	return "", nil
}

// watch acts on a unit that is not being drained, and says whether it wants a soft restart.
func (m *Machine) watch(u *Unit) bool {
	reason, worker := m.cause(u)
	if u.Restart != nil {
		// While a replacement boots, only a hard limit among the other workers counts.
		if reason == HardLimit && m.held(u, reason, worker) == "" && !u.Limits.reportsOnly() && m.measured(u) {
			m.cutShort(u, reason, worker)
		}
		return false
	}
	if worker == nil {
		m.dequeue(u)
		return false
	}

	held := m.held(u, reason, worker)
	if reason == HardLimit && held == "" && !u.Limits.reportsOnly() {
		if m.measured(u) {
			m.begin(u, reason, worker)
		}
		return false
	}
	if u.QueuedAt == 0 {
		u.QueuedAt = m.now
		m.save(u)
		if !u.Limits.reportsOnly() {
			m.emit(u, Action{Verb: Enqueued, Why: string(reason), Size: u.Size, Limit: u.Limits.of(reason)})
		}
	}
	switch {
	case held != "":
		m.releaseSlot(u)
		m.wait(u, held)
	case u.Limits.reportsOnly():
		m.releaseSlot(u)
		m.report(u, reason, worker)
	default:
		return true
	}
	return false
}

// held names the only things that hold back even a hard limit.
func (m *Machine) held(u *Unit, reason Reason, worker *Worker) Wait {
	switch {
	case m.closing:
		return ForAgent
	case !m.due(max(m.pausedUntil, u.PausedUntil)):
		return ForPause
	case over(worker.BootSize, u.Limits.of(reason)) && !m.due(u.BackoffUntil):
		return ForBackoff
	}
	return ""
}

func (m *Machine) report(u *Unit, reason Reason, worker *Worker) {
	u.Waiting = ForOperator
	if last, ok := u.reported[reason]; ok && !m.due(last+reportEvery) || !m.measured(u) {
		return
	}
	if u.reported == nil {
		u.reported = map[Reason]Time{}
	}
	u.reported[reason] = m.now
	m.due(m.now + reportEvery)
	m.emit(u, Action{Verb: Reported, Restart: m.newRestart(u, reason, worker)})
}

// judgeBoot backs off from a worker that a restart cannot bring under its limit.
func (m *Machine) judgeBoot(u *Unit, w Worker) {
	limit := u.Limits.Hard
	if !over(w.BootSize, limit) {
		limit = u.Limits.Soft
	}
	switch {
	case w.BootSize == 0:
	case !over(w.BootSize, limit):
		// One lean worker of a cluster does not clear a fat one.
		for _, other := range u.Workers {
			if over(other.BootSize, u.Limits.Soft) || over(other.BootSize, u.Limits.Hard) {
				return
			}
		}
		u.Backoff, u.BackoffUntil = 0, 0
	case m.now >= u.BackoffUntil:
		u.Backoff = min(max(2*u.Backoff, firstBackoff), lastBackoff)
		u.BackoffUntil = m.now + u.Backoff
		m.emit(u, Action{Verb: BacksOff, Workers: []WorkerID{w.ID}, Size: w.BootSize, Limit: limit, Wait: u.Backoff})
	}
}

func (l *Limits) reportsOnly() bool { return l.DryRun || l.Handler == ByNobody }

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
