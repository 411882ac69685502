package discover

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/process"
)

// Surveyed is one site, with its workers and what a policy makes of it.
type Surveyed struct {
	Site    *Site
	Plan    *Plan
	Workers []*Worker
}

// Survey inspects every ready worker on the host, matched by a rule or not, and changes nothing.
// With the sites, sorted, it returns an error for each worker that could not be inspected.
func Survey(ctx context.Context, p *policy.Policy) ([]*Surveyed, []error) {
	pids, err := process.All()
	if err != nil {
		return nil, []error{err}
	}
	var sites []*Surveyed
	var problems []error
	for _, pid := range pids {
		recognised, err := Recognise(pid)
		if err != nil {
			continue
		}
		w, site, err := Inspect(ctx, recognised)
		if err != nil {
			if !errors.Is(err, os.ErrProcessDone) {
				problems = append(problems, err)
			}
			continue
		}
		i, known := slices.BinarySearchFunc(sites, site.Key(), func(s *Surveyed, key string) int { return strings.Compare(s.Site.Key(), key) })
		if !known {
			sites = slices.Insert(sites, i, &Surveyed{Site: site, Plan: site.Plan(p, site.Context())})
		}
		sites[i].Workers = append(sites[i].Workers, w)
	}
	return sites, problems
}
