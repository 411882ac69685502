package loop

import (
	"cmp"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/report"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/workload"
)

// extensionRoom is what an operator can add to a drain before an original expires. Its expiry cannot be put off.
const extensionRoom = 2 * time.Hour

func (l *Loop) reconcileStandby(t *target, m *restart.Target) {
	step := l.machine.StandbyStep(m)
	// The wait for a successor needs the worker's server of jobs, which a restored target learns from its inspection.
	tooEarly := step == restart.StartStandby && m.Standby.Role == workload.Successor && !t.inspected && len(t.workers) > 0
	type version struct {
		step restart.StandbyStep
		key  string
	}
	l.keep(&t.tasks[standbySlot], step != restart.NoStandbyStep && !tooEarly, version{step, m.Standby.LocalKey()}, func() Task {
		longestDrain := m.Limits.ShutdownWait + m.Limits.ProtectFor + restart.Backstop + extensionRoom
		return TendStandby{Key: t.key, Step: step, Request: standbyRequest(t, m), LongestDrain: longestDrain}
	})
}

func standbyRequest(t *target, m *restart.Target) supervise.StandbyRequest {
	r := supervise.StandbyRequest{
		Role:     m.Standby.Role,
		Original: t.site.Target.Commanded(),
		Size:     m.Size,
		Grace:    m.Limits.KillAfter + restart.Backstop,
	}
	r.Roster, _ = cmp.Or(t.jobSources()...).(supervise.Roster)
	if key := m.Standby.LocalKey(); key != "" {
		r.Standby = t.site.Target.SiblingOfKey(key)
	}
	// The standby will be as large as this worker was at boot. Where nobody saw that, today's size is the safe guess.
	if w := m.Worker(m.Largest); w != nil && w.BootSize != 0 {
		r.Size = w.BootSize
	}
	// It must not inherit a ceiling that is raised, or is about to be.
	if m.Headroom != nil {
		r.MemoryMax = m.Headroom.From.Max
	} else if m.Limits.Headroom != 0 {
		r.MemoryMax = t.site.MemoryMax
	}
	return r
}

// StandbyStarting says that there is room for a target's standby. A successor has no name yet.
type StandbyStarting struct{ Key, Name string }

func (e StandbyStarting) handle(l *Loop) { l.report(l.targets[e.Key], report.StandbyStarting(e.Name)) }

// StandbysLeft answers FindStandbys.
type StandbysLeft []supervise.StandbyRequest

// A standby that has a worker is drained by the machine. These are the rest, which an agent that died has left.
func (left StandbysLeft) handle(l *Loop) {
	for _, request := range left {
		if !l.knowsOf(request) {
			request.Grace = restart.Backstop
			l.start(TendStandby{Step: restart.Withdraw, Request: request})
		}
	}
}

func (l *Loop) knowsOf(r supervise.StandbyRequest) bool {
	if r.Standby == nil {
		m := l.machine.Target(r.Original.Key)
		return m != nil && m.Standby.Role == r.Role
	}
	for _, w := range l.workers {
		// Its engine may not have named it yet.
		own, left := w.Target.Container, r.Standby.Container
		if w.Target.Key == r.Standby.Key || own != nil && left != nil && own.ID == left.ID {
			return true
		}
	}
	return slices.ContainsFunc(l.machine.Targets(), func(m *restart.Target) bool {
		return m.Key == r.Standby.Key || m.Standby.Key == r.Standby.Key
	})
}
