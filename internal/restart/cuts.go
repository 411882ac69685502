package restart

import (
	"slices"
	"time"
)

const (
	// PoisonAfter is the number of times that a job may take the last of a worker's memory before it is called poison.
	PoisonAfter = 3
	// rememberedJobs bounds CutJobs.
	rememberedJobs = 512
	// firstSpare is how long a job that has been cut short once may run before it is cut again.
	firstSpare = time.Hour
)

// CutJob is what the agent remembers of a job that it has cut short. Its JSON form is stored.
type CutJob struct {
	JID  string `json:"jid"`
	Cuts int    `json:"restarts"`
	// Culprit counts the times that it took the last of a worker's memory.
	Culprit int `json:"culprit,omitempty"`
}

// CutJobs is for all targets, since a job that goes back to its queue may be taken up by any worker. The latest is last.
type CutJobs []CutJob

// Note records that a job has been cut short, and returns all that is known of it.
func (c *CutJobs) Note(jid string, wasCulprit bool) CutJob {
	job := CutJob{JID: jid}
	if i := slices.IndexFunc(*c, func(old CutJob) bool { return old.JID == jid }); i >= 0 {
		job = (*c)[i]
		*c = slices.Delete(*c, i, i+1)
	} else if len(*c) >= rememberedJobs {
		*c = slices.Delete(*c, 0, 1)
	}
	job.Cuts++
	if wasCulprit {
		job.Culprit++
	}
	*c = append(*c, job)
	return job
}

// Cuts is how often a job has been cut short.
func (c CutJobs) Cuts(jid string) int {
	if i := slices.IndexFunc(c, func(job CutJob) bool { return job.JID == jid }); i >= 0 {
		return c[i].Cuts
	}
	return 0
}

// SparedFor is how long a job may run before a restart cuts it short again. It doubles with each cut,
// so that a long job finishes in the end, and one that never ends holds no restart up for good.
func SparedFor(cuts int) time.Duration {
	if cuts <= 0 {
		return 0
	}
	const enoughDoublings = 5
	return min(firstSpare<<min(cuts-1, enoughDoublings), LongestJob)
}
