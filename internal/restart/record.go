package restart

import (
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/workload"
)

// ID names a restart.
type ID uint64

// Restart is one restart in progress. Its JSON form is stored.
type Restart struct {
	// ID tells it from every other restart of this machine. It is not stored: whoever restores restarts numbers them.
	ID      ID      `json:"-"`
	State   State   `json:"state"`
	Handler Handler `json:"handler"`
	Began   Time    `json:"began"`
	// Old holds the drained workers that have yet to exit, and Bystanders the ready ones that it leaves alone.
	Old        []WorkerID `json:"old"`
	Bystanders []WorkerID `json:"bystanders"`
	Trigger
	Help
	QuietPhase
	StopPhase
	StartPhase
	Interference
	// Earlier holds the restarts that this one cut short and that still lack their replacement, oldest first.
	Earlier []*Restart `json:"earlier,omitempty"`

	run workload.Run
}

// Trigger is what has caused a restart.
type Trigger struct {
	Reason Reason `json:"reason"`
	Size   uint64 `json:"size"`
	Limit  uint64 `json:"limit"`
	// Danger is set for OOMGuard, and OverFor is how long the target had been over its soft limit.
	Danger  Danger        `json:"danger,omitzero"`
	OverFor time.Duration `json:"over_for"`
	// The rest is about the worker that has caused it, as that was then.
	Worker    WorkerID      `json:"worker"`
	WorkerAge time.Duration `json:"worker_age"`
	Group     int           `json:"group"`
	Instance  string        `json:"instance"`
}

// Help is what has eased a restart.
type Help struct {
	// Standby is the key of the one that took its jobs, and Successor the name of one that stays.
	Standby   string `json:"standby,omitempty"`
	Successor string `json:"successor,omitempty"`
	// HandedOver says that the target has been ended in favour of that successor.
	HandedOver bool `json:"handed_over,omitempty"`
	// Headroom is what was added to its ceiling.
	Headroom uint64 `json:"headroom,omitempty"`
}

// QuietPhase lasts from the quiet signal to the stop signal.
type QuietPhase struct {
	QuietEnds Time `json:"quiet_ends"`
	// Extension is what an operator has added to shutdown_wait, and Shortened says that the agent's own stop has cut that short.
	Extension time.Duration `json:"extension,omitempty"`
	Shortened bool          `json:"shortened,omitempty"`
	// ProtectUntil is how long a protected job may put the stop signal off, and SparedUntil one that has been cut short before.
	ProtectUntil Time `json:"protect_until,omitempty"`
	SparedUntil  Time `json:"spared_until,omitempty"`
	// Hold is why the stop signal is being put off, or is empty.
	Hold Hold `json:"hold,omitempty"`

	// idle holds the old workers that are known to hold no job, and idleAt is when the last of them became so.
	idle      []WorkerID
	idleAt    Time
	stopCheck question
}

// StopPhase lasts from the stop signal to the last exit.
type StopPhase struct {
	// AskedAt is when the supervisor was asked to stop it, and StopSentAt when the stop signal is known to have gone out.
	AskedAt    Time `json:"asked_at"`
	StopSentAt Time `json:"stop_sent_at"`
	// KillAfter is the least time from the stop signal to the kill, whatever a later policy says.
	KillAfter time.Duration `json:"kill_after"`
	// Killed says that a worker has outlived kill_after, and OutOfMemory that one has taken the last of its memory.
	Killed      bool `json:"killed"`
	OutOfMemory bool `json:"out_of_memory,omitempty"`

	// continuedAt is when a suspended worker was last continued, or 0.
	continuedAt Time
	// The rest holds since the last stop signal, which the workers of lastToStop did not get.
	lastToStop           []WorkerID
	killPutOff, killSent bool
}

// StartPhase lasts from the last exit until the replacement is ready.
type StartPhase struct {
	GoneAt  Time `json:"gone_at"`
	ReadyBy Time `json:"ready_by"`
	// Expected is the number of ready workers that ends the restart. Inherited is that of one which this has cut short.
	Expected  int  `json:"expected"`
	Inherited int  `json:"inherited"`
	Starts    int  `json:"starts"`
	NextStart Time `json:"next_start"`
	// Boots counts the instances that have begun since the drain, and LastExit is how the last of those ended.
	Boots        int           `json:"boots"`
	LastInstance string        `json:"last_instance"`
	LastExit     workload.Exit `json:"last_exit,omitzero"`
	// Failed says that the replacement is overdue, which halts the rule's soft restarts.
	Failed bool `json:"failed"`

	delayReported bool
}

// Interference is what an operator or a deploy has done to the target meanwhile.
type Interference struct {
	OperatorStopped bool `json:"operator_stopped"`
	Superseded      bool `json:"superseded"`
	QuietedByOthers bool `json:"quieted_by_others,omitempty"`
}

// Copy returns a copy that shares no memory with the restart.
func (r *Restart) Copy() *Restart {
	if r == nil {
		return nil
	}
	c := *r
	c.Old, c.Bystanders = slices.Clone(r.Old), slices.Clone(r.Bystanders)
	c.idle, c.lastToStop = slices.Clone(r.idle), slices.Clone(r.lastToStop)
	c.Earlier = nil
	for _, earlier := range r.Earlier {
		c.Earlier = append(c.Earlier, earlier.Copy())
	}
	return &c
}

// Busy lists the old workers that may still hold jobs.
func (r *Restart) Busy() []WorkerID { return without(r.Old, r.idle) }

// StoppedByOthers says that the supervisor is stopping the workers, and not at the agent's request.
func (r *Restart) StoppedByOthers() bool {
	return r.AskedAt == 0 && (r.Superseded || r.OperatorStopped || r.run.State == workload.RunStopping)
}

func without(ids, drop []WorkerID) []WorkerID {
	return slices.DeleteFunc(slices.Clone(ids), func(id WorkerID) bool { return slices.Contains(drop, id) })
}
