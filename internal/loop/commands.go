package loop

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/report"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/watch"
	"github.com/memkiller/memkiller/internal/workload"
)

// These methods serve the commands. Like Handle, they are called only on the loop's goroutine.

// ErrStopping refuses a command to an agent that is on its way out.
var ErrStopping = errors.New("the agent is stopping")

// Snapshot is a copy of what the loop knows.
type Snapshot struct {
	Policy      *policy.Policy
	Rules       []string
	LastReload  time.Time
	ReloadError string
	Fallback    control.Fallback
	PausedUntil restart.Time
	Targets     []TargetSnapshot
	Absent      []Absent
	Gaps        []report.Gap
}

// TargetSnapshot is a copy of one target, with what is needed to read the rest.
type TargetSnapshot struct {
	Site      *discover.Site
	Plan      *discover.Plan
	Machine   restart.Target
	Measuring watch.Measuring
	Workers   []*workload.Worker
	// Jobs has the workers whose jobs can be read, by pid.
	Jobs map[int]workload.JobSource
}

// Policy is the one in force.
func (l *Loop) Policy() *policy.Policy { return l.policy }

// Snapshot copies the targets of this name, or all of them if the name is empty.
func (l *Loop) Snapshot(name string) (Snapshot, error) {
	s := Snapshot{
		Policy:      l.policy,
		Rules:       l.life.rules,
		LastReload:  l.life.lastReload,
		ReloadError: l.life.reloadError,
		PausedUntil: l.machine.PausedUntil(),
	}
	s.Fallback, s.Gaps = l.life.fallback, l.findGaps()
	for _, key := range slices.Sorted(maps.Keys(l.guard.absent)) {
		if absent := l.guard.absent[key]; l.machine.Target(key) == nil &&
			l.policy.RuleFor(absent.Target, absent.Kind) != nil && !l.isSucceeded(absent.Target) {
			s.Absent = append(s.Absent, absent)
		}
	}
	targets, err := l.named(name)
	for _, t := range targets {
		m := *l.machine.Target(t.key)
		m.Workers, m.Restart = slices.Clone(m.Workers), m.Restart.Copy()
		jobs := map[int]workload.JobSource{}
		var workers []*workload.Worker
		for _, w := range t.workers {
			workers = append(workers, w.Worker)
			if w.jobs != nil {
				jobs[w.PID] = w.jobs
			}
		}
		s.Targets = append(s.Targets, TargetSnapshot{
			Site:      t.site,
			Plan:      t.plan,
			Machine:   m,
			Measuring: t.measuring(),
			Workers:   workers,
			Jobs:      jobs,
		})
	}
	return s, err
}

// isSucceeded says whether a deploy has put another target in the place of this one.
func (l *Loop) isSucceeded(gone *workload.Target) bool {
	return gone.Lineage() != "" &&
		slices.ContainsFunc(l.machine.Targets(), func(m *restart.Target) bool { return m.Limits.Lineage == gone.Lineage() })
}

// named lists the targets of this name that a rule matches, or all of them if the name is empty.
// Several share a name when it is a shared unit's, or a unit of several users.
func (l *Loop) named(name string) ([]*target, error) {
	var targets []*target
	for _, m := range l.machine.Targets() {
		if t := l.targets[m.Key]; (name == "" || policy.IsCalled(t.site.Target, name)) && (t.plan.Rule != nil || m.Restart != nil) {
			targets = append(targets, t)
		}
	}
	if name != "" && len(targets) == 0 {
		return nil, l.notWatched(name)
	}
	return targets, nil
}

// NotWatched refuses a name that no target has.
type NotWatched struct {
	Name string
	// Rule would cover its workers, and may be nil.
	Rule *policy.Rule
	// MayBoot says that there is a reason to expect a worker.
	MayBoot bool
}

func (e NotWatched) Error() string {
	switch {
	case e.Rule == nil:
		return e.Name + " is not watched: no rule matches it"
	case e.MayBoot:
		return e.Name + " is not watched yet: it has no ready worker, and may be booting"
	}
	return e.Name + " is not watched: no worker runs under that name"
}

func (l *Loop) notWatched(name string) NotWatched {
	e := NotWatched{Name: name}
	for _, kind := range l.policy.Kinds {
		e.Rule = cmp.Or(e.Rule, l.policy.Match(name, kind.Name))
	}
	for _, absent := range l.guard.absent {
		e.MayBoot = e.MayBoot || policy.IsCalled(absent.Target, name)
	}
	return e
}

// Request starts a target's restart or joins the one under way. That one does not
// count if its replacement is already booting, perhaps from the code before a deploy.
func (l *Loop) Request(of *workload.Target, whenSafe bool, listener report.Listener) (counts bool, err error) {
	t, m := l.targets[of.Key], l.machine.Target(of.Key)
	switch {
	case l.life.phase >= Finishing:
		return false, ErrStopping
	case m == nil || len(m.Workers) == 0 && (m.Restart == nil || m.Restart.Failed):
		return false, fmt.Errorf("restart %s: it has no ready worker", of)
	case t.site.GuardedBy != 0:
		return false, fmt.Errorf("restart %s: %s", of, t.plan.OnlyReported.Problem)
	case m.Limits.Handler == restart.ByNobody:
		return false, fmt.Errorf("restart %s: %s, and no known supervisor would replace the worker", of, t.site.Obstacle.Why)
	case m.Restart != nil && m.Restart.Failed:
		return false, fmt.Errorf("restart %s: its last replacement has not come up", of)
	}
	l.report(t, listener)
	if m.Restart != nil {
		l.report(t, report.Joined(m.State()))
		return m.State() != restart.Starting, nil
	}
	l.Handle(measure{key: t.key})
	if m.Waiting != "" && whenSafe {
		l.report(t, report.JoinedQueue(m.Waiting))
	}
	l.Handle(ForMachine(restart.Requested{Key: t.key, WhenSafe: whenSafe}))
	return true, nil
}

// Extend gives the jobs of the quiet targets of this name more time, and says until when.
func (l *Loop) Extend(name string, d time.Duration) (notes []string, err error) {
	if l.life.phase >= Finishing {
		return nil, ErrStopping
	}
	targets, err := l.named(name)
	for _, t := range targets {
		m := l.machine.Target(t.key)
		if m.State() != restart.Quiet {
			err = report.CannotExtend(l.subject(t), m.State())
			continue
		}
		l.Handle(ForMachine(restart.Extended{Key: t.key, By: d}))
		notes = append(notes, report.DrainLasts(l.subject(t), m.Deadline()-l.Kernel.Now()))
	}
	if len(notes) > 0 {
		return notes, nil
	}
	return nil, err
}
