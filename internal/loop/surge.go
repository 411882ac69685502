package loop

import (
	"cmp"
	"time"

	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/workload"
)

// extensionRoom is what an operator can add to a drain before a surged target expires. Its expiry cannot be put off.
const extensionRoom = 2 * time.Hour

func (l *Loop) reconcileSurge(t *target, m *restart.Target) {
	step := m.SurgeStep()
	// The wait for the replacement needs the worker's Redis, which a restored target learns from its inspection.
	wanted := step != restart.NoSurgeStep && (step != restart.AwaitSurge || t.inspected || len(t.workers) == 0)
	l.keep(&t.tasks[surgeSlot], wanted, step, func() Task {
		return Surge{
			Key: t.key, Target: t.site.Target.Outermost(), Step: step, Jobs: cmp.Or(t.jobSources()...),
			Drain: m.Limits.ShutdownWait + m.Limits.ProtectFor + restart.Backstop + extensionRoom, Grace: m.Limits.KillAfter + restart.Backstop,
		}
	})
}

// SurgedFound answers FindCopies.
type SurgedFound []*workload.Target

// These are left by an agent whose record has been lost.
func (found SurgedFound) handle(l *Loop) {
	for _, surged := range found {
		if m := l.machine.Target(surged.Key); m == nil || m.Surge == nil {
			l.start(Surge{Target: surged, Step: restart.TakeSurgeBack, Grace: restart.Backstop})
		}
	}
}
