package discover

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	// killMargin is the time that a worker gets past its timeout, to push its jobs back and exit.
	killMargin = 2 * time.Second
	// StopMargin is the time past that timeout which a supervisor's own stop should allow.
	StopMargin = 5 * time.Second
	// turnMargin is what a restart takes beyond its waits: the stop, and the start of a standby.
	turnMargin = time.Minute
	// unruledInterval stands for check_interval where no rule matches, as for a standby.
	unruledInterval = 3 * time.Second
)

// Plan is a policy as it applies to one site. It is replaced, never changed.
type Plan struct {
	// Rule is nil where none matches. The limits are then off, and the site can only be drained on request.
	Rule     *policy.Rule
	Settings policy.Settings
	Limits   restart.Limits
	// Place says that the workers are still to be moved into a cgroup of their own.
	Place bool
	// NeedsAccounting says that the cgroup has no size until it is asked for one.
	NeedsAccounting bool
	// StopKillsJobs says that a warning names the supervisor's stop.
	StopKillsJobs bool
	// OnlyReported says why nothing would replace its workers. It is zero otherwise.
	OnlyReported workload.Warning
	Warnings     []workload.Warning
}

// Plan applies a policy to the site. It does no I/O.
func (site *Site) Plan(p *policy.Policy) *Plan {
	kind := site.Kind
	plan := &Plan{Rule: p.RuleFor(site.Target, kind.Name), Warnings: slices.Clone(site.Warnings)}
	s := &plan.Settings
	if plan.Rule == nil {
		*s = policy.Settings{
			Kind:               kind.Name,
			Measure:            policy.MeasureRSS,
			ShutdownWait:       restart.ClosingWait,
			WaitWithoutStandby: restart.ClosingWait,
			CheckInterval:      unruledInterval,
		}
	} else {
		var problems policy.Problems
		*s, problems = plan.Rule.Resolve(site.Context())
		for _, problem := range problems {
			warning := workload.Warning{Problem: problem.Error()}
			if noun := site.OwnSettings.Noun; noun != "" && strings.HasPrefix(problem.Key, noun+" ") {
				warning.Check = "label"
			}
			plan.Warnings = append(plan.Warnings, warning)
		}
	}
	if site.GuardedBy != 0 {
		plan.leaveToExec(site)
		return plan
	}
	for _, problem := range site.Problems {
		plan.warn(problem, "")
	}
	if plan.Rule != nil && kind.Advise != nil {
		covers := func(kind, unit string) bool {
			return p.Match(unit, kind) != nil || unit == site.Target.Name && p.RuleFor(site.Target, kind) != nil
		}
		advice := kind.Advise(site.Config, workload.Guard{Unit: site.Target.Name, BuiltIn: s.BuiltIn, DryRun: s.DryRun, Covers: covers})
		s.DryRun, plan.Warnings = s.DryRun || advice.OnlyReport, append(plan.Warnings, advice.Warnings...)
	}

	if site.Target.IsCopy() {
		// It is drained soon in any case, and only an emergency restarts it.
		s.SoftLimit, s.MaxAge, s.Lease, s.Protect, s.Standby, s.Headroom = 0, 0, nil, nil, "", 0
	}
	plan.setLimits(site)
	plan.Place = s.Place && plan.Limits.Handler == restart.BySignal && site.Movable && !site.Exclusive
	plan.NeedsAccounting = plan.Rule != nil && !s.DryRun && site.LacksAccounting
	if s.Measure != policy.MeasureRSS && !site.Exclusive && !plan.Place {
		plan.warn(fmt.Sprintf("its cgroup holds other programs too, so measure %q is taken as the sum of its workers' RSS", s.Measure), "")
	}
	if kind.Jobs != nil {
		plan.guardJobs(site)
	} else if kind.Declared != nil && s.KillAfter != 0 && s.KillAfter <= site.Config.Timeout.Value {
		plan.note("kill_after may end it before it has finished its "+kind.Work, `set "kill_after: auto" in its rule`)
	}
	plan.warnOfDependents(site)
	if site.Target.IsCopy() {
		plan.Warnings = nil // they are its original's
	}
	return plan
}

