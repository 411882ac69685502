package workload

import "time"

// Fate is what became of a job whose worker has ended.
type Fate string

// The fates.
const (
	// Finished is a job that ran to its end, whether it succeeded or raised an error of its own.
	Finished Fate = "finished"
	// Requeued is a job that was cut short, and is kept to be run again.
	Requeued Fate = "requeued"
	// Parked is a job that was cut short, or may have been, and waits in the dead set for an operator to run it again.
	Parked Fate = "parked"
	// Lost is a job that was cut short, and that nothing will run again.
	Lost    Fate = "lost"
	Unknown Fate = "unknown"
)

// Fates lists every fate.
var Fates = []Fate{Finished, Requeued, Parked, Lost, Unknown}

// JobFate is a job with its fate.
type JobFate struct {
	Job
	Fate Fate `json:"fate"`
}

// JobsOf leaves the fates out.
func JobsOf(jobs []JobFate) []Job {
	all := make([]Job, len(jobs))
	for i, job := range jobs {
		all[i] = job.Job
	}
	return all
}

// WithFate returns those of the jobs that have this fate.
func WithFate(jobs []JobFate, fate Fate) (with []Job) {
	for _, job := range jobs {
		if job.Fate == fate {
			with = append(with, job.Job)
		}
	}
	return with
}

// ParkReason is why a job has gone to the dead set, and not back to its queue.
type ParkReason string

// The reasons, as the log's field "cause" has them.
const (
	ParkedPoison          ParkReason = "poison"
	ParkedSuspect         ParkReason = "suspect"
	ParkedCrashed         ParkReason = "killed_or_crashed"
	ParkedMayHaveFinished ParkReason = "may_have_finished"
	ParkedLocked          ParkReason = "unique_lock"
	ParkedInexact         ParkReason = "payload_in_doubt"
)

// Words gives the reason for the dead set's page and for the log.
func (r ParkReason) Words() string {
	return map[ParkReason]string{
		ParkedPoison:          "workers were killed or ran out of memory again and again while they ran this job",
		ParkedSuspect:         "6 workers died while they ran this job beside others, and which of them is the cause is not known",
		ParkedCrashed:         "its worker crashed or was killed while it ran, and what it had done by then is not known",
		ParkedMayHaveFinished: "its worker died, and whether it had finished is not known",
		ParkedLocked:          "its worker died, and sidekiq-unique-jobs may skip it if it comes back without its lock",
		ParkedInexact:         "its worker died, and its arguments or its queue could not be read for certain",
	}[r]
}

// ParkedJob is a job that the agent has put into the dead set.
type ParkedJob struct {
	Job
	Reason ParkReason
}

// Ending is what the agent saw of a worker's end.
type Ending struct {
	// Drained is when the agent began to drain it, or zero. Exited is when its exit was noticed.
	Drained, Exited time.Time
	// Known are the jobs that ran when its drain began, or nil if those are unknown.
	Known []Job
	// Killed says that the agent or the OOM killer ended it.
	Killed bool
	// WasIdle says that it held no job before anyone told it to stop.
	WasIdle bool
	// OutOfMemory says that it had taken the last of its memory, or met the OOM killer.
	OutOfMemory bool
	// ToldToStop says that it had the stop signal, from whomever, and CutByAgent that it was the agent's to stop.
	ToldToStop, CutByAgent bool
	// Saved holds what was kept of its jobs, the latest last. Account releases it.
	Saved []SavedJobs
	// Culprit is the job that has taken the last of its memory, or nil.
	Culprit *Culprit
	// Threads are those that ran a job when it exited.
	Threads []JobThread
}

// Account says what became of the jobs that a worker ran when it was told to end, or died.
type Account struct {
	// Jobs is nil if unknown and empty if there were none.
	Jobs []JobFate
	// Abrupt says that the worker is known not to have shut down in order.
	Abrupt bool
	// NoneCut says that it is known to have shut down in order, with no job left. It matters where Jobs is nil.
	NoneCut bool
	// PushedBack counts the jobs that the agent itself has requeued.
	PushedBack int
	Parked     []ParkedJob
	// Culprit is the jid of the one job that can have taken the last of the memory, or is empty.
	Culprit string
	// Problems says what could not be read or written.
	Problems []error
}

// Unaccounted is the account of a worker whose jobs cannot be read any more.
func (e Ending) Unaccounted() Account {
	account := Account{Abrupt: e.Killed}
	if e.Known != nil {
		account.Jobs = make([]JobFate, len(e.Known))
	}
	for i, job := range e.Known {
		account.Jobs[i] = JobFate{Job: job, Fate: Unknown}
	}
	return account
}
