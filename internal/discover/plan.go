package discover

import (
	"fmt"
	"syscall"
	"time"

	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/restart"
)

const (
	// killMargin is the time that Sidekiq gets past its timeout, to push its jobs back and exit.
	killMargin = 2 * time.Second
	// killLeeway covers a worker that is slow to act on TERM: starved, or held up by a native call or its collector.
	killLeeway = 10 * time.Second
	// leastKillAfter is Sidekiq's default timeout and the margin.
	leastKillAfter = 25*time.Second + killMargin
	// fetchTime is how long after TSTP a thread may still be inside its last fetch, which blocks for 2 s.
	fetchTime = 5 * time.Second
	// pumaTimeout is how long a Puma master gives a worker to finish its requests.
	pumaTimeout = 30 * time.Second
)

// Warning is something about a unit that its operator should change.
type Warning struct {
	Problem string
	Fix     string
}

func (w Warning) String() string {
	if w.Fix == "" {
		return w.Problem
	}
	return w.Problem + "; " + w.Fix
}

// Plan is a policy as it applies to one site.
type Plan struct {
	// Rule is nil where none matches. The limits are then off, and the site can only be drained on request.
	Rule     *policy.Rule
	Settings policy.Settings
	Limits   restart.Limits
	// Place says that the workers are still to be moved into a scope of their own.
	Place bool
	// NeedsAccounting says that the unit has no memory.current until it is asked for one.
	NeedsAccounting bool
	Warnings        []Warning
}

// Plan applies a policy to the site. It does no I/O.
func (site *Site) Plan(p *policy.Policy, context policy.Context) *Plan {
	plan := &Plan{Rule: p.Match(site.Name, site.Kind)}
	if plan.Rule == nil {
		plan.Settings = policy.Settings{Kind: site.Kind, Measure: policy.MeasureRSS, ShutdownWait: restart.ClosingWait}
	} else {
		var problems policy.Problems
		plan.Settings, problems = plan.Rule.Resolve(context)
		for _, problem := range problems {
			plan.warn(problem.Error(), "")
		}
	}
	for _, problem := range site.Problems {
		plan.warn(problem, "")
	}
	plan.makeWayForGitLab(site, p)

	s := &plan.Settings
	plan.Limits = restart.Limits{
		Rule: s.Rule, Kind: s.Kind, Measure: s.Measure, Soft: s.SoftLimit, Hard: s.HardLimit,
		Grace: s.GraceTime, CheckInterval: s.CheckInterval, ShutdownWait: site.shutdownWait(s), KillAfter: site.killAfter(s),
		MaxAge: s.MaxAge, MaxConcurrent: s.MaxConcurrent, Legacy: s.Mode == policy.ModeLegacy, DryRun: s.DryRun,
		Lease: s.Lease != nil, Handler: plan.chooseHandler(site), Service: site.IsService(),
	}
	plan.Limits.SafeStop = site.safeStop(plan.Limits.KillAfter)
	if site.Kind == policy.KindSidekiq && s.KillAfter == 0 {
		plan.Limits.KillLeeway = killLeeway
	}
	if s.Protect != nil {
		plan.Limits.ProtectFor = s.Protect.MaxDelay
	}
	if s.Standby != "" {
		plan.Limits.Standby = plan.Standby(site).Key()
	}
	plan.Place = s.Place && plan.Limits.Handler == restart.BySignal && site.movable()
	plan.NeedsAccounting = plan.Rule != nil && !s.DryRun && site.Cgroup != "" && !site.Placed && !site.Properties.MemoryAccounting
	if s.Measure != policy.MeasureRSS && !site.Exclusive && !plan.Place {
		plan.warn(fmt.Sprintf("its cgroup holds other programs too, so measure %q is taken as the sum of its workers' RSS", s.Measure), "")
	}
	if site.Kind == policy.KindSidekiq {
		plan.warnOfLostJobs(site)
	}
	return plan
}

// Standby is the address of the site's spare unit, under the same manager.
func (plan *Plan) Standby(site *Site) Address {
	spare := Address{Unit: site.Unit, Owner: site.Owner}
	spare.Name = plan.Settings.Standby
	return spare
}

func (plan *Plan) warn(problem, fix string) {
	plan.Warnings = append(plan.Warnings, Warning{Problem: problem, Fix: fix})
}