// leaveToExec only watches a worker that has a guard of its own. Any container can pass for having one, so a limit of the host's that is lost makes a gap.
func (plan *Plan) leaveToExec(site *Site) {
	s := &plan.Settings
	*s = policy.Settings{Rule: s.Rule, Kind: s.Kind, BuiltIn: s.BuiltIn, Measure: policy.MeasureRSS, CheckInterval: s.CheckInterval}
	plan.Limits = restart.Limits{Rule: s.Rule, Kind: s.Kind}
	plan.Limits.Measure, plan.Limits.CheckInterval, plan.Limits.Handler = s.Measure, s.CheckInterval, restart.ByNobody
	plan.OnlyReported = workload.Warning{
		Check:   "exec",
		Minor:   true,
		Problem: fmt.Sprintf(`"memkiller exec" (pid %d) guards it, so the agent leaves it alone`, site.GuardedBy),
	}
	if plan.Rule != nil && plan.Rule.SetsLimit() && site.Target.Container != nil {
		plan.OnlyReported.Minor, plan.OnlyReported.Fix = false, `give "memkiller exec" the limits of its rule, or run the worker without it`
	}
	plan.Warnings = []workload.Warning{plan.OnlyReported}
}

// IsUnguarded says whether a rule is meant to restart the workers, and cannot.
func (plan *Plan) IsUnguarded() bool {
	return plan.Rule != nil && !plan.Settings.DryRun && plan.Limits.Handler == restart.ByNobody && !plan.OnlyReported.Minor
}

// CanHaveOwnStandby says whether "standby: auto" would work.
func (site *Site) CanHaveOwnStandby() bool {
	return site.Standby.Role != "" && !site.Shared() && site.Kind.Refuses["standby"] == "" && !site.Target.IsCopy()
}

func (plan *Plan) setLimits(site *Site) {
	s, handler := &plan.Settings, plan.chooseHandler(site)
	plan.Limits = restart.Limits{
		Rule: s.Rule,
		Kind: s.Kind,
		Thresholds: restart.Thresholds{
			Measure: s.Measure, Soft: s.SoftLimit, Hard: s.HardLimit, Grace: s.GraceTime, MaxAge: s.MaxAge,
			CheckInterval: s.CheckInterval, Legacy: s.Mode == policy.ModeLegacy, OOMGuard: s.OOMGuard.On, DryRun: s.DryRun,
		},
		Turns: restart.Turns{MaxConcurrent: s.MaxConcurrent, Lease: s.Lease != nil},
		Shutdown: restart.Shutdown{
			QuietPhase:         site.Kind.Quiet != 0,
			HasJobs:            site.Kind.Jobs != nil,
			LastFetch:          site.Kind.LastFetch,
			StopsOnce:          site.Kind.Declared != nil,
			ShutdownWait:       site.atLeastAFetch(s.ShutdownWait),
			WaitWithoutStandby: site.atLeastAFetch(s.WaitWithoutStandby),
			Timeout:            site.Config.Timeout.Value,
			KillAfter:          site.killAfter(s),
			LongestSuspension:  site.LongestSuspension,
			Headroom:           s.Headroom,
			CeilingKey:         site.Target.Outermost().Key,
		},
		Replacing: restart.Replacing{
			Handler: handler, CanStart: site.CanStart, SafeStop: site.Stop.Safe, StartDelay: site.StartDelay,
			ExitEndsOthers: handler == restart.BySupervisor && site.Shared() && !site.Respawns,
			Lineage:        site.Target.Lineage(), IsTemporary: site.Target.IsCopy(),
		},
	}
	if s.KillAfter == 0 {
		plan.Limits.KillLeeway = restart.Backstop
	}
	if s.Protect != nil {
		plan.Limits.ProtectFor = s.Protect.MaxDelay
	}
	if c := site.Target.Container; c != nil && plan.Rule != nil {
		plan.Limits.Tenant, plan.Limits.HostTurn = cmp.Or(c.App, site.Target.Key), hostTurn(plan.Rule)
	}
	switch {
	case s.Standby == "":
	case s.Standby != policy.StandbyAuto:
		plan.Limits.Standby = restart.StandbyPlan{Role: workload.SharedStandby, Keys: []string{site.Target.Sibling(s.Standby).Key}}
	case site.CanHaveOwnStandby() && handler == restart.BySupervisor:
		plan.Limits.Standby.Role = site.Standby.Role
		for n := 0; n < workload.MaxCopies && site.Standby.Role == workload.TemporaryStandby; n++ {
			plan.Limits.Standby.Keys = append(plan.Limits.Standby.Keys, site.Target.Copy(n).Key)
		}
	default:
		plan.Limits.ShutdownWait = plan.Limits.WaitWithoutStandby
		why := cmp.Or(site.Obstacle.Why, site.Standby.WhyNot, "it is not restarted as a whole unit")
		if site.Target.Container != nil {
			plan.warn("it is restarted in place, with no standby: "+why, "")
		} else {
			plan.warn("it is restarted without a standby, since it cannot be copied: "+why, `name a service of your own as "standby"`)
		}
	}
}

