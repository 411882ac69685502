package restart

import (
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/workload"
)

// This file has what happens to a worker that has taken the last of its memory. It is suspended while its jobs are
// saved. Then it gets the chance to push them back itself, or it is killed and the agent pushes them back.

// stopSignalLag is how long a worker may take to act on its stop signal, and so to start its timeout.
const stopSignalLag = time.Second

// OutOfMemory says that a worker has taken the last of the room under a ceiling.
type OutOfMemory struct {
	Key    string
	Danger Danger
	// Size is the target's, by its measure.
	Size uint64
	// TooFast says that the rest would be gone before the worker could act on a signal.
	TooFast bool
	// Polled says that no probe would suspend the worker again in time, if it ran on.
	Polled bool
}

// outlasts says whether the rest of the room is enough for so long, or a probe holds the worker when it is not.
func (e OutOfMemory) outlasts(shutdown time.Duration) bool {
	return !e.Polled || float64(e.Danger.Rate)*shutdown.Seconds() < float64(e.Danger.Free)
}

// JobsSaved answers SaveJobs.
type JobsSaved struct {
	Key    string
	Worker WorkerID
	// Safe says that a kill would lose no job.
	Safe bool
	// NeedsPlacing says that a job must not simply go back to its queue, as it would if the worker pushed it back.
	NeedsPlacing bool
	// ShuttingDown says that the worker has acted on a stop signal.
	ShuttingDown bool
	// Relieved says that there is room again.
	Relieved bool
}

// rescue is not stored: the kernel continues a suspended worker when the agent dies.
type rescue struct {
	phase rescuePhase
	// cause and saved are the latest of each.
	cause OutOfMemory
	saved JobsSaved
	// toldToStop and waitedOut say which of its two chances the worker has had.
	toldToStop, waitedOut bool
	// since is when its suspension began, and until when awaitingTimeout ends.
	since, until Time
}

type rescuePhase int

const (
	notInRescue rescuePhase = iota
	saving
	deciding
	awaitingHeadroom
	// awaitingTimeout keeps a worker suspended while its timeout runs on. It then pushes its jobs back at once.
	awaitingTimeout
	shuttingDown
	killed
	// leftToKernel is a worker whose jobs a kill would lose. It runs on, as it would with no agent.
	leftToKernel
)

// Suspended says whether the machine wants the worker to stand still.
func (w *Worker) Suspended() bool {
	return slices.Contains([]rescuePhase{saving, deciding, awaitingHeadroom, awaitingTimeout}, w.rescue.phase)
}

// InRescue says whether the worker has run out of memory, and is about to give all of its own back.
func (w *Worker) InRescue() bool {
	return w.rescue.phase != notInRescue && w.rescue.phase != leftToKernel
}

// MayRescue says whether OutOfMemory would be acted on for this worker.
func (m *Machine) MayRescue(t *Target, w *Worker, now Time) bool {
	if w.rescue.phase == leftToKernel || w.unseen {
		return false
	}
	paused := now < max(m.pausedUntil, t.PausedUntil)
	return t.Draining(w.ID) ||
		t.Limits.OOMGuard && !t.Limits.DryRun && t.Limits.Handler != ByNobody && !w.QuietedExternally && !paused && !m.closing
}

func (e OutOfMemory) apply(m *Machine) {
	t := m.byKey[e.Key]
	if t == nil {
		return
	}
	w := t.Worker(e.Danger.Worker)
	if w == nil || !m.MayRescue(t, w, m.now) {
		return
	}
	t.Size = max(t.Size, e.Size)
	switch w.rescue.cause = e; w.rescue.phase {
	case notInRescue, shuttingDown:
		m.suspend(t, w)
	case awaitingTimeout:
		w.rescue.phase = deciding
	default:
		// Something goes on taking memory while the worker stands still, such as a job's subprocess.
		w.rescue.cause.TooFast = true
	}
}

func (m *Machine) suspend(t *Target, w *Worker) {
	if !w.Suspended() {
		w.rescue.since = m.now
	}
	w.rescue.phase = saving
	m.emit(t, Action{Verb: SuspendWorkers, Workers: []WorkerID{w.ID}})
	switch danger := w.rescue.cause.Danger; {
	case t.Restart == nil:
		t.danger = danger
		m.begin(t, OOMGuard, w)
	case t.Restart.State == Starting:
		t.danger = danger
		m.cutShort(t, OOMGuard, w)
	case !t.Draining(w.ID):
		r := t.Restart
		r.Old, r.Bystanders = append(r.Old, w.ID), without(r.Bystanders, []WorkerID{w.ID})
		if r.State == Stopping {
			m.stop(t, w.rescue.why(MemoryIsOut))
		}
	}
	t.Restart.OutOfMemory = true
	m.save(t)
	m.emit(t, Action{Verb: SaveJobs, Workers: []WorkerID{w.ID}, Why: w.rescue.why(MemoryIsOut)})
}

func (r *rescue) why(cause Cause) Why { return Why{Cause: cause, Danger: r.cause.Danger} }

