package discover

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/workload"
)

// Surveyed is one target's site, with its workers and what a policy makes of it.
type Surveyed struct {
	Site    *Site
	Plan    *Plan
	Workers []*workload.Worker
	// Embeds is the kind of a worker that runs inside these, or nil.
	Embeds *workload.Kind
}

// Survey inspects every ready worker on the host, matched by a rule or not, and changes nothing.
// With the sites, sorted, it returns an error for each worker that could not be inspected.
func (f Finder) Survey(ctx context.Context, p *policy.Policy) ([]*Surveyed, []error) {
	f = f.Of(p.Kinds)
	pids, err := process.All()
	if err != nil {
		return nil, []error{err}
	}
	sites := map[string]*Surveyed{}
	occupant := func(key string) (Occupant, bool) {
		if known := sites[key]; known != nil {
			return Occupant{Program: known.Site.Program}, true
		}
		return Occupant{}, false
	}
	var problems []error
	for _, pid := range pids {
		recognised, err := f.Recognise(pid)
		if err != nil {
			continue
		}
		w, site, err := f.Inspect(ctx, recognised)
		if err != nil {
			if !errors.Is(err, os.ErrProcessDone) && !errors.Is(err, os.ErrNotExist) {
				problems = append(problems, err)
			}
			continue
		}
		plan := site.Plan(p)
		site.Target = site.TargetFor(plan, occupant)
		if sites[site.Target.Key] == nil {
			sites[site.Target.Key] = &Surveyed{Site: site, Plan: plan, Embeds: f.Kinds.EmbeddedIn(w)}
		}
		sites[site.Target.Key].Workers = append(sites[site.Target.Key].Workers, w)
	}
	return slices.SortedFunc(maps.Values(sites), func(a, b *Surveyed) int { return strings.Compare(a.Site.Target.Key, b.Site.Target.Key) }), problems
}