// LeaseOf gives the pods of one workload a lease of their own, unless the rule has named it. The rule must have one.
func (plan *Plan) LeaseOf(t *workload.Target) *policy.Lease {
	lease := *plan.Settings.Lease
	if c := t.Container; c != nil && c.Pod != "" && lease.RedisURL == "" && lease.Name == plan.Settings.Rule {
		lease.Name = path.Dir(c.Workload)
	}
	return &lease
}

// MayHoldLease is false where the lease is kept on the workers' own server, and that is not known yet.
func (plan *Plan) MayHoldLease(inspected bool) bool {
	return plan.Settings.Lease != nil && (inspected || plan.Settings.Lease.RedisURL != "")
}

// hostTurn is how long a restart takes at most by a rule alone, whatever a container says of itself.
func hostTurn(rule *policy.Rule) time.Duration {
	host, _ := rule.Resolve(policy.Context{}) // its problems are about sizes
	turn := host.ShutdownWait + host.KillAfter + turnMargin
	if host.Protect != nil {
		turn += host.Protect.MaxDelay
	}
	return turn
}

// JobSettings are the rule's keys that are about jobs.
func (plan *Plan) JobSettings() workload.JobSettings {
	settings := workload.JobSettings{RedisURL: plan.Settings.RedisURL, LogFile: plan.Settings.LogFile}
	if !plan.Settings.DryRun {
		settings.Requeue = plan.Settings.Requeue
	}
	return settings
}

func (plan *Plan) warn(problem, fix string) {
	plan.Warnings = append(plan.Warnings, workload.Warning{Problem: problem, Fix: fix})
}

func (plan *Plan) note(problem, fix string) {
	plan.Warnings = append(plan.Warnings, workload.Warning{Problem: problem, Fix: fix, Minor: true})
}

func (plan *Plan) chooseHandler(site *Site) restart.Handler {
	switch wanted := plan.Settings.Restart; {
	case wanted == policy.RestartSignal:
		return restart.BySignal
	case !site.Shared(), wanted == policy.RestartUnit && site.CanStart:
		return restart.BySupervisor
	case site.Respawns:
		return restart.BySignal
	}
	fix := `set "restart: signal" in its rule if something starts the worker again`
	if own := site.OwnSettings; own.Prefix != "" && plan.Rule != nil && plan.Rule.LeavesToContainer("restart") {
		fix = own.Advice("restart: signal") + " if something starts the worker again, as a master that has forked it may"
	} else if site.CanStart && site.Target.Container == nil {
		fix += `, or "restart: unit" if all of the unit may be restarted`
	}
	plan.OnlyReported = workload.Warning{
		Problem: "it will only be reported, never restarted: " + site.Obstacle.Why + ", and no known supervisor would replace the worker",
		Fix:     cmp.Or(site.Obstacle.Fix, fix),
		// It is the usual way to run a web server, and nobody has asked for its restart.
		Minor: site.Lone && plan.Settings.BuiltIn,
	}
	plan.Warnings = append(plan.Warnings, plan.OnlyReported)
	return restart.ByNobody
}

// atLeastAFetch lengthens a shutdown_wait, so that a worker pushes no job back while one of its fetches is still open.
func (site *Site) atLeastAFetch(wait time.Duration) time.Duration {
	if timeout := site.Config.Timeout; timeout.Known {
		return max(wait, site.Kind.LastFetch-timeout.Value)
	}
	return wait
}

