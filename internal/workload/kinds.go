// Package workload defines what the agent guards: kinds of worker, the targets that
// workers form, how they are supervised, and their jobs. It has only values, and names no kind and no supervisor.
package workload

import "slices"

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

// Declared lists those that have no code of their own.
func (kinds Kinds) Declared() Kinds {
	return slices.DeleteFunc(slices.Clone(kinds), func(k *Kind) bool { return k.Declared == nil })
}
