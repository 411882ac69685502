package history

import (
	"encoding/json"
	"math"
	"time"

	"github.com/memkiller/memkiller/internal/blame"
	"github.com/memkiller/memkiller/internal/workload"
)

// version marks each record. It changes only when a field changes its meaning;
// a field may be added without it.
const version = 1

// Record is one restart.
type Record struct {
	// Time is when the drain began.
	Time          time.Time `json:"time"`
	CorrelationID string    `json:"correlation_id"`
	Unit          string    `json:"unit"`
	// User is the owner of a user unit.
	User    string `json:"user,omitempty"`
	Rule    string `json:"rule"`
	Reason  string `json:"reason"`
	Measure string `json:"measure"`
	Outcome string `json:"outcome"`
	PID     int    `json:"pid"`
	Size    uint64 `json:"size_bytes"`
	// Limit is the limit that Size passed, or 0 if the cause was another.
	Limit uint64 `json:"limit_bytes"`
	// SizeAfter is the size of the replacement when it was ready, or 0 if there was none.
	SizeAfter uint64        `json:"size_after_bytes"`
	WorkerAge time.Duration `json:"-"`
	DrainTime time.Duration `json:"-"`
	TotalTime time.Duration `json:"-"`
	// Killed says that a worker outlived kill_after.
	Killed bool `json:"killed"`
	// RunningJobs is nil for unknown and empty for none.
	RunningJobs []workload.Job `json:"running_jobs"`
	// JobsOmitted counts the running jobs that Append left out for lack of room.
	JobsOmitted int             `json:"running_jobs_omitted,omitempty"`
	Suspects    []blame.Suspect `json:"suspects,omitempty"`
}

// fields is Record without its methods.
type fields Record

// stored is a record as it stands on disk and in "memkiller history --json".
type stored struct {
	Version int `json:"version"`
	fields
	WorkerAgeSeconds float64 `json:"worker_age_s"`
	DrainSeconds     float64 `json:"drain_time_s"`
	TotalSeconds     float64 `json:"total_time_s"`
}

// MarshalJSON gives the record's public form, with durations in seconds.
func (r Record) MarshalJSON() ([]byte, error) {
	r.Time = r.Time.UTC().Truncate(time.Millisecond)
	return json.Marshal(stored{
		Version:          version,
		fields:           fields(r),
		WorkerAgeSeconds: seconds(r.WorkerAge),
		DrainSeconds:     seconds(r.DrainTime),
		TotalSeconds:     seconds(r.TotalTime),
	})
}

func (s *stored) record() Record {
	r := Record(s.fields)
	r.WorkerAge = duration(s.WorkerAgeSeconds)
	r.DrainTime = duration(s.DrainSeconds)
	r.TotalTime = duration(s.TotalSeconds)
	return r
}

func seconds(d time.Duration) float64 {
	return float64(d.Milliseconds()) / 1000
}

func duration(seconds float64) time.Duration {
	return time.Duration(math.Round(seconds*1000)) * time.Millisecond
}