func (site *Site) killAfter(s *policy.Settings) time.Duration {
	switch timeout := site.Config.Timeout; {
	case s.KillAfter != 0:
		return s.KillAfter
	case timeout.Known:
		return timeout.Value + killMargin
	default:
		return max(timeout.Value+killMargin, site.Stop.Timeout)
	}
}

// guardJobs deals with the settings under which a stop would not bring every job back to its queue.
func (plan *Plan) guardJobs(site *Site) {
	const useAuto = `set "kill_after: auto" in its rule`
	explicit, found, its := plan.Settings.KillAfter, site.Config.Timeout, site.Kind.Title+"'s timeout"
	timeout := found.Value
	itsOf := func(length time.Duration) string {
		if !found.Known {
			return fmt.Sprintf("%s (taken to be %s)", its, policy.FormatDuration(length))
		}
		return its + " of " + policy.FormatDuration(length)
	}
	switch {
	case explicit == 0 && !found.Known:
		plan.note(fmt.Sprintf("%s cannot be read (%s), so kill_after is taken as %s; a worker that still holds jobs then is left for up to %s more",
			its, found.Source, policy.FormatDuration(plan.Limits.KillAfter), policy.FormatDuration(restart.Backstop)), "")
	case explicit == 0:
	case explicit <= timeout:
		plan.warn(fmt.Sprintf("kill_after ends before %s, so long jobs will be lost", itsOf(timeout)), useAuto)
	case !found.Known:
		plan.note(fmt.Sprintf("%s cannot be read (%s), and jobs are lost if it is longer than kill_after", its, found.Source), useAuto)
		timeout = explicit - killMargin
	}
	if site.StopsAlone() && site.StopFailure.Problem != "" {
		plan.StopKillsJobs, plan.Warnings = true, append(plan.Warnings, site.StopFailure)
	}
	if plan.Limits.Handler == restart.BySupervisor && site.Stop.TimesAny && site.Stop.Timeout <= timeout {
		plan.StopKillsJobs, plan.Limits.ShortStopTimeout = true, explicit == 0
		plan.warn(fmt.Sprintf("%s kills it %s after any %s, before %s, so long jobs cannot be pushed back", site.Target.Commanded().Supervisor,
			policy.FormatDuration(site.Stop.Timeout), workload.SignalName(site.Kind.Stop), itsOf(timeout)), site.StopFix(timeout))
	} else if site.StopsAlone() && site.Stop.Timeout != 0 && site.Stop.Timeout <= found.Value {
		plan.StopKillsJobs = true
		plan.Warnings = append(plan.Warnings, workload.Warning{Check: "stop_timeout", Fix: site.StopFix(found.Value), Problem: fmt.Sprintf(
			"%s kills it after %s, before %s, so a deploy or a reboot loses long jobs",
			site.Target.Commanded().Supervisor, policy.FormatDuration(site.Stop.Timeout), itsOf(found.Value))})
	}
}

// StopsAlone says whether the supervisor's stop timeout is meant for these workers, and for nothing else.
func (site *Site) StopsAlone() bool {
	return !site.Shared() || site.Target.TakesCommands && site.OneProgram
}

// StopFix says how to have the supervisor wait out a timeout.
func (site *Site) StopFix(timeout time.Duration) string {
	if site.Stop.Advice != "" {
		return fmt.Sprintf(site.Stop.Advice, (timeout + StopMargin).Seconds())
	}
	return fmt.Sprintf("set %s=%.0f in %s", site.Stop.Setting, (timeout + StopMargin).Seconds(), site.Target.Name)
}

func (plan *Plan) warnOfDependents(site *Site) {
	var names []string
	for _, dependent := range site.Dependents {
		if !dependent.Empty {
			names = append(names, dependent.Name)
		}
	}
	if len(names) > 0 && plan.Limits.Handler != restart.ByNobody {
		plan.warn(fmt.Sprintf("%s may stop or restart %s together with it, with no drain; the agent starts again what was running",
			site.Target.Commanded().Supervisor, strings.Join(names, ", ")), site.DependentsFix)
	}
}
