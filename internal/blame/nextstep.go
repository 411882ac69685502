package blame

import (
	"fmt"
	"slices"

	"github.com/memkiller/memkiller/internal/policy"
)

// Advice is a cause that is no class of job, with what to do about it.
type Advice struct {
	Problem string `json:"problem"`
	Fix     string `json:"fix"`
}

// With adds where each class has been seen to grow, and what is known of the allocator, which may be nil. From those follows the next step.
func (r Report) With(places map[string]string, allocator *Advice) Report {
	r.Others, r.Allocator = slices.Clone(r.Others), allocator
	var hog *Suspect
	for i := range r.Others {
		if class := &r.Others[i]; class.Finding == FindingHog {
			class.At = places[class.WorkerClass]
			if hog == nil || class.PeakPerRun > hog.PeakPerRun {
				hog = class
			}
		}
	}
	switch {
	case r.Verdict == VerdictLeak:
		r.NextStep = fmt.Sprintf("look for what %s adds to a constant, a class variable or a cache that has no bound", r.Suspects[0].WorkerClass)
	case allocator != nil:
		r.NextStep = allocator.Fix
	case hog != nil:
		r.NextStep = fmt.Sprintf("have %s work in batches, since each run takes about %s", hog.WorkerClass, policy.FormatSize(hog.PeakPerRun))
		if hog.At != "" {
			r.NextStep += ", at " + hog.At
		}
	case r.Verdict == VerdictNoLeak:
		r.NextStep = `if the worker still grows, watch it for longer with --for, and see what "memkiller history" names`
	case r.Verdict == VerdictTooLittleEvidence:
		r.NextStep = "run this again with a longer --for"
	}
	return r
}
