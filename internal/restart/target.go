// Package restart decides when and how targets are restarted.
//
// It is a pure state machine: events that carry their own time go in, and
// actions come out as values. It does no I/O, reads no clock and writes no log.
package restart

import (
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/workload"
)

// Time is an instant on the monotonic clock, which outlasts the agent and
// ignores jumps of the wall clock. Zero means "not set".
type Time = time.Duration

// State is where a target stands in its life.
type State string

// The states, in the order in which a target passes them.
const (
	Watching State = "watching"
	Grace    State = "grace"
	Queued   State = "queued"
	Quiet    State = "quiet"
	Stopping State = "stopping"
	Starting State = "starting"
)

// Handler is the way in which a target's workers are replaced.
type Handler string

// The handlers.
const (
	BySupervisor Handler = "unit"   // the supervisor restarts the whole target
	BySignal     Handler = "signal" // the worker's own supervisor replaces it
	ByNobody     Handler = "report" // nothing would replace it, so it is left alone
)

// WorkerID names one process for good. Its start is on the kernel's boot clock, which runs ahead of Time by every suspend of the host.
type WorkerID = workload.ID

// Worker is a ready worker.
type Worker struct {
	ID WorkerID `json:"id"`
	// Born is when it started.
	Born Time `json:"born"`
	// Group is shared by workers that can only be replaced together.
	Group    int    `json:"group"`
	Instance string `json:"instance"`
	// BootSize is the target's size when this worker became ready; 0 if nobody saw it.
	BootSize uint64 `json:"boot_size"`
	// Jitter, from 0 to 1, spreads the restarts of workers that started together.
	Jitter float64 `json:"jitter"`
	// QuietedExternally says that someone else has quieted it.
	QuietedExternally bool `json:"quieted_externally"`

	// CrashesOnSignals says that it would die of the quiet signal or the stop signal, and lose its jobs.
	CrashesOnSignals bool `json:"crashes_on_signals,omitempty"`

	// HadStopSignal is about anyone's.
	HadStopSignal bool `json:"had_stop_signal,omitempty"`

	// unseen is set from Restored until Ready, since someone may have quieted it while no agent ran.
	unseen bool
	rescue rescue
}

// Target is all that the machine knows of one target. Only the machine changes it.
// Its JSON form is stored, so renaming a field takes a new version of the state.
type Target struct {
	Key      string   `json:"key"`
	Limits   Limits   `json:"limits"`
	Workers  []Worker `json:"workers"`
	Size     uint64   `json:"size"`
	Largest  WorkerID `json:"largest"`
	Restarts int      `json:"restarts"`
	// CountedSince is when Restarts was 0, or is 0 itself if that is not known.
	CountedSince Time `json:"counted_since,omitempty"`
	// Program is the same for a scope and for the one that replaces it under a new name.
	Program string `json:"program,omitempty"`

	OverSince Time `json:"over_since"`
	// Committed is the worker whose grace cannot be cancelled, in legacy mode.
	Committed WorkerID `json:"committed"`

	// Requested is the worker whose restart an operator has asked for, once that is safe.
	Requested WorkerID `json:"requested,omitzero"`

	QueuedAt Time `json:"queued_at"`
	Waiting  Wait `json:"waiting"`
	// PutOffAt is when a protected job first stood in the way of this restart.
	PutOffAt Time `json:"put_off_at"`
	// Slot is held from before the lease and the standby until the replacement is ready.
	Slot bool `json:"slot"`
	// TurnEnds is when a tenant's turn has lasted for HostTurn. With TurnLapsed it holds up only the tenant's own targets.
	TurnEnds   Time    `json:"turn_ends,omitempty"`
	TurnLapsed bool    `json:"turn_lapsed,omitempty"`
	Standby    Standby `json:"standby,omitzero"`
	// OriginalStopped says that it is a temporary standby, and that an operator or a deploy has stopped what it stands in for.
	OriginalStopped bool `json:"original_stopped,omitempty"`

	PausedUntil  Time          `json:"paused_until"`
	Backoff      time.Duration `json:"backoff"`
	BackoffUntil Time          `json:"backoff_until"`

	Restart *Restart `json:"restart"`
	// Headroom is set from before its ceiling is raised until that is back.
	Headroom *workload.Headroom `json:"headroom,omitempty"`

	danger       Danger
	headroomWork headroomWork
	leased       bool
	measureAsked Time
	jobs         jobsCheck
	standbyCheck question
	reported     map[Reason]Time
}

// question is something that the machine asks the agent, perhaps again and again.
type question struct {
	open  bool
	again Time
}

// State says where the target stands.
func (t *Target) State() State {
	switch {
	case t.Restart != nil:
		return t.Restart.State
	case t.QueuedAt != 0:
		return Queued
	case t.OverSince != 0:
		return Grace
	}
	return Watching
}

// Deadline is when the present state ends at the latest, or 0.
func (t *Target) Deadline() Time {
	r := t.Restart
	switch state := t.State(); {
	case state == Grace:
		return t.OverSince + t.Limits.Grace
	case state == Queued && t.Waiting == ForBackoff:
		return t.BackoffUntil
	case state == Queued && t.Waiting == ForJob:
		return t.PutOffAt + t.Limits.ProtectFor
	case state == Queued && t.Waiting == ForCutJob:
		return t.jobs.at + t.jobs.Spared
	case state == Quiet && r.Hold == HoldForCutJob:
		return r.SparedUntil
	case state == Quiet && r.Hold != "":
		return r.lastStop()
	case state == Quiet:
		return r.QuietEnds
	case state == Stopping && r.killPutOff:
		return t.lastKill()
	case state == Stopping && r.StopSentAt != 0 && t.killAfter() < workload.NoTimeout:
		return r.StopSentAt + t.killAfter()
	case state == Starting && !r.Failed:
		return r.ReadyBy
	}
	return 0
}

// Endangered says that its last size came with a Danger.
func (t *Target) Endangered() bool { return t.danger != Danger{} }

// isUrgent says whether a restart for this reason waits for no turn.
func (t *Target) isUrgent(reason Reason) bool {
	return reason == HardLimit || reason == OOMGuard && t.danger.Urgent
}

// Worker returns the ready worker with this identity, or nil.
func (t *Target) Worker(id WorkerID) *Worker {
	if i := slices.IndexFunc(t.Workers, func(w Worker) bool { return w.ID == id }); i >= 0 {
		return &t.Workers[i]
	}
	return nil
}

// Draining says whether the worker is being drained by the agent.
func (t *Target) Draining(id WorkerID) bool {
	return t.Restart != nil && slices.Contains(t.Restart.Old, id)
}

// over says whether a size passes a limit, where 0 turns the limit off.
func over(size, limit uint64) bool { return limit != 0 && size > limit }
