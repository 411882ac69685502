package eventlog

// Event is the stable name by which programs know a line. One may be added, but never renamed.
type Event string

// The events, which docs/monitoring.md describes.
const (
	Started          Event = "started"
	Stopping         Event = "stopping"
	Policy           Event = "policy"
	Reloaded         Event = "reloaded"
	ReloadFailed     Event = "reload_failed"
	Polling          Event = "polling"
	Discovered       Event = "discovered"
	Placed           Event = "placed"
	Warning          Event = "warning"
	GraceStarted     Event = "grace_started"
	GraceCancelled   Event = "grace_cancelled"
	Hovering         Event = "hovering"
	Queued           Event = "queued"
	Waiting          Event = "waiting"
	Lease            Event = "lease"
	Standby          Event = "standby"
	LimitExceeded    Event = "limit_exceeded"
	RestartRequested Event = "restart_requested"
	Signal           Event = "signal"
	TermPutOff       Event = "term_put_off"
	KillPutOff       Event = "kill_put_off"
	Drained          Event = "drained"
	UnitStart        Event = "unit_start"
	Restarted        Event = "restarted"
	RestartAbandoned Event = "restart_abandoned"
	RestartFailed    Event = "restart_failed"
	ResumedDrain     Event = "resumed_drain"
	Backoff          Event = "backoff"
	PoisonJob        Event = "poison_job"
	OOMKill          Event = "oom_kill"
	ForeignQuiet     Event = "foreign_quiet"
	Paused           Event = "paused"
	Resumed          Event = "resumed"
	WorkerEnded      Event = "worker_ended"
	DrainExtended    Event = "drain_extended"
	DrainShortened   Event = "drain_shortened"
	GapOpened        Event = "unguarded"
	GapClosed        Event = "guarded"
	HookTest         Event = "hook_test"
	Headroom         Event = "headroom"
	Requeue          Event = "requeue"
	StartDelayed     Event = "start_delayed"
	OutOfMemory      Event = "out_of_memory"
	JobsSaved        Event = "jobs_saved"
	JobThreadsUnseen Event = "job_threads_unseen"
	Parked           Event = "parked"
)

// Events lists every event.
var Events = []Event{
	Started, Stopping, Policy, Reloaded, ReloadFailed, Polling, Discovered, Placed,
	Warning, GraceStarted, GraceCancelled, Hovering, Queued, Waiting, Lease, Standby,
	LimitExceeded, RestartRequested, Signal, TermPutOff, KillPutOff, Drained, UnitStart, Restarted, RestartAbandoned,
	RestartFailed, ResumedDrain, Backoff, PoisonJob, OOMKill, ForeignQuiet, Paused, Resumed,
	WorkerEnded, DrainExtended, DrainShortened, GapOpened, GapClosed, HookTest, Headroom, Requeue, StartDelayed,
	OutOfMemory, JobsSaved, JobThreadsUnseen, Parked,
}
