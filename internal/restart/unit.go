// Package restart decides when and how units are restarted.
//
// It is a pure state machine: events that carry their own time go in, and
// actions come out as values. It does no I/O, reads no clock and writes no log.
package restart

import (
	"cmp"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/policy"
)

// Time is an instant on the monotonic clock, which outlasts the agent and
// ignores jumps of the wall clock. Zero means "not set".
type Time = time.Duration

// State is where a unit stands in its life.
type State string

// The states, in the order in which a unit passes them.
const (
	Watching State = "watching"
	Grace    State = "grace"
	Queued   State = "queued"
	Quiet    State = "quiet"
	Stopping State = "stopping"
	Starting State = "starting"
)

// Reason is the cause of a restart.
type Reason string

// The first two reasons keep GitLab's names.
const (
	SoftLimit   Reason = "rss_memory_soft_limit"
	HardLimit   Reason = "rss_memory_hard_limit"
	MaxAge      Reason = "max_age"
	OnRequest   Reason = "requested"
	StandbyDone Reason = "standby_done"
)

// Outcome is how a restart ended.
type Outcome string

// The outcomes.
const (
	Restarted  Outcome = "restarted"
	Stopped    Outcome = "stopped"    // by its operator
	Superseded Outcome = "superseded" // someone else restarted it first
	Failed     Outcome = "failed"
)

// Handler is the way in which a unit's workers are replaced.
type Handler string

// The handlers.
const (
	BySystemd Handler = "unit"   // systemd restarts the whole unit
	BySignal  Handler = "signal" // the worker's own supervisor replaces it
	ByNobody  Handler = "report" // nothing would replace it, so it is left alone
)

// Wait names what keeps a restart that is due from beginning.
type Wait string

// The things that a queued unit waits for.
const (
	ForPause       Wait = "the end of the pause"
	ForBackoff     Wait = "the end of the back-off"
	ForAgent       Wait = "the agent to be started again"
	ForSlot        Wait = "a free slot"
	ForReplacement Wait = "a failed replacement to come up"
	ForLease       Wait = "the lease"
	ForStandby     Wait = "the standby"
	ForJob         Wait = "a protected job"
	ForOperator    Wait = "an operator, since it is only reported"
)

// Hold names what keeps TERM from a worker that still runs jobs at the end of shutdown_wait.
type Hold string

// The holds.
const (
	HoldForRedis       Hold = "redis"         // the jobs could not be pushed back
	HoldForJob         Hold = "protected_job" // it began just before TSTP
	HoldForStopTimeout Hold = "stop_timeout"  // see Limits.ShortStopTimeout
	HoldForSiblings    Hold = "siblings"      // see Limits.ExitEndsOthers
)

// Limits is what the machine needs of a unit's rule and of its systemd settings.
type Limits struct {
	Rule          string         `json:"rule"`
	Kind          policy.Kind    `json:"kind"`
	Measure       policy.Measure `json:"measure"`
	Soft          uint64         `json:"soft"`
	Hard          uint64         `json:"hard"`
	Grace         time.Duration  `json:"grace"`
	CheckInterval time.Duration  `json:"check_interval"`
	ShutdownWait  time.Duration  `json:"shutdown_wait"`
	KillAfter     time.Duration  `json:"kill_after"`
	KillLeeway    time.Duration  `json:"kill_leeway"` // added to KillAfter while a worker may hold jobs
	MaxAge        time.Duration  `json:"max_age"`
	ProtectFor    time.Duration  `json:"protect_for"`
	MaxConcurrent int            `json:"max_concurrent"`
	Legacy        bool           `json:"legacy"`
	DryRun        bool           `json:"dry_run"`
	Lease         bool           `json:"lease"`
	Standby       string         `json:"standby"` // the spare unit's ID
	Handler       Handler        `json:"handler"`
	// SafeStop says that systemd's own restart lets an idle worker shut down in order.
	SafeStop bool `json:"safe_stop"`
	// ShortStopTimeout says that after anyone's TERM systemd kills a worker before that pushes its jobs back.
	ShortStopTimeout bool `json:"short_stop_timeout,omitempty"`
	// ExitEndsOthers says that the workers' parent may kill all of them when the first one exits.
	ExitEndsOthers bool `json:"exit_ends_others,omitempty"`
	// Service says that systemd can start the unit again if it goes down.
	Service bool `json:"service"`
}

