package loop

import (
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/workload"
)

// CopiesFound answers FindCopies.
type CopiesFound []*workload.Target

// The copies that have a worker are drained by the machine. These are the rest, which an agent that died has left.
func (copies CopiesFound) handle(l *Loop) {
	inUse := map[string]bool{}
	for _, m := range l.machine.Targets() {
		inUse[m.OwnStandby], inUse[m.Key] = true, true
	}
	for _, w := range l.workers {
		inUse[w.Target.Key] = true
		if c := w.Target.Container; c != nil {
			inUse[c.ID] = true // its engine may not have named it yet
		}
	}
	for _, copied := range copies {
		if !inUse[copied.Key] && (copied.Container == nil || !inUse[copied.Container.ID]) {
			l.start(Command{Key: copied.Key, Target: copied, Op: workload.Stop})
		}
	}
}

// standbyTask starts the target's standby.
func standbyTask(t *target, m *restart.Target) StartStandby {
	// The standby will be as large as this worker was at boot. Where nobody saw that, today's size is the safe guess.
	task := StartStandby{Key: t.key, Standby: t.site.Target.SiblingOfKey(m.OwnStandby), Size: m.Size}
	if w := m.Worker(m.Largest); w != nil && w.BootSize != 0 {
		task.Size = w.BootSize
	}
	if task.Standby.IsCopy() {
		task.Original = t.site.Target.Commanded()
	}
	// The copy must not inherit a ceiling that is raised, or is about to be.
	if m.Headroom != nil {
		task.MemoryMax = m.Headroom.From.Max
	} else if m.Limits.Headroom != 0 {
		task.MemoryMax = t.site.MemoryMax
	}
	return task
}
