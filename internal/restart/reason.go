package restart

// These are values, some of them stored. Package report puts them into words.

// Reason is the cause of a restart.
type Reason string

// The first two reasons keep GitLab's names.
const (
	SoftLimit   Reason = "rss_memory_soft_limit"
	HardLimit   Reason = "rss_memory_hard_limit"
	OOMGuard    Reason = "oom_guard"
	MaxAge      Reason = "max_age"
	OnRequest   Reason = "requested"
	StandbyDone Reason = "standby_done"
)

// IsMemory says that the target's size is the reason.
func (r Reason) IsMemory() bool { return r == SoftLimit || r == HardLimit || r == OOMGuard }

// Danger is a worker whose growth is taking its target to a ceiling.
type Danger struct {
	Worker WorkerID `json:"worker"`
	// Group is the cgroup that has the ceiling, or empty for the host. Shared says that it holds more than the target.
	Group   string `json:"group"`
	Shared  bool   `json:"shared"`
	Free    uint64 `json:"free"`
	Ceiling uint64 `json:"ceiling"`
	// Throttles says that the ceiling is memory.high.
	Throttles bool `json:"throttles,omitempty"`
	// Rate is in bytes a second.
	Rate uint64 `json:"rate"`
	// Urgent says that the restart can wait neither for its turn nor for a moment with no long job.
	Urgent bool `json:"urgent,omitempty"`
}

// Outcome is how a restart ended.
type Outcome string

// The outcomes.
const (
	Restarted  Outcome = "restarted"
	Stopped    Outcome = "stopped"    // by its operator
	Superseded Outcome = "superseded" // someone else restarted it first
	Failed     Outcome = "failed"
)

// Wait names what keeps a restart that is due from beginning.
type Wait string

// The things that a queued target waits for.
const (
	ForPause       Wait = "pause"
	ForBackoff     Wait = "backoff"
	ForAgent       Wait = "agent"
	ForSlot        Wait = "slot"
	ForReplacement Wait = "replacement"
	ForLease       Wait = "lease"
	ForStandby     Wait = "standby"
	ForJob         Wait = "protected_job"
	ForCutJob      Wait = "cut_job" // one that has been cut short before
	ForLongJob     Wait = "long_job"
	ForOperator    Wait = "operator"
)

// Hold names what keeps the stop signal from a worker that still runs jobs at the end of shutdown_wait.
type Hold string

// The holds.
const (
	HoldForServer      Hold = "redis"         // the jobs could not be pushed back
	HoldForJob         Hold = "protected_job" // it began just before the quiet signal
	HoldForCutJob      Hold = "cut_job"       // it has been cut short before
	HoldForStopTimeout Hold = "stop_timeout"  // see Limits.ShortStopTimeout
	HoldForSiblings    Hold = "siblings"      // see Limits.ExitEndsOthers
	HoldForCrash       Hold = "would_crash"   // see Worker.CrashesOnSignals; the agent could not save the jobs
)

// Cause is why a signal is sent, or a standby or headroom is done without.
type Cause string

// The causes.
const (
	DrainBegins       Cause = "drain_begins"
	JoinsDrain        Cause = "joins_drain" // it became ready while its siblings were quiet
	WasBooting        Cause = "was_booting" // it became ready after their stop signal
	NoQuietPhase      Cause = "no_quiet_phase"
	JobsDone          Cause = "jobs_done"
	WaitIsOver        Cause = "shutdown_wait_over"
	BackstopReached   Cause = "backstop"
	SupervisorSilent  Cause = "supervisor_silent"
	AgentInterrupted  Cause = "agent_interrupted"
	KillAfterIsOver   Cause = "kill_after_over"
	UpWithoutWorkers  Cause = "up_without_workers"
	OriginalIsStopped Cause = "original_is_stopped"
	SignalWouldCrash  Cause = "signal_would_crash"
	JobsWereNotSaved  Cause = "jobs_were_not_saved"

	MemoryIsOut       Cause = "out_of_memory"
	GrowsTooFast      Cause = "grows_too_fast"
	JobNeedsPlacing   Cause = "job_needs_placing"
	MayPushBack       Cause = "may_push_back"
	TimeoutIsOver     Cause = "timeout_over"
	RoomIsBack        Cause = "room_is_back"
	KillWouldLoseJobs Cause = "kill_would_lose_jobs"

	StandbyIsLate     Cause = "standby_late"
	StandbyRanAlready Cause = "standby_ran_already"
	StandbyHasNoRoom  Cause = "standby_no_room"
	StandbyCrashed    Cause = "standby_crashed"
	StandbyRefused    Cause = "standby_refused"
	StandbysAreBusy   Cause = "standbys_are_busy"

	NoOwnCeiling    Cause = "no_own_ceiling"
	CeilingIsRaised Cause = "ceiling_is_raised"
	CeilingRefused  Cause = "ceiling_refused"
)

// Why is a Cause with its figures.
type Why struct {
	Cause Cause
	// Danger has the room that is left, for a worker that is out of memory or a standby that does not fit.
	Danger Danger
	// Needed is that standby's size.
	Needed uint64
	// Err is the supervisor's refusal.
	Err error
}