// WorkerID names one process for good: pids are reused, but not within one clock tick.
type WorkerID struct {
	PID int `json:"pid"`
	// Started is on the kernel's boot clock, which runs ahead of Time by every suspend of the host.
	Started time.Duration `json:"started"`
}

// Worker is a ready worker.
type Worker struct {
	ID WorkerID `json:"id"`
	// Born is when it started. A record that lacks it has only ID.Started.
	Born Time `json:"born,omitempty"`
	// Group is shared by workers that can only be replaced together.
	Group      int    `json:"group"`
	Invocation string `json:"invocation"`
	// BootSize is the unit's size when this worker became ready; 0 if nobody saw it.
	BootSize uint64 `json:"boot_size"`
	// Jitter, from 0 to 1, spreads the restarts of workers that started together.
	Jitter float64 `json:"jitter"`
	// Foreign says that someone else has quieted it.
	Foreign bool `json:"foreign"`
}

func (w *Worker) born() Time { return cmp.Or(w.Born, w.ID.Started) }

// Unit is all that the machine knows of one unit. Only the machine changes it.
// Its JSON form is stored, so a field may be added but never renamed.
type Unit struct {
	ID       string   `json:"id"`
	Limits   Limits   `json:"limits"`
	Workers  []Worker `json:"workers"`
	Size     uint64   `json:"size"`
	Largest  WorkerID `json:"largest"`
	Restarts int      `json:"restarts"`
	// Program is the same for a scope and for the one that replaces it under a new name.
	Program string `json:"program,omitempty"`

	OverSince Time `json:"over_since"`
	// Condemned is the worker whose grace cannot be cancelled, in legacy mode.
	Condemned WorkerID `json:"condemned"`

	QueuedAt Time `json:"queued_at"`
	Waiting  Wait `json:"waiting"`
	// PutOffAt is when a protected job first stood in the way of this restart.
	PutOffAt Time `json:"put_off_at"`
	// Slot is held from before the lease and the standby until the replacement is ready.
	Slot bool `json:"slot"`
	// Spare is the standby that this unit must stop when it is done with it.
	Spare string `json:"spare"`
	// SpareDeadline is set once the standby has been asked for under this slot.
	SpareDeadline Time `json:"spare_deadline"`
	SpareFailed   bool `json:"spare_failed"`

	PausedUntil  Time          `json:"paused_until"`
	Backoff      time.Duration `json:"backoff"`
	BackoffUntil Time          `json:"backoff_until"`

	Restart *Restart `json:"restart"`

	leased       bool
	measureAsked Time
	protect      protectCheck
	spareCheck   question
	reported     map[Reason]Time
}

