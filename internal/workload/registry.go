// Package workload defines what the agent guards: kinds of worker, the targets that
// workers form, and the supervisors that replace them. It names no kind and no supervisor.
package workload

import "slices"

// Registry is all the kinds and supervisors that a program knows.
type Registry struct {
	Kinds Kinds
	// Supervisors are in order from the outermost, such as the init system, to the innermost.
	Supervisors []Supervisor
}

// Kinds is a list of kinds. The first is that of a rule which names none.
type Kinds []*Kind

// Named returns the kind of this name, or nil.
func (kinds Kinds) Named(name string) *Kind {
	if i := slices.IndexFunc(kinds, func(k *Kind) bool { return k.Name == name }); i >= 0 {
		return kinds[i]
	}
	return nil
}

// EmbeddedIn returns the kind of a worker that runs inside this one, or nil. Such a worker shows no title, and takes no signal of its own.
func (kinds Kinds) EmbeddedIn(w *Worker) *Kind {
	for _, kind := range kinds {
		if kind != w.Kind && kind.EmbeddedIn != nil && kind.EmbeddedIn(w.PID) {
			return kind
		}
	}
	return nil
}

// Threads lists the thread names of all the kinds.
func (kinds Kinds) Threads() []string {
	var names []string
	for _, kind := range kinds {
		names = append(names, kind.Threads...)
	}
	return names
}

// SupervisorOf returns the supervisor of a target, or nil if this host has none of that name.
func (r Registry) SupervisorOf(t *Target) Supervisor {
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
