// Package supervise defines what the agent asks of a supervisor. It names none.
package supervise

import (
	"slices"

	"github.com/memkiller/memkiller/internal/workload"
)

// Registry is all the kinds and supervisors that a program knows.
type Registry struct {
	Kinds workload.Kinds
	// Supervisors are in order from the outermost, such as the init system, to the innermost.
	Supervisors []Supervisor
}

// SupervisorOf returns the supervisor of a target, or nil if this host has none of that name.
func (r Registry) SupervisorOf(t *workload.Target) Supervisor {
	if i := slices.IndexFunc(r.Supervisors, func(s Supervisor) bool { return s.Name() == t.Supervisor }); i >= 0 {
		return r.Supervisors[i]
	}
	return nil
}

// OnThisHost leaves out the supervisors that do not run here. It fails for one that runs and cannot be used.
func (r Registry) OnThisHost() (Registry, error) {
	here := Registry{Kinds: r.Kinds}
	for _, s := range r.Supervisors {
		if runs, err := s.Available(); err != nil {
			return Registry{}, err
		} else if runs {
			here.Supervisors = append(here.Supervisors, s)
		}
	}
	return here, nil
}