// Restart is one restart in progress.
type Restart struct {
	State   State    `json:"state"`
	Reason  Reason   `json:"reason"`
	Handler Handler  `json:"handler"`
	Worker  WorkerID `json:"worker"` // the one that caused it
	Group   int      `json:"group"`
	Size    uint64   `json:"size"`
	Limit   uint64   `json:"limit"`
	// OverFor is how long the unit had been over its soft limit.
	OverFor    time.Duration `json:"over_for"`
	Invocation string        `json:"invocation"`
	// Old holds the drained workers that have yet to exit.
	Old []WorkerID `json:"old"`
	// Expected is the number of ready workers that ends the restart.
	Expected int `json:"expected"`
	// Inherited is the number that was still expected by a restart which this one cut short.
	Inherited int `json:"inherited"`
	// Bystanders holds the ready workers that it leaves alone.
	Bystanders []WorkerID `json:"bystanders"`
	// KillAfter is the least time from TERM to KILL, whatever a later policy says.
	KillAfter time.Duration `json:"kill_after"`

	Began     Time `json:"began"`
	QuietEnds Time `json:"quiet_ends"`
	// ProtectUntil is how long a protected job may put TERM off, or 0.
	ProtectUntil Time `json:"protect_until,omitempty"`
	// AskedAt is when systemd was asked to stop it, and TermAt when TERM is known to have gone out.
	AskedAt Time `json:"asked_at"`
	TermAt  Time `json:"term_at"`
	GoneAt  Time `json:"gone_at"`
	Killed  bool `json:"killed"`

	ReadyBy   Time `json:"ready_by"`
	Starts    int  `json:"starts"`
	NextStart Time `json:"next_start"`
	// Boots counts the invocations that have begun since the drain.
	Boots          int    `json:"boots"`
	LastInvocation string `json:"last_invocation"`

	OperatorStopped bool `json:"operator_stopped"`
	Superseded      bool `json:"superseded"`
	// Failed says that the replacement is overdue, which halts the rule's soft restarts.
	Failed bool `json:"failed"`

	// Earlier holds the restarts that this one cut short and that still lack their replacement, oldest first.
	Earlier []*Restart `json:"earlier,omitempty"`

	run Run
	// idle holds the old workers that are known to hold no job, and idleAt is when the last of them became so.
	idle   []WorkerID
	idleAt Time
	// stopCheck and hold are about the first TERM.
	stopCheck question
	hold      Hold
	// The rest holds since the last TERM, which the workers of lastToStop did not get.
	lastToStop           []WorkerID
	killPutOff, killSent bool
}

// question is something that the machine asks the agent, perhaps again and again.
type question struct {
	open  bool
	again Time
}

// State says where the unit stands.
func (u *Unit) State() State {
	switch {
	case u.Restart != nil:
		return u.Restart.State
	case u.QueuedAt != 0:
		return Queued
	case u.OverSince != 0:
		return Grace
	}
	return Watching
}

// Deadline is when the present state ends at the latest, or 0.
func (u *Unit) Deadline() Time {
	r := u.Restart
	switch state := u.State(); {
	case state == Grace:
		return u.OverSince + u.Limits.Grace
	case state == Queued && u.Waiting == ForBackoff:
		return u.BackoffUntil
	case state == Queued && u.Waiting == ForJob:
		return u.PutOffAt + u.Limits.ProtectFor
	case state == Quiet && r.hold != "":
		return r.lastTerm()
	case state == Quiet:
		return r.QuietEnds
	case state == Stopping && r.killPutOff:
		return u.lastKill()
	case state == Stopping && r.TermAt != 0:
		return r.TermAt + u.killAfter()
	case state == Starting && !r.Failed:
		return r.ReadyBy
	}
	return 0
}

// Worker returns the ready worker with this identity, or nil.
func (u *Unit) Worker(id WorkerID) *Worker {
	if i := slices.IndexFunc(u.Workers, func(w Worker) bool { return w.ID == id }); i >= 0 {
		return &u.Workers[i]
	}
	return nil
}

// Draining says whether the worker is being drained by the agent.
func (u *Unit) Draining(id WorkerID) bool {
	return u.Restart != nil && slices.Contains(u.Restart.Old, id)
}

// Busy lists the old workers that may still hold jobs.
func (r *Restart) Busy() []WorkerID { return without(r.Old, r.idle) }

func without(ids, drop []WorkerID) []WorkerID {
	return slices.DeleteFunc(slices.Clone(ids), func(id WorkerID) bool { return slices.Contains(drop, id) })
}

// over says whether a size passes a limit, where 0 turns the limit off.
func over(size, limit uint64) bool { return limit != 0 && size > limit }
