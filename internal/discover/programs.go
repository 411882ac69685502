package discover

import (
	"cmp"

	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/workload"
)

// maxPrograms bounds the targets among which the workers of one claim are shared out. Further programs join the first.
const maxPrograms = 32

// Occupant is what a target holds already.
type Occupant struct {
	Program string
	// Vacant says that it has no worker, as while it awaits a replacement.
	Vacant bool
}

// TargetFor gives each program its own target, and so its own limits, where one claim holds several and the
// workers are replaced one by one. A replacement takes its predecessor's target even if a deploy has changed it.
func (site *Site) TargetFor(plan *Plan, occupant func(key string) (Occupant, bool)) *workload.Target {
	if !site.SplitsByProgram(plan) {
		return site.Target
	}
	var vacant, unused *workload.Target
	for n := maxPrograms; n >= 1; n-- {
		target := site.Target.Numbered(n)
		switch held, exists := occupant(target.Key); {
		case !exists:
			unused = target
		case held.Program == site.Program:
			return target
		case held.Vacant:
			vacant = target
		}
	}
	return cmp.Or(vacant, unused, site.Target)
}

// SplitsByProgram is false where the supervisor restarts all the workers together, or runs only one command.
func (site *Site) SplitsByProgram(plan *Plan) bool {
	return plan.Limits.Handler != restart.BySupervisor && !site.OneProgram
}
