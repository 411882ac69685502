package loop

import (
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/watch"
)

// This file guards a new worker that runs jobs before its supervisor has answered, and so has not joined a ceiling.

// inspectionWait bounds the suspension of a new worker that grows fast before its inspection has ended.
const inspectionWait = 4 * time.Second

// awaiting returns the target whose replacement this worker appears to be, or nil.
// A container has no name yet, but one that is replaced in place keeps its cgroup.
func (l *Loop) awaiting(w *worker) *target {
	for _, m := range l.machine.Targets() {
		if t := l.targets[m.Key]; m.State() == restart.Starting && t.site.Kind.Name == w.Kind.Name && t.site.Target.Cgroup == w.Target.Cgroup {
			return t
		}
	}
	return nil
}

// mayGuard says whether oom_guard applies to a worker, as far as that is known before its inspection.
func (l *Loop) mayGuard(w *worker) bool {
	rule := l.policy.RuleFor(w.Target, w.Kind.Name)
	if t := l.awaiting(w); rule == nil && t != nil {
		rule = t.plan.Rule
	}
	if rule == nil {
		return false
	}
	settings, _ := rule.Resolve(policy.Context{}) // its problems are reported after the inspection
	return settings.OOMGuard.On && !settings.DryRun
}

// suspendUninspected keeps the replacements under a ceiling from taking its last room while another worker's jobs are saved.
// The probe does that only for the workers that have joined it.
func (l *Loop) suspendUninspected(c *ceiling) {
	for _, w := range l.sortedWorkers() {
		if w.target != nil {
			continue
		}
		t := l.awaiting(w)
		if t == nil || !l.machine.MayRescue(l.machine.Target(t.key), &restart.Worker{ID: w.ID}, l.Kernel.Now()) || !l.isUnder(w, c) {
			continue
		}
		w.waitsUnder = c
		if w.suspendedAt == 0 && w.process.Suspend() == nil {
			l.noteSuspended(w)
		}
	}
}

func (l *Loop) isUnder(w *worker, c *ceiling) bool {
	return slices.Contains(watch.CeilingsOver(l.Kernel, w.Target.Cgroup), c.Room.Group)
}

// keepsUninspected says whether such a worker stays suspended. It is taken to have the watchdog of the one that it replaces.
func (l *Loop) keepsUninspected(w *worker) bool {
	longest := inspectionWait
	if t := l.awaiting(w); t != nil {
		if c := w.waitsUnder; c != nil && l.waitsForAnother(w, c) {
			longest = longestWait
		}
		longest = t.longestSuspension(longest)
	}
	return l.Kernel.Now()-w.suspendedAt < longest
}
