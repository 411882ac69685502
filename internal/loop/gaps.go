package loop

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/report"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	// reviewDelay lets a burst of changes end before the gaps are looked for.
	reviewDelay = 500 * time.Millisecond
	// passingGap is how long a gap that is part of any deploy or edit may last before it is announced.
	passingGap = 20 * time.Second
	// hostBoot is how long after its boot a host may still be starting its workers.
	hostBoot = 5 * time.Minute
	// maxUnusedRules bounds the gaps of a policy that is written for many hosts.
	maxUnusedRules = 100
)

// guard is what the loop needs, beyond its targets, to say where the host is not guarded as its operator may believe.
type guard struct {
	open map[string]*openGap
	// reviewAt is when the next review is due, or 0.
	reviewAt restart.Time
	// uncovered holds the rule that covered a target under an earlier policy, by the key of the target.
	uncovered map[string]string
	// absent holds the targets whose last worker has exited lately, by key.
	absent              map[string]Absent
	fileDigest          policy.Digest
	metricsErr, hookErr error
	// hookIsMissing says that hookErr is from the look for its program, and not from a run.
	hookIsMissing bool
}

type openGap struct {
	report.Gap
	announceAt restart.Time
	announced  bool
}

// Absent is a target that had a ready worker a moment ago, and so may be booting.
type Absent struct {
	Target *workload.Target
	Kind   string
	Since  restart.Time
}

// PolicyFileSeen carries the digest of the policy's file as it stands now.
type PolicyFileSeen policy.Digest

func (e PolicyFileSeen) handle(l *Loop) {
	if l.guard.fileDigest != policy.Digest(e) {
		l.guard.fileDigest = policy.Digest(e)
		l.planReview(reviewDelay)
	}
}

// ReloadIfChanged carries the same, and has the file read again unless it is the one that was read last.
type ReloadIfChanged policy.Digest

func (e ReloadIfChanged) handle(l *Loop) {
	if policy.Digest(e) != l.policy.Digest || l.life.reloadError != "" {
		l.enqueue(Reload{})
	}
}

// HookRan says how the last run of on_event ended.
type HookRan struct {
	Argv []string
	Err  error
}

func (e HookRan) handle(l *Loop) {
	// A run that began before a reload says nothing about the hook that has replaced it.
	if slices.Equal(e.Argv, l.policy.OnEvent) && (e.Err != nil || l.guard.hookErr != nil) {
		l.guard.hookErr, l.guard.hookIsMissing = e.Err, false
		l.planReview(reviewDelay)
	}
}

// noteIfUncovered compares the policy in force with an earlier one, for one worker.
func (l *Loop) noteIfUncovered(w *worker, earlier *policy.Policy) {
	if l.policy.RuleFor(w.Target, w.Kind.Name) != nil {
		delete(l.guard.uncovered, w.Target.Key)
	} else if rule := earlier.RuleFor(w.Target, w.Kind.Name); rule != nil && !w.Target.Provisional {
		l.guard.uncovered[w.Target.Key] = rule.Name
	}
}

func (l *Loop) planReview(delay time.Duration) {
	if at := l.Kernel.Now() + delay; l.life.phase == Running && (l.guard.reviewAt == 0 || at < l.guard.reviewAt) {
		l.guard.reviewAt = at
		l.after(delay, review(at))
	}
}

// review announces the gaps that have lasted, and the end of those that it has announced.
type review restart.Time

