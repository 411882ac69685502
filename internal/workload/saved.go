package workload

// Requeue says what the agent does with the jobs of a worker that dies. Its values are those of the policy's key.
type Requeue string

// The zero value stands for RequeueNever.
const (
	// RequeueAuto pushes a job back where that is certain to be right, and otherwise parks it.
	RequeueAuto Requeue = "auto"
	// RequeueAlways pushes back every job that is not known to have ended.
	RequeueAlways Requeue = "true"
	RequeueNever  Requeue = "false"
)

// On says whether the agent writes to the worker's queues at all.
func (r Requeue) On() bool { return r == RequeueAuto || r == RequeueAlways }

// JobThread is a thread of a worker that has logged the start of a job, and not its end.
type JobThread struct {
	// Line is that line. It is untrusted.
	Line []byte
	// Grown is the memory that the thread and the subprocesses which it has started have taken since, in bytes.
	Grown int64
}

// SaveRequest asks for the jobs of a living worker to be kept, in case it dies.
type SaveRequest struct {
	Threads []JobThread
	// Earlier stands in for what this save has no time to find.
	Earlier []SavedJobs
	// Suspended says that the worker stands still and may be killed next. Only then are the answers of Saved given.
	Suspended bool
}

// Saved answers a SaveRequest.
type Saved struct {
	// Jobs is nil if nothing has been kept.
	Jobs SavedJobs
	// Safe, NeedsPlacing and ShuttingDown are as in restart.JobsSaved.
	Safe, NeedsPlacing, ShuttingDown bool
	// Problems says why it is not safe, or what may be missing.
	Problems []error
}

// SavedJobs holds jobs with their arguments, in the agent's memory alone. Only the JobSource that made it can read it.
type SavedJobs interface {
	// Release lets go of the worker's connections. It is called when the worker runs on, and may be repeated.
	Release()
}
