package restart

import "slices"

// This file has what passes from one target to another that takes its place under a new key.

// replaceVanished takes a new target as the replacement of one that ran the same program: a login
// session may come back under another name, and so does a container once its engine has named it.
func (m *Machine) replaceVanished(successor *Target, e Ready) {
	i := slices.IndexFunc(m.targets, func(t *Target) bool {
		nameless := !t.Limits.CanStart && t.Limits.Lineage == "" && t.Limits.Rule == e.Limits.Rule
		return (nameless || t.Key == e.Formerly) && t.State() == Starting && t.Program != "" &&
			t.Program == e.Program && !e.Worker.predates(t.Restart)
	})
	if i < 0 {
		return
	}
	old := m.targets[i]
	m.conclude(old, Action{Outcome: Restarted, Successor: successor.Key})
	m.releaseSlot(old)
	successor.Restarts, successor.CountedSince = old.Restarts, old.CountedSince
	successor.Backoff, successor.BackoffUntil = old.Backoff, old.BackoffUntil
}

// inherit gives a new target the pause and the back-off of its lineage.
func (m *Machine) inherit(heir *Target, lineage string) {
	for _, t := range m.targets {
		if lineage != "" && t.Limits.Lineage == lineage {
			heir.PausedUntil = max(heir.PausedUntil, t.PausedUntil)
			heir.Backoff, heir.BackoffUntil = max(heir.Backoff, t.Backoff), max(heir.BackoffUntil, t.BackoffUntil)
		}
	}
}

// nothingToPassOn says whether a target with no worker has no pause or back-off that a later worker would need.
func (m *Machine) nothingToPassOn(t *Target) bool {
	if t.Limits.Lineage == "" {
		return m.due(t.PausedUntil)
	}
	hasHeir := slices.ContainsFunc(m.targets, func(heir *Target) bool {
		return heir.Limits.Lineage == t.Limits.Lineage && len(heir.Workers) > 0 && heir.PausedUntil >= t.PausedUntil
	})
	return hasHeir || m.due(max(t.PausedUntil, t.BackoffUntil))
}