func (e review) handle(l *Loop) {
	if restart.Time(e) != l.guard.reviewAt || l.life.phase != Running {
		return
	}
	now, before := l.Kernel.Now(), l.guard.open
	l.guard.reviewAt, l.guard.open = 0, map[string]*openGap{}
	for key, absent := range l.guard.absent {
		if left := absent.Since + restart.StartTimeout - now; left > 0 {
			l.planReview(left)
		} else {
			delete(l.guard.absent, key)
		}
	}
	for _, gap := range l.findGaps() {
		open := cmp.Or(before[gap.Key()], &openGap{announceAt: l.announceTime(gap.Kind)})
		delete(before, gap.Key())
		l.guard.open[gap.Key()], open.Gap = open, gap
		if open.announceAt > now {
			l.planReview(open.announceAt - now)
		} else if !open.announced {
			open.announced = true
			l.report(nil, gap)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(before)) {
		if before[key].announced {
			l.report(nil, report.GapClosed(before[key].Gap))
		}
	}
}

func (l *Loop) announceTime(kind control.GapKind) restart.Time {
	now := l.Kernel.Now()
	switch {
	case kind == control.GapUnusedRule && l.life.lastReload.IsZero():
		return max(now+passingGap, hostBoot)
	case kind == control.GapLeftQuiet, kind == control.GapPolicyChanged, kind == control.GapOnlyReported:
		return now + passingGap
	}
	return now
}

// findGaps goes by the loop's state alone, so a gap ends with its cause.
func (l *Loop) findGaps() (gaps []report.Gap) {
	switch changed := l.guard.fileDigest != l.policy.Digest; {
	case l.life.fallback != "" || changed && l.life.reloadError != "":
		gaps = append(gaps, report.Gap{Kind: control.GapPolicyRefused, Fallback: l.life.fallback, ReloadsItself: l.life.reloadsItself})
	case changed:
		gaps = append(gaps, report.Gap{Kind: control.GapPolicyChanged, ReloadsItself: l.life.reloadsItself})
	}
	if l.guard.metricsErr != nil {
		gaps = append(gaps, report.Gap{Kind: control.GapMetrics, Err: l.guard.metricsErr})
	}
	if l.guard.hookErr != nil {
		gaps = append(gaps, report.Gap{Kind: control.GapHook, Err: l.guard.hookErr})
	}
	for _, m := range l.machine.Targets() {
		gaps = append(gaps, gapsOf(l.targets[m.Key], m)...)
	}
	gaps = append(gaps, l.embeddedGaps()...)
	seen := map[string]bool{}
	for _, w := range l.sortedWorkers() {
		if rule, was := l.guard.uncovered[w.Target.Key]; was && !seen[w.Target.Key] && l.policy.RuleFor(w.Target, w.Kind.Name) == nil {
			seen[w.Target.Key], gaps = true, append(gaps, report.Gap{Kind: control.GapUncovered, Target: w.Target, Rule: rule})
		}
	}
	for _, rule := range l.unusedRules() {
		gaps = append(gaps, report.Gap{Kind: control.GapUnusedRule, Rule: rule})
	}
	return gaps
}

// embeddedGaps has the workers that run inside one which the agent would not restart.
func (l *Loop) embeddedGaps() (gaps []report.Gap) {
	for _, w := range l.sortedWorkers() {
		gap := report.Gap{Kind: control.GapEmbedded, Target: w.Target, Outer: w.Kind, Inner: w.boot.Embeds}
		switch {
		case gap.Inner == nil, slices.ContainsFunc(gaps, func(other report.Gap) bool { return other.Key() == gap.Key() }):
			continue
		case l.policy.RuleFor(w.Target, w.Kind.Name) == nil:
			gap.Why.Fix = l.policy.AdviceToCover(w.Target, w.Kind.Name)
		case w.target != nil && w.target.plan.Limits.Handler == restart.ByNobody:
			gap.Why.Fix = w.target.plan.OnlyReported.Fix
		default:
			continue
		}
		gaps = append(gaps, gap)
	}
	return gaps
}

func gapsOf(t *target, m *restart.Target) (gaps []report.Gap) {
	add := func(gap report.Gap) {
		gap.Target, gap.Rule = t.site.Target, m.Limits.Rule
		gaps = append(gaps, gap)
	}
	if t.inspected && len(m.Workers) > 0 && t.plan.IsUnguarded() {
		add(report.Gap{Kind: control.GapOnlyReported, Why: t.plan.OnlyReported})
	}
	if r := m.Restart; r != nil && r.Failed {
		add(report.Gap{Kind: control.GapReplacementFailed, Exit: r.LastExit})
	}
	if m.Waiting == restart.ForReplacement {
		add(report.Gap{Kind: control.GapHalted})
	}
	if paused := m.Waiting == restart.ForPause && !m.Limits.DryRun; paused && m.Limits.Hard != 0 && m.Size > m.Limits.Hard {
		add(report.Gap{Kind: control.GapPausedOverHard, Limit: m.Limits.Hard})
	} else if paused && m.Endangered() {
		add(report.Gap{Kind: control.GapPausedOverHard})
	}
	leftQuiet := func(w restart.Worker) bool { return w.QuietedExternally && !m.Draining(w.ID) }
	if i := slices.IndexFunc(m.Workers, leftQuiet); i >= 0 && m.Limits.Rule != "" {
		add(report.Gap{Kind: control.GapLeftQuiet, PID: m.Workers[i].ID.PID})
	}
	return gaps
}

// unusedRules leaves out a rule for all units, which is no mistake on a host with no worker, and one that is for a standby.
func (l *Loop) unusedRules() (names []string) {
	if !l.search.scanned {
		return nil
	}
	used := map[string]bool{}
	use := func(t *workload.Target, kind string) {
		if rule := l.policy.RuleFor(t, kind); rule != nil {
			used[rule.Name] = true
		}
	}
	for _, m := range l.machine.Targets() {
		if t := l.targets[m.Key]; len(m.Workers) > 0 || m.Restart != nil {
			used[m.Limits.Rule] = true
			if t.plan.Settings.Standby != "" {
				use(&workload.Target{Name: t.plan.Settings.Standby}, m.Limits.Kind)
			}
		}
	}
	for _, w := range l.workers {
		if w.target == nil {
			use(w.Target, w.Kind.Name)
		}
	}
	for _, absent := range l.guard.absent {
		use(absent.Target, absent.Kind)
	}
	for _, rule := range l.policy.Rules {
		if !rule.SelectsAll() && !used[rule.Name] && len(names) < maxUnusedRules {
			names = append(names, rule.Name)
		}
	}
	return names
}
