package restart

import (
	"time"

	"github.com/memkiller/memkiller/internal/workload"
)

// Verb says what an Action is.
type Verb string

// Things for the agent to do, in the order given.
const (
	// Save stores the target. It comes before any signal, so that an agent
	// that dies at any point leaves no quiet worker unrecorded.
	Save            Verb = "save"
	Forget          Verb = "forget"
	Measure         Verb = "measure"       // answered by Measured
	CheckJobs       Verb = "check_jobs"    // answered by JobsChecked
	CheckStop       Verb = "check_stop"    // answered by StopChecked
	CheckStandby    Verb = "check_standby" // answered by StandbyChecked
	QuietWorkers    Verb = "quiet"         // answered by Signalled
	StopWorkers     Verb = "stop"          // answered by Signalled
	KillWorkers     Verb = "kill"
	SuspendWorkers  Verb = "suspend"
	SaveJobs        Verb = "save_jobs" // answered by JobsSaved
	ContinueWorkers Verb = "continue"
	RestartTarget   Verb = "restart_target" // unless it is no longer the drained instance
	StartTarget     Verb = "start_target"
	StopTarget      Verb = "stop_target"
	StopStandby     Verb = "stop_standby" // one that never became ready
	ReadCeiling     Verb = "read_ceiling"
	RaiseCeiling    Verb = "raise_ceiling"
	RestoreCeiling  Verb = "restore_ceiling"
)

// Things for the agent to report.
const (
	GraceStarted     Verb = "grace_started"
	GraceCancelled   Verb = "grace_cancelled"
	Enqueued         Verb = "queued"
	Waits            Verb = "waits"
	Began            Verb = "began"
	Reported         Verb = "reported"        // a restart that is due but only logged
	RequestDropped   Verb = "request_dropped" // one that was waiting for its turn
	QuietSkipped     Verb = "quiet_skipped"   // since the worker would crash
	DrainExtended    Verb = "drain_extended"
	DrainShortened   Verb = "drain_shortened"
	StopPutOff       Verb = "stop_put_off"
	KillPutOff       Verb = "kill_put_off"
	AwaitsTimeout    Verb = "awaits_timeout"
	Drained          Verb = "drained"
	Overdue          Verb = "overdue"
	Ended            Verb = "ended"
	BacksOff         Verb = "backs_off"
	FoundQuiet       Verb = "quieted_externally"
	StandbySkipped   Verb = "standby_skipped"
	SuccessorIsReady Verb = "successor_is_ready"
	StartDelayed     Verb = "start_delayed" // by the supervisor's own back-off
	HeadroomSkipped  Verb = "headroom_skipped"
	CeilingIsBack    Verb = "ceiling_is_back"
)

// Action is one thing to do or to report. It shares no memory with the machine. Fields that its verb has no use for are zero.
type Action struct {
	Verb Verb
	Key  string
	// Restart is the one that it belongs to, as that stood at the time.
	Restart *Restart
	Workers []WorkerID
	Why     Why
	// Reason is why a target joins the queue, and WaitsFor what holds it there.
	Reason   Reason
	WaitsFor Wait
	// Standby is the key of the standby that it is about.
	Standby  string
	Headroom workload.Headroom
	Outcome  Outcome
	// Successor is the target that has taken the place of this one, under another key.
	Successor string
	// Continued says that a later restart of the target, which cut this one short, goes on.
	Continued bool
	Size      uint64
	Limit     uint64
	// Wait is the longest time until the next step.
	Wait time.Duration
}
