package restart

import "time"

// Verb says what an Action is.
type Verb string

// Things for the agent to do, in the order given.
const (
	// Save stores the unit. It comes before any signal, so that an agent
	// that dies at any point leaves no quiet worker unrecorded.
	Save        Verb = "save"
	Forget      Verb = "forget"
	Measure     Verb = "measure"     // answered by Measured
	CheckJobs   Verb = "check_jobs"  // answered by JobsChecked
	CheckStop   Verb = "check_stop"  // answered by StopChecked; Workers are those that may hold jobs
	CheckSpare  Verb = "check_spare" // answered by SpareChecked
	SendTSTP    Verb = "TSTP"        // answered by Signalled
	SendTERM    Verb = "TERM"        // answered by Signalled
	SendKILL    Verb = "KILL"
	RestartUnit Verb = "restart_unit" // unless it is no longer the drained invocation
	StartUnit   Verb = "start_unit"
	StopUnit    Verb = "stop_unit"
	StopSpare   Verb = "stop_spare" // a standby that never became ready
)

// Things for the agent to tell.
const (
	GraceStarted   Verb = "grace_started"
	GraceCancelled Verb = "grace_cancelled"
	Enqueued       Verb = "queued"
	Waits          Verb = "waits"
	Began          Verb = "began"
	Reported       Verb = "reported" // a restart that is due but only logged
	TermPutOff     Verb = "term_put_off"
	KillPutOff     Verb = "kill_put_off"
	Drained        Verb = "drained"
	Overdue        Verb = "overdue"
	Ended          Verb = "ended"
	BacksOff       Verb = "backs_off"
	ForeignQuiet   Verb = "foreign_quiet"
	SpareSkipped   Verb = "spare_skipped"
)

// Action is one thing to do or to tell. Fields that its verb has no use for are zero.
type Action struct {
	Verb    Verb
	Unit    string
	Restart *Restart
	Workers []WorkerID
	Why     string
	Outcome Outcome
	// Successor is the unit that has taken the place of this one, under another name.
	Successor string
	Hold      Hold
	Size      uint64
	Limit     uint64
	// Wait is the longest time until the next step.
	Wait time.Duration
}
