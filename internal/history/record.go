package history

import (
	"encoding/json"
	"math"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/blame"
	"github.com/memkiller/memkiller/internal/workload"
)

// version marks each record. It changes only when a field changes its meaning;
// a field may be added without it.
const version = 1

// The values of Reason and Outcome that no restart has. A death's other reasons are its EndedBy.
const (
	// ReasonShutdown is an orderly exit, at someone else's request, with jobs running.
	ReasonShutdown = "shutdown"
	// OutcomeEnded is such an exit that needs nobody.
	OutcomeEnded  = "ended"
	OutcomeDied   = "died"
	OutcomeDryRun = "dry_run"
	// OutcomeOtherProcess is an OOM kill in a target that took none of its workers.
	OutcomeOtherProcess = "process_killed"
	// UnknownProcess stands for the name of its victim where the agent polls.
	UnknownProcess = "unknown"
)

// Record is one restart, one that a dry run left out, or a death that the agent did not cause.
type Record struct {
	// Time is when the drain began, or the worker died.
	Time          time.Time `json:"time"`
	CorrelationID string    `json:"correlation_id"`
	Unit          string    `json:"unit"`
	// Container is the name of one, and Workload the name that lasts from one deploy to the next.
	Container string `json:"container,omitempty"`
	Workload  string `json:"workload,omitempty"`
	// User is the owner of a user unit.
	User    string `json:"user,omitempty"`
	Rule    string `json:"rule"`
	Kind    string `json:"kind,omitempty"`
	Reason  string `json:"reason"`
	Measure string `json:"measure"`
	Outcome string `json:"outcome"`
	PID     int    `json:"pid"`
	Size    uint64 `json:"size_bytes"`
	// Limit is the limit that Size passed, the ceiling that it was near, or 0 if the cause was another.
	Limit uint64 `json:"limit_bytes"`
	// Free is what was left under that ceiling.
	Free uint64 `json:"free_bytes,omitempty"`
	// SizeAfter is the size of the replacement when it was ready, or 0 if there was none.
	SizeAfter uint64        `json:"size_after_bytes"`
	WorkerAge time.Duration `json:"-"`
	DrainTime time.Duration `json:"-"`
	TotalTime time.Duration `json:"-"`
	// LongestJob is the age of the oldest running job at the end of the drain, or 0. It may have ended sooner.
	LongestJob time.Duration `json:"-"`
	// Killed says that a worker outlived kill_after.
	Killed bool `json:"killed"`
	// RunningJobs is nil for unknown and empty for none.
	RunningJobs []workload.Job `json:"running_jobs"`
	// JobsOmitted counts the running jobs that Append left out for lack of room.
	JobsOmitted int             `json:"running_jobs_omitted,omitempty"`
	Suspects    []blame.Suspect `json:"suspects,omitempty"`
	// Culprit is the one job whose growth has caused it, or nil.
	Culprit *workload.Culprit `json:"culprit,omitempty"`
	// Jobs is nil for unknown and empty for none. FatesOmitted counts those that Append left out for lack of room.
	Jobs         []workload.JobFate    `json:"jobs,omitzero"`
	FatesOmitted map[workload.Fate]int `json:"jobs_omitted,omitempty"`
	// JobsUnknown says that a job may have been cut short that is not among Jobs. It is nil in the records of earlier releases.
	JobsUnknown *bool `json:"jobs_unknown,omitempty"`
	// Standby took the new jobs meanwhile, and Headroom was added to the ceiling for the drain.
	Standby  string `json:"standby,omitempty"`
	Headroom uint64 `json:"headroom_bytes,omitempty"`
	// EndedBy is set if someone else killed a worker, or it crashed.
	EndedBy string `json:"ended_by,omitempty"`
	// Cause says why its supervisor has ended a worker, where that was its own decision.
	Cause string `json:"cause,omitempty"`
	// Process is the name of what the OOM killer has killed.
	Process string `json:"process,omitempty"`
	// OutOfMemory says that a worker took the last of its memory, and that the agent acted before the kernel.
	OutOfMemory bool `json:"out_of_memory,omitempty"`
	DryRun      bool `json:"dry_run,omitempty"`
}

// Count is the number of its jobs with this fate.
func (r *Record) Count(fate workload.Fate) int {
	n := r.FatesOmitted[fate]
	for _, job := range r.Jobs {
		if job.Fate == fate {
			n++
		}
	}
	return n
}

// Blamed is the class of its culprit or, after a slow leak, that of its first suspect. It may be empty.
func (r *Record) Blamed() string {
	if r.Culprit != nil {
		return r.Culprit.Class
	}
	if len(r.Suspects) > 0 {
		return r.Suspects[0].WorkerClass
	}
	return ""
}

// LacksFates says whether it may have had jobs whose fates it does not list.
func (r *Record) LacksFates() bool {
	if r.JobsUnknown != nil {
		return *r.JobsUnknown
	}
	return r.Jobs == nil && (r.RunningJobs == nil || len(r.RunningJobs) > 0)
}

// omitFates leaves out a tenth of the jobs, those that finished first and those that were lost last.
func (r *Record) omitFates() {
	worstFirst := []workload.Fate{workload.Lost, workload.Parked, workload.Unknown, workload.Requeued, workload.Finished}
	r.Jobs = slices.SortedStableFunc(slices.Values(r.Jobs), func(a, b workload.JobFate) int {
		return slices.Index(worstFirst, a.Fate) - slices.Index(worstFirst, b.Fate)
	})
	if r.FatesOmitted == nil {
		r.FatesOmitted = map[workload.Fate]int{}
	}
	keep := len(r.Jobs) * 9 / 10
	for _, job := range r.Jobs[keep:] {
		r.FatesOmitted[job.Fate]++
	}
	r.Jobs = r.Jobs[:keep]
}

// fields is Record without its methods.
type fields Record

// stored is a record as it stands on disk and in "memkiller history --json".
type stored struct {
	Version int `json:"version"`
	fields
	WorkerAgeSeconds  float64 `json:"worker_age_s"`
	DrainSeconds      float64 `json:"drain_time_s"`
	TotalSeconds      float64 `json:"total_time_s"`
	LongestJobSeconds float64 `json:"longest_job_s,omitempty"`
}

// MarshalJSON gives the record's public form, with durations in seconds.
func (r Record) MarshalJSON() ([]byte, error) {
	r.Time = r.Time.UTC().Truncate(time.Millisecond)
	return json.Marshal(stored{
		Version:           version,
		fields:            fields(r),
		WorkerAgeSeconds:  seconds(r.WorkerAge),
		DrainSeconds:      seconds(r.DrainTime),
		TotalSeconds:      seconds(r.TotalTime),
		LongestJobSeconds: seconds(r.LongestJob),
	})
}

func (s *stored) record() Record {
	r := Record(s.fields)
	r.WorkerAge = duration(s.WorkerAgeSeconds)
	r.DrainTime = duration(s.DrainSeconds)
	r.TotalTime = duration(s.TotalSeconds)
	r.LongestJob = duration(s.LongestJobSeconds)
	return r
}

func seconds(d time.Duration) float64 {
	return float64(d.Milliseconds()) / 1000
}

func duration(seconds float64) time.Duration {
	return time.Duration(math.Round(seconds*1000)) * time.Millisecond
}
