package blame

import "time"

// Verdict is the one-word result of a session.
type Verdict string

// The verdicts. Only VerdictLeak comes with suspects.
const (
	VerdictLeak              Verdict = "leak"
	VerdictNoLeak            Verdict = "no_leak"
	VerdictTooLittleEvidence Verdict = "too_little_evidence"
	VerdictNoJobLines        Verdict = "no_job_lines"
)

// Finding says what a class does with memory.
type Finding string

// The findings.
const (
	// FindingLeak is a class whose runs keep leaving memory behind.
	FindingLeak Finding = "leak"
	// FindingWarmUp is a class that left memory behind and then stopped.
	FindingWarmUp Finding = "warm_up"
	// FindingHog is a class that takes much and gives it back.
	FindingHog Finding = "hog"
	// FindingUnclear is a class that may leave memory behind, on too little evidence.
	FindingUnclear Finding = "unclear"
	// FindingHarmless is every other class.
	FindingHarmless Finding = "harmless"
)

// Report is what a session has found so far.
type Report struct {
	// Suspects holds only the classes that leak, likeliest first. It is never nil.
	Suspects []Suspect `json:"suspects"`
	// Others is the rest of the table, largest lasting growth first. It is never nil.
	Others  []Suspect `json:"others"`
	Verdict Verdict   `json:"verdict"`
	// Explanation is the verdict in a sentence or two, with what to do next.
	Explanation string `json:"explanation"`
	// Allocator is set where that is the likely cause of the size, and NextStep says what to do first.
	Allocator *Advice `json:"allocator,omitempty"`
	NextStep  string  `json:"next_step,omitempty"`
	// Seconds is how long the session has watched.
	Seconds float64 `json:"watched_s"`
	// Runs counts the jobs that started in the session.
	Runs int `json:"runs"`
	// Growth is how far the low points of the workers' anonymous memory rose.
	Growth int64 `json:"growth_bytes"`
	// Problems says, for each worker that is no longer watched, why not.
	Problems []string `json:"problems,omitempty"`
	// Ended is set once no worker is watched, so that waiting adds nothing.
	Ended bool `json:"ended,omitempty"`
}

// Watched is how long the session has watched.
func (r Report) Watched() time.Duration {
	return time.Duration(r.Seconds * float64(time.Second))
}

// Suspect is one job class and the memory charged to it.
type Suspect struct {
	WorkerClass string  `json:"worker_class"`
	Finding     Finding `json:"finding"`
	Runs        int     `json:"runs"`
	// Lasting is the memory that the class wrote and nothing has reused or given back.
	Lasting       uint64 `json:"lasting_bytes"`
	LastingPerRun uint64 `json:"lasting_bytes_per_run"`
	// PeakPerRun is the resident memory that a run gains, whether or not it lasts.
	PeakPerRun uint64 `json:"peak_bytes_per_run"`
	// At is the place in the app where a hog takes its memory, if that has been seen.
	At string `json:"at,omitempty"`
	// Confidence, from 0 to 1, grades the evidence that the class leaks.
	Confidence float64 `json:"confidence"`
}
