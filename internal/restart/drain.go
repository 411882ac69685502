package restart

import (
	"cmp"
	"slices"
	"time"
)

const (
	// ClosingWait bounds shutdown_wait once the agent itself is being stopped.
	ClosingWait = 30 * time.Second
	// LongestJob bounds the waits that are meant to let any job finish, so that one which never ends leaves no worker quiet for good.
	LongestJob = 24 * time.Hour
	// clockTick is the step to which the kernel rounds down the start time of a process.
	clockTick = 10 * time.Millisecond
)

func (m *Machine) newRestart(t *Target, reason Reason, worker *Worker) *Restart {
	r := &Restart{
		ID: m.newID(), State: Quiet, Handler: t.Limits.Handler, Began: m.now,
		Trigger: Trigger{
			Reason: reason, Size: t.Size, Limit: t.Limits.of(reason),
			Worker: worker.ID, WorkerAge: m.now - worker.Born, Group: worker.Group, Instance: worker.Instance,
		},
		QuietPhase: QuietPhase{QuietEnds: m.now + t.shutdownWait(reason)},
		StopPhase:  StopPhase{KillAfter: t.Limits.KillAfter},
		StartPhase: StartPhase{Expected: len(t.Workers), LastInstance: worker.Instance},
	}
	if reason == OOMGuard {
		r.Danger, r.Limit = t.danger, t.danger.Ceiling
	}
	if worker.CrashesOnSignals {
		r.QuietEnds += t.Limits.Timeout // which its jobs would have had after the stop signal
	}
	if m.closing {
		r.QuietEnds = min(r.QuietEnds, m.now+ClosingWait)
	}
	if t.Limits.ProtectFor != 0 && (reason == SoftLimit || reason == MaxAge || reason == OnRequest && t.Requested == worker.ID) {
		r.ProtectUntil = cmp.Or(t.PutOffAt, m.now) + t.Limits.ProtectFor
	}
	if t.OverSince != 0 {
		r.OverFor = m.now - t.OverSince
	}
	for _, w := range t.Workers {
		if r.takes(w) {
			r.Old = append(r.Old, w.ID)
		} else {
			r.Bystanders = append(r.Bystanders, w.ID)
		}
	}
	return r
}

// shutdownWait is how long a drain waits for its jobs.
func (t *Target) shutdownWait(reason Reason) time.Duration {
	l := &t.Limits
	switch {
	case t.OriginalStopped:
		return max(l.LastFetch-l.Timeout, 0)
	case reason == OOMGuard && l.HasJobs: // of any other, nothing shows when its work is done
		return max(LongestJob, l.ShutdownWait)
	case l.IsTemporary && reason != StandbyDone, l.Standby.Role.IsOwn() && (t.Standby.Failed || reason == HardLimit):
		return l.WaitWithoutStandby
	}
	return l.ShutdownWait
}

// takes says whether the restart ends this worker.
func (r *Restart) takes(w Worker) bool {
	if r.Handler == BySupervisor || r.Reason == StandbyDone {
		return w.Instance == r.Instance
	}
	return w.Group == r.Group
}

// lose notes the exit of a worker.
func (r *Restart) lose(w *Worker) {
	r.Old = slices.DeleteFunc(r.Old, func(id WorkerID) bool { return id == w.ID })
	if i := slices.Index(r.Bystanders, w.ID); i >= 0 {
		r.Bystanders = slices.Delete(r.Bystanders, i, i+1)
		// Nothing replaces what a deploy or an earlier instance has left behind.
		if w.QuietedExternally || r.Handler == BySupervisor {
			r.Expected--
		}
	}
}

// begin starts a drain. There is no way back from here: quiet cannot be undone.
func (m *Machine) begin(t *Target, reason Reason, worker *Worker) {
	r := m.newRestart(t, reason, worker)
	t.Restart, t.OverSince, t.Committed, t.Requested = r, 0, WorkerID{}, WorkerID{}
	t.danger = Danger{}
	m.dequeue(t)
	m.save(t)
	m.emit(t, Action{Verb: Began})
	if t.Limits.Standby.Role.IsOwn() {
		m.claimStandby(t)
	}
	if !t.Limits.QuietPhase {
		m.stop(t, Why{Cause: NoQuietPhase})
		return
	}
	m.quiet(t, r.Old, DrainBegins)
	m.advanceRestart(t)
}

func (m *Machine) quiet(t *Target, workers []WorkerID, cause Cause) {
	wait, crashing := max(t.Restart.QuietEnds-m.now, 0), t.crashing(workers)
	if len(crashing) > 0 {
		m.emit(t, Action{Verb: QuietSkipped, Workers: crashing, Wait: wait})
	}
	if others := without(workers, crashing); len(others) > 0 {
		m.emit(t, Action{Verb: QuietWorkers, Workers: others, Why: Why{Cause: cause}, Wait: wait})
	}
}

func (w *Worker) predates(r *Restart) bool { return w.Born+clockTick <= r.Began }

// joinDrain places a worker that becomes ready during a restart. One that was
// already booting when the drain began must not be taken for the replacement.
func (m *Machine) joinDrain(t *Target, w Worker) {
	r := t.Restart
	if r == nil {
		return
	}
	if len(r.Earlier) > 0 && !w.predates(r.Earlier[0]) {
		m.concludeEarlier(t, Action{Outcome: Restarted, Continued: true})
	}
	sibling := w.predates(r) && (r.takes(w) || r.Handler == BySignal)
	if sibling {
		r.Expected++
	}
	switch {
	case !r.takes(w):
		if sibling {
			r.Bystanders = append(r.Bystanders, w.ID)
		}
	case r.State == Quiet:
		r.Old = append(r.Old, w.ID)
		m.quiet(t, []WorkerID{w.ID}, JoinsDrain)
	case sibling:
		r.Old = append(r.Old, w.ID)
		m.stop(t, Why{Cause: WasBooting})
	}
}

// On a starved host a signal can leave seconds after the decision, and that time is not the worker's to lose.
func (e Signalled) apply(m *Machine) {
	t := m.restarting(e.Key, e.Restart)
	switch {
	case t == nil:
	case t.State() == Quiet && t.Restart.Began == e.Decided:
		t.Restart.QuietEnds += m.now - e.Decided
	case t.State() == Stopping && t.Restart.StopSentAt == e.Decided:
		t.Restart.StopSentAt = m.now
	}
}

func (e Idle) apply(m *Machine) {
	if t := m.restarting(e.Key, e.Restart); t != nil && slices.Contains(t.Restart.Busy(), e.Worker) {
		t.Restart.idle, t.Restart.idleAt = append(t.Restart.idle, e.Worker), m.now
		if t.Restart.Hold == HoldForSiblings {
			t.Restart.stopCheck.again = m.now
		}
	}
}

func (m *Machine) advanceRestart(t *Target) {
	r := t.Restart
	m.followStandby(t)
	switch {
	case m.advanceRescues(t):
	case r.State == Starting:
		m.awaitReplacement(t)
	case len(r.Old) == 0:
		m.drained(t)
	case r.State == Quiet:
		m.endQuiet(t)
	case r.StopSentAt == 0:
		m.awaitSupervisor(t)
	case len(r.toldToStop()) == 0:
		m.stop(t, Why{Cause: JobsDone})
	case r.continuedAt != 0 && !m.due(r.continuedAt+exitTime):
	case !r.killSent && m.due(r.StopSentAt+t.killAfter()):
		m.killWhenSafe(t)
	}
}