func (e JobsSaved) apply(m *Machine) {
	if t := m.byKey[e.Key]; t != nil {
		if w := t.Worker(e.Worker); w != nil && w.rescue.phase == saving {
			e.Relieved = e.Relieved || w.rescue.saved.Relieved
			w.rescue.phase, w.rescue.saved = deciding, e
		}
	}
}

// advanceRescues says whether a worker is still suspended, and so cannot act on a signal.
func (m *Machine) advanceRescues(t *Target) (suspended bool) {
	for i := range t.Workers {
		switch w := &t.Workers[i]; {
		case w.rescue.phase == deciding && !m.due(t.headroomWork.pendingUntil):
			w.rescue.phase = awaitingHeadroom
		case w.rescue.phase == deciding, w.rescue.phase == awaitingHeadroom && w.rescue.saved.Relieved:
			m.decideRescue(t, w)
		case w.rescue.phase == awaitingHeadroom && m.due(t.headroomWork.pendingUntil):
			m.suspend(t, w) // anew, since what was found before the wait may no longer hold
		case w.rescue.phase == awaitingTimeout && m.due(w.rescue.until):
			m.resume(t, w, shuttingDown, TimeoutIsOver)
		}
		suspended = suspended || t.Workers[i].Suspended()
	}
	return suspended
}

func (m *Machine) decideRescue(t *Target, w *Worker) {
	r, saved := &w.rescue, w.rescue.saved
	switch {
	case w.CrashesOnSignals && (t.State() == Stopping || !saved.Relieved):
		m.endCrashing(t, w)
	case saved.Relieved:
		m.resume(t, w, notInRescue, RoomIsBack)
	case saved.Safe && saved.NeedsPlacing:
		m.killSaved(t, w, JobNeedsPlacing)
	case saved.Safe && (r.cause.TooFast || t.Limits.HasJobs && !r.cause.outlasts(t.Limits.Timeout)):
		m.killSaved(t, w, GrowsTooFast)
	case saved.Safe && t.Limits.HasJobs && t.Restart.StopSentAt != 0 && r.since >= t.Restart.StopSentAt+t.Limits.KillAfter:
		m.killSaved(t, w, MemoryIsOut) // it has had all its time to shut down, and only its jobs kept it from KILL
	case !r.toldToStop && !saved.ShuttingDown:
		r.toldToStop = true
		if t.Restart.StopSentAt == 0 {
			m.stop(t, r.why(MemoryIsOut))
		}
		m.resume(t, w, shuttingDown, MayPushBack)
	case m.mayAwaitTimeout(t, w):
		r.phase, r.waitedOut, r.until = awaitingTimeout, true, t.endOfTimeout(m.now)
		m.emit(t, Action{Verb: AwaitsTimeout, Workers: []WorkerID{w.ID}, Wait: max(r.until-m.now, 0)})
		m.due(max(r.until, m.now+1))
	case saved.Safe:
		m.killSaved(t, w, MemoryIsOut)
	default:
		m.resume(t, w, leftToKernel, KillWouldLoseJobs)
	}
}

// endOfTimeout is when a worker that is shutting down pushes its jobs back, at the latest.
func (t *Target) endOfTimeout(now Time) Time {
	if sent := t.Restart.StopSentAt; sent != 0 {
		now = min(now, sent+stopSignalLag)
	}
	return now + t.Limits.Timeout
}

func (m *Machine) mayAwaitTimeout(t *Target, w *Worker) bool {
	r, limits := &w.rescue, &t.Limits
	// A supervisor's watchdog ends when it learns that the worker is stopping.
	watched := limits.LongestSuspension != 0 && limits.LongestSuspension < t.endOfTimeout(m.now)-m.now &&
		t.Restart.run.State != workload.RunStopping
	switch {
	case r.waitedOut || watched || !limits.HasJobs || limits.ShortStopTimeout:
		return false
	case r.saved.Safe:
		// Others under the ceiling would have no room for all that time.
		return r.saved.ShuttingDown && !r.cause.Danger.Shared && !m.closing
	}
	// The log may be why the jobs are not safe, and then it does not show the shutdown either.
	return r.saved.ShuttingDown || !r.cause.TooFast
}

func (m *Machine) resume(t *Target, w *Worker, next rescuePhase, cause Cause) {
	m.emit(t, Action{Verb: ContinueWorkers, Workers: []WorkerID{w.ID}, Why: w.rescue.why(cause)})
	r := t.Restart
	// A stop signal that has come meanwhile reaches the worker only now, so its time to shut down begins now.
	r.continuedAt = m.now
	if r.StopSentAt >= w.rescue.since && r.StopSentAt < m.now && cause != TimeoutIsOver {
		r.StopSentAt = m.now
		m.save(t)
	}
	w.rescue.phase, w.rescue.saved = next, (JobsSaved{})
	if next == notInRescue {
		w.rescue = rescue{}
	}
}

func (m *Machine) killSaved(t *Target, w *Worker, cause Cause) {
	w.rescue.phase = killed
	if r := t.Restart; len(r.Old) == 1 {
		r.State, r.StopSentAt, r.lastToStop, r.killSent = Stopping, m.now, nil, true
		m.save(t)
	}
	m.emit(t, Action{Verb: KillWorkers, Workers: []WorkerID{w.ID}, Why: w.rescue.why(cause)})
}
