package loop

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/blame"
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
	PausedUntil restart.Time
	Targets     []TargetSnapshot
}

// TargetSnapshot is a copy of one target, with what is needed to read the rest.
type TargetSnapshot struct {
	Site      *discover.Site
	Plan      *discover.Plan
	Machine   restart.Target
	Measuring watch.Measuring
	// Jobs lists the workers whose jobs can be read.
	Jobs []blame.Target
}

// Snapshot copies the targets of this name, or all of them if the name is empty.
func (l *Loop) Snapshot(name string) (Snapshot, error) {
	s := Snapshot{Policy: l.policy, Rules: l.life.rules, LastReload: l.life.lastReload, ReloadError: l.life.reloadError, PausedUntil: l.machine.PausedUntil()}
	targets, err := l.named(name)
	for _, t := range targets {
		m := *l.machine.Target(t.key)
		m.Workers, m.Restart = slices.Clone(m.Workers), m.Restart.Copy()
		s.Targets = append(s.Targets, TargetSnapshot{Site: t.site, Plan: t.plan, Machine: m, Measuring: t.measuring(), Jobs: t.blameTargets()})
	}
	return s, err
}

// named lists the targets of this name that a rule matches, or all of them if the name is empty.
// Several share a name when it is a shared unit's, or a unit of several users.
func (l *Loop) named(name string) ([]*target, error) {
	var targets []*target
	for _, m := range l.machine.Targets() {
		if t := l.targets[m.Key]; (name == "" || policy.UnitName(t.site.Target.Name) == name) && (t.plan.Rule != nil || m.Restart != nil) {
			targets = append(targets, t)
		}
	}
	if name != "" && len(targets) == 0 {
		return nil, fmt.Errorf("%s is not watched: it has no ready worker, or no rule matches it", name)
	}
	return targets, nil
}

// Request starts a target's restart or joins the one under way. That one does not
// count if its replacement is already booting, perhaps from the code before a deploy.
func (l *Loop) Request(of *workload.Target, listener report.Listener) (counts bool, err error) {
	t, m := l.targets[of.Key], l.machine.Target(of.Key)
	switch {
	case l.life.phase >= Finishing:
		return false, ErrStopping
	case m == nil || len(m.Workers) == 0 && (m.Restart == nil || m.Restart.Failed):
		return false, fmt.Errorf("restart %s: it has no ready worker", of)
	case m.Limits.Handler == restart.ByNobody:
		return false, fmt.Errorf("restart %s: %s, and no known supervisor would replace the worker", of, t.site.WhyShared)
	case m.Restart != nil && m.Restart.Failed:
		return false, fmt.Errorf("restart %s: its last replacement has not come up", of)
	}
	l.report(t, listener)
	if m.Restart != nil {
		l.report(t, report.Joined(m.State()))
		return m.State() != restart.Starting, nil
	}
	l.Handle(measure{key: t.key})
	l.Handle(restart.Requested{Key: t.key})
	return true, nil
}

// Pause holds back the restarts of the targets of this name, or of all if the name is empty.
func (l *Loop) Pause(name string, d time.Duration) error {
	return l.forNamed(name, func(t *target, key string) {
		l.Handle(restart.Paused{Key: key, Until: l.Kernel.Now() + d})
		l.report(t, report.Paused(d))
	})
}

// Resume ends what Pause began.
func (l *Loop) Resume(name string) error {
	if name != "" && l.machine.PausedUntil() > l.Kernel.Now() {
		return errors.New(`all units are paused; end that with "memkiller resume"`)
	}
	return l.forNamed(name, func(t *target, key string) {
		l.report(t, report.Resumed{})
		l.Handle(restart.Resumed{Key: key})
	})
}

// forNamed calls do for each target of this name, or once with none if the name is empty.
func (l *Loop) forNamed(name string, do func(t *target, key string)) error {
	if name == "" {
		do(nil, "")
		l.Handle(saveHost{})
		return nil
	}
	targets, err := l.named(name)
	for _, t := range targets {
		do(t, t.key)
	}
	return err
}

type saveHost struct{}

func (saveHost) handle(l *Loop) { l.saveHost() }
