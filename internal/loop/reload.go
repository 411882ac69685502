package loop

import (
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/report"
	"github.com/memkiller/memkiller/internal/restart"
)

// Reload asks for the policy to be read again.
type Reload struct{}

func (Reload) handle(l *Loop) {
	if l.life.phase <= Running {
		l.start(LoadPolicy{})
	}
}

// PolicyLoaded answers LoadPolicy.
type PolicyLoaded struct {
	// Policy is nil if the file has been refused, and Err then says why.
	Policy *policy.Policy
	Rules  []string
	Err    error
	At     time.Time
	// File is the digest of what was read.
	File policy.Digest
	// MetricsErr and HookErr say why those parts of the policy do not work.
	MetricsErr, HookErr error
}

func (e PolicyLoaded) handle(l *Loop) {
	defer l.planReview(reviewDelay)
	l.life.lastReload, l.life.reloadError, l.guard.fileDigest = e.At, "", e.File
	if e.Err != nil {
		l.life.reloadError = e.Err.Error()
		l.report(nil, report.Reloaded{Err: e.Err})
		return
	}
	earlier := l.policy
	l.life.fallback = ""
	l.putInForce(e)
	l.report(nil, report.PolicyInForce{Policy: e.Policy, Rules: e.Rules, MetricsErr: e.MetricsErr})
	for _, w := range l.workers {
		l.noteIfUncovered(w, earlier)
	}
	for _, m := range slices.Clone(l.machine.Targets()) {
		if t := l.targets[m.Key]; t != nil && t.inspected {
			l.reconfigure(t, m)
		}
	}
	for _, w := range l.sortedWorkers() {
		l.inspect(w)
	}
	if l.policy.HasRuleForDeclaredKind() {
		l.scan()
	}
	l.lookAtAllRooms()
	l.enqueue(reportLater{nil, report.Reloaded{}})
}

func (l *Loop) putInForce(e PolicyLoaded) {
	// A hook that has failed stays in doubt until it has run again.
	if e.HookErr != nil || !slices.Equal(l.policy.OnEvent, e.Policy.OnEvent) || l.guard.hookIsMissing {
		l.guard.hookErr, l.guard.hookIsMissing = e.HookErr, e.HookErr != nil
	}
	l.policy, l.life.rules, l.guard.metricsErr = e.Policy, e.Rules, e.MetricsErr
	l.watchStarts()
}

func (l *Loop) reconfigure(t *target, m *restart.Target) {
	l.reportWarnings(t, l.replan(t, t.site))
	if m.State() == restart.Quiet && t.plan.Limits.ShutdownWait != m.Limits.ShutdownWait {
		l.report(t, report.DrainUnchanged(m.Deadline()-l.Kernel.Now()))
	}
	l.step(restart.Configured{Key: t.key, Limits: t.plan.Limits}, 0)
}
