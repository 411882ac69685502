package loop

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/report"
	"github.com/memkiller/memkiller/internal/restart"
)

// Pause holds back the restarts of the targets of this name, or of all if the name is empty. It returns what it
// leaves as it is. A name that has no ready worker is paused if it may be booting; runs says that it has a process.
func (l *Loop) Pause(name string, d time.Duration, runs bool) (notes []string, err error) {
	until := l.Kernel.Now() + d
	targets, err := l.named(name)
	unwatched, _ := errors.AsType[NotWatched](err)
	switch {
	case name == "":
		l.Handle(ForMachine(restart.Paused{Until: until}))
		l.report(nil, report.Paused{For: d})
	case err == nil:
		for _, t := range targets {
			l.Handle(ForMachine(restart.Paused{Key: t.key, Until: until}))
			l.report(t, report.Paused{For: d})
		}
	case unwatched.Rule != nil && (runs || unwatched.MayBoot || slices.Contains(unwatched.Rule.Units, name)):
		l.pausedNames[name], notes = until, []string{report.PausedAhead(name)}
		l.report(nil, report.Paused{For: d, Name: name})
	default:
		return nil, err
	}
	for _, t := range targets {
		if m := l.machine.Target(t.key); m != nil && draining(m) {
			notes = append(notes, report.DrainGoesOn(l.subject(t), m.State(), m.Deadline()-l.Kernel.Now()))
		}
	}
	l.Handle(saveHost{})
	return notes, nil
}

// applyPause gives a new target the pause that was asked for while it booted.
func (l *Loop) applyPause(t *target) {
	for _, name := range t.site.Target.Names() {
		if until := l.pausedNames[policy.UnitName(name)]; until > max(l.Kernel.Now(), l.machine.Target(t.key).PausedUntil) {
			l.step(restart.Paused{Key: t.key, Until: until}, 0)
		}
	}
}

// Resume ends what Pause began, and says whether there was anything to end.
func (l *Loop) Resume(name string) (changed bool, err error) {
	now := l.Kernel.Now()
	changed = l.machine.PausedUntil() > now
	if changed && name != "" {
		return false, errors.New(`all units are paused; end that with "memkiller resume"`)
	}
	maps.DeleteFunc(l.pausedNames, func(paused string, until restart.Time) bool {
		ends := name == "" || paused == name
		changed = changed || ends && until > now
		return ends
	})
	targets, err := l.named(name)
	if err != nil && !changed {
		return false, err
	}
	for _, t := range targets {
		m := l.machine.Target(t.key)
		changed = changed || m.PausedUntil > now || m.Restart != nil && m.Restart.Failed
	}
	if name == "" || len(targets) == 0 {
		l.report(nil, report.Resumed{Name: name})
	}
	if name == "" {
		l.Handle(ForMachine(restart.Resumed{}))
	} else {
		for _, t := range targets {
			l.report(t, report.Resumed{})
			l.Handle(ForMachine(restart.Resumed{Key: t.key}))
		}
	}
	l.Handle(saveHost{})
	return changed, nil
}

type saveHost struct{}

func (saveHost) handle(l *Loop) { l.saveHost() }
