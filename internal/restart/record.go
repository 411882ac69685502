package restart

import (
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/workload"
)

// ID names a restart.
type ID uint64

// Restart is one restart in progress.
type Restart struct {
	// ID tells it from every other restart of this machine. It is not stored: whoever restores restarts numbers them.
	ID      ID       `json:"-"`
	State   State    `json:"state"`
	Reason  Reason   `json:"reason"`
	Handler Handler  `json:"handler"`
	Worker  WorkerID `json:"worker"` // the one that caused it
	Group   int      `json:"group"`
	Size    uint64   `json:"size"`
	Limit   uint64   `json:"limit"`
	// Danger is set for OOMGuard.
	Danger Danger `json:"danger,omitzero"`
	// Standby is the key of the one that took its jobs, and Headroom is what was added to its ceiling.
	Standby  string `json:"standby,omitempty"`
	Headroom uint64 `json:"headroom,omitempty"`
	// SurgedTo names the replacement that has taken its jobs, and Removed says that the target has been removed in its favour.
	SurgedTo string `json:"surged_to,omitempty"`
	Removed  bool   `json:"removed,omitempty"`
	// WorkerAge is the age of that worker when it began.
	WorkerAge time.Duration `json:"worker_age"`
	// OverFor is how long the target had been over its soft limit.
	OverFor  time.Duration `json:"over_for"`
	Instance string        `json:"instance"`
	// Old holds the drained workers that have yet to exit.
	Old []WorkerID `json:"old"`
	// Expected is the number of ready workers that ends the restart.
	Expected int `json:"expected"`
	// Inherited is the number that was still expected by a restart which this one cut short.
	Inherited int `json:"inherited"`
	// Bystanders holds the ready workers that it leaves alone.
	Bystanders []WorkerID `json:"bystanders"`
	// KillAfter is the least time from the stop signal to the kill, whatever a later policy says.
	KillAfter time.Duration `json:"kill_after"`

	Began     Time `json:"began"`
	QuietEnds Time `json:"quiet_ends"`
	// Extension is what an operator has added to shutdown_wait, and Shortened says that the agent's own stop has cut that short.
	Extension time.Duration `json:"extension,omitempty"`
	Shortened bool          `json:"shortened,omitempty"`
	// ProtectUntil is how long a protected job may put the stop signal off, or 0.
	ProtectUntil Time `json:"protect_until,omitempty"`
	// SparedUntil is the same for a job that has been cut short before.
	SparedUntil Time `json:"spared_until,omitempty"`
	// Hold is why the stop signal is being put off, or is empty.
	Hold Hold `json:"hold,omitempty"`
	// AskedAt is when the supervisor was asked to stop it, and StopSentAt when the stop signal is known to have gone out.
	AskedAt    Time `json:"asked_at"`
	StopSentAt Time `json:"stop_sent_at"`
	GoneAt     Time `json:"gone_at"`
	// Killed says that a worker has outlived kill_after, and OutOfMemory that one has taken the last of its memory.
	Killed      bool `json:"killed"`
	OutOfMemory bool `json:"out_of_memory,omitempty"`

	ReadyBy   Time `json:"ready_by"`
	Starts    int  `json:"starts"`
	NextStart Time `json:"next_start"`
	// Boots counts the instances that have begun since the drain.
	Boots        int    `json:"boots"`
	LastInstance string `json:"last_instance"`
	// LastExit is how the last of those ended.
	LastExit workload.Exit `json:"last_exit,omitzero"`

	OperatorStopped bool `json:"operator_stopped"`
	Superseded      bool `json:"superseded"`
	// QuietedByOthers says that a deploy has sent its own quiet signal during the drain.
	QuietedByOthers bool `json:"quieted_by_others,omitempty"`
	// Failed says that the replacement is overdue, which halts the rule's soft restarts.
	Failed bool `json:"failed"`

	// Earlier holds the restarts that this one cut short and that still lack their replacement, oldest first.
	Earlier []*Restart `json:"earlier,omitempty"`

	run           workload.Run
	delayReported bool
	// idle holds the old workers that are known to hold no job, and idleAt is when the last of them became so.
	idle   []WorkerID
	idleAt Time
	// continuedAt is when a suspended worker was last continued, or 0.
	continuedAt Time
	// stopCheck is about the first stop signal.
	stopCheck question
	// The rest holds since the last stop signal, which the workers of lastToStop did not get.
	lastToStop           []WorkerID
	killPutOff, killSent bool
}

// Copy returns a copy that shares no memory with the restart.
func (r *Restart) Copy() *Restart {
	if r == nil {
		return nil
	}
	c := *r
	c.Old, c.Bystanders, c.idle, c.lastToStop, c.Earlier = slices.Clone(r.Old), slices.Clone(r.Bystanders), slices.Clone(r.idle), slices.Clone(r.lastToStop), nil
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