// makeWayForGitLab sees to it that two killers never act on one worker unannounced.
func (plan *Plan) makeWayForGitLab(site *Site, p *policy.Policy) {
	const retire = "set GITLAB_MEMORY_WATCHDOG_ENABLED=false in GitLab's variables"
	switch {
	case !site.GitLab || plan.Rule == nil:
	case !policy.WatchdogEnabled(site.Variables):
		if p.Match(site.Name, policy.KindPuma) == nil && p.Match("gitlab-puma.service", policy.KindPuma) == nil {
			plan.warn("GitLab's watchdog is off, so nothing guards Puma", `add a rule with "kind: puma"`)
		}
	case plan.Rule.BuiltIn:
		plan.Settings.DryRun = true
		plan.warn("GitLab's own watchdog is on, so the built-in rule only reports", "to take over, write a rule for this unit and "+retire)
	case !plan.Settings.DryRun:
		plan.warn("GitLab's own watchdog is on too, so both may restart this worker", retire)
	}
}

func (plan *Plan) chooseHandler(site *Site) restart.Handler {
	switch wanted := plan.Settings.Restart; {
	case wanted == policy.RestartSignal:
		return restart.BySignal
	case site.Shared == "", wanted == policy.RestartUnit && site.IsService():
		return restart.BySystemd
	case site.Supervised:
		return restart.BySignal
	}
	fix := `set "restart: signal" in its rule if something starts the worker again`
	if site.IsService() {
		fix += `, or "restart: unit" if all of the unit may be restarted`
	}
	plan.warn("it will only be reported, never restarted: "+site.Shared+", and no known supervisor would replace the worker", fix)
	return restart.ByNobody
}

// shutdownWait keeps Sidekiq from pushing jobs back while a fetch is still
// open: that thread would take one of them, be killed, and lose it.
func (site *Site) shutdownWait(s *policy.Settings) time.Duration {
	if site.Kind == policy.KindSidekiq && site.Timeout.Known {
		return max(s.ShutdownWait, fetchTime-site.Timeout.Value)
	}
	return s.ShutdownWait
}

func (site *Site) killAfter(s *policy.Settings) time.Duration {
	switch {
	case s.KillAfter != 0:
		return s.KillAfter
	case site.Kind == policy.KindPuma:
		return pumaTimeout + killMargin
	case site.Timeout.Known:
		return site.Timeout.Value + killMargin
	}
	return max(leastKillAfter, site.Timeout.Value+killMargin, site.Properties.StopTimeout)
}

// safeStop says whether systemd's stop gives every worker a TERM and then its time.
func (site *Site) safeStop(killAfter time.Duration) bool {
	p := &site.Properties
	reachesWorkers := p.KillMode == "control-group" || site.MainIsSidekiq && p.KillMode != "none"
	return reachesWorkers && p.KillSignal == int(syscall.SIGTERM) && !p.HasExecStop && p.StopTimeout > killAfter
}

// movable says whether the workers would lose no limit and no owner by moving into a scope.
func (site *Site) movable() bool {
	return !site.Exclusive && site.IsService() && !site.Manager.User && !site.InContainer && !site.Properties.Limited
}

// warnOfLostJobs names the settings under which no way of stopping can bring every job back to Redis.
func (plan *Plan) warnOfLostJobs(site *Site) {
	p, killAfter, timeout := &site.Properties, plan.Limits.KillAfter, site.Timeout.Value
	if !site.Timeout.Known {
		if plan.Settings.KillAfter == 0 {
			plan.warn(fmt.Sprintf("Sidekiq's timeout cannot be read (%s), and jobs are lost if it is over %s",
				site.Timeout.Source, policy.FormatDuration(killAfter-killMargin)), `set "kill_after:" in its rule to that timeout plus 2s`)
		}
		timeout = killAfter - killMargin
	}
	needed := timeout + killMargin
	if killAfter <= timeout {
		plan.warn(fmt.Sprintf("kill_after ends before Sidekiq's timeout of %s, so long jobs will be lost", policy.FormatDuration(timeout)),
			fmt.Sprintf(`set "kill_after: %s" in its rule`, policy.FormatDuration(needed)))
	}
	// Sidekiq's STOPPING=1, or the exit of a cluster parent, starts systemd's clock whoever sent the TERM.
	systemdCounts := p.Type == "notify" || p.Type == "notify-reload" || site.Clustered
	if plan.Limits.Handler == restart.BySystemd && systemdCounts && p.StopTimeout <= timeout {
		plan.warn(fmt.Sprintf("systemd kills it after %s, before Sidekiq's timeout of %s, so long jobs will be lost",
			policy.FormatDuration(p.StopTimeout), policy.FormatDuration(timeout)),
			fmt.Sprintf("set TimeoutStopSec=%.0f in %s", (needed+3*time.Second).Seconds(), site.Name))
	}
}
