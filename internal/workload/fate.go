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
	// Lost is a job that was cut short, and that nothing will run again.
	Lost    Fate = "lost"
	Unknown Fate = "unknown"
)

// Fates lists every fate.
var Fates = []Fate{Finished, Requeued, Lost, Unknown}

// JobFate is a job with its fate.
type JobFate struct {
	Job
	Fate Fate `json:"fate"`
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
}

// Account says what became of the jobs that a worker ran when it was told to end, or died.
type Account struct {
	// Jobs is nil if unknown and empty if there were none.
	Jobs []JobFate
	// Abrupt says that the worker is known not to have shut down in order.
	Abrupt bool
	// PushedBack counts the jobs that the agent itself has requeued, and Dead lists those that it has given up on.
	PushedBack int
	Dead       []Job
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
