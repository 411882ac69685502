package discover

import (
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/restart"
)

const (
	// killMargin is the time that Sidekiq gets past its timeout, to push its jobs back and exit.
	killMargin = 2 * time.Second
	// leastKillAfter is Sidekiq's default timeout and the margin.
	leastKillAfter = 25*time.Second + killMargin
	// pumaTimeout is the default of worker_shutdown_timeout, after which a Puma master kills its worker.
	pumaTimeout = 30 * time.Second
)

// Warning is something about a unit that its operator should change.
type Warning struct {
	Problem string
	Fix     string
	// Minor says that nothing is known to go wrong.
	Minor bool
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
	plan.Limits.SafeStop = site.safeStop()
	plan.Limits.ExitEndsOthers = plan.Limits.Handler == restart.BySystemd && site.Shared != "" && !site.Supervised
	if s.KillAfter == 0 {
		plan.Limits.KillLeeway = restart.Backstop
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
		plan.guardJobs(site)
	}
	plan.warnOfDependents(site)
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
	case !policy.WatchdogGuardsSidekiq(site.Variables):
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
		return max(s.ShutdownWait, restart.FetchTime-site.Timeout.Value)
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

// safeStop says whether systemd's restart would let an idle worker shut down in order.
func (site *Site) safeStop() bool {
	p := &site.Properties
	reachesWorkers := p.KillMode == "control-group" || site.MainIsSidekiq && p.KillMode != "none"
	return p.HasExecStop || reachesWorkers && p.RestartKillSignal == int(syscall.SIGTERM)
}

// movable says whether the workers would lose no limit and no owner by moving into a scope.
func (site *Site) movable() bool {
	return !site.Exclusive && site.IsService() && !site.Manager.User && !site.InContainer && !site.Properties.Limited
}

// guardJobs deals with the settings under which a TERM would not bring every job back to Redis.
func (plan *Plan) guardJobs(site *Site) {
	p, explicit, timeout := &site.Properties, plan.Settings.KillAfter, site.Timeout.Value
	if !site.Timeout.Known && explicit == 0 {
		plan.Warnings = append(plan.Warnings, Warning{Minor: true, Problem: fmt.Sprintf(
			"Sidekiq's timeout cannot be read (%s), so kill_after is taken as %s; a worker that still holds jobs then is left for up to %s more",
			site.Timeout.Source, policy.FormatDuration(plan.Limits.KillAfter), policy.FormatDuration(restart.Backstop))})
	}
	const useAuto = `set "kill_after: auto" in its rule`
	switch {
	case explicit == 0:
	case explicit <= timeout:
		plan.warn(fmt.Sprintf("kill_after ends before Sidekiq's timeout of %s, so long jobs will be lost", policy.FormatDuration(timeout)), useAuto)
	case !site.Timeout.Known:
		plan.Warnings = append(plan.Warnings, Warning{Minor: true, Fix: useAuto, Problem: fmt.Sprintf(
			"Sidekiq's timeout cannot be read (%s), and jobs are lost if it is longer than kill_after", site.Timeout.Source)})
		timeout = explicit - killMargin
	}
	// Sidekiq's STOPPING=1, or the exit of a cluster parent, starts systemd's clock whoever sent the TERM.
	systemdCounts := p.Type == "notify" || p.Type == "notify-reload" || site.Clustered
	if plan.Limits.Handler == restart.BySystemd && systemdCounts && p.StopTimeout <= timeout {
		plan.Limits.ShortStopTimeout = explicit == 0
		plan.warn(fmt.Sprintf("systemd kills it %s after any TERM, before Sidekiq's timeout of %s, so long jobs cannot be pushed back",
			policy.FormatDuration(p.StopTimeout), policy.FormatDuration(timeout)),
			fmt.Sprintf("set TimeoutStopSec=%.0f in %s", (timeout+killMargin+3*time.Second).Seconds(), site.Name))
	}
}

func (plan *Plan) warnOfDependents(site *Site) {
	var names []string
	for _, dependent := range site.Dependents {
		if !strings.HasSuffix(dependent.Name, ".target") {
			names = append(names, dependent.Name)
		}
	}
	if len(names) > 0 && plan.Limits.Handler != restart.ByNobody {
		plan.warn(fmt.Sprintf("systemd may stop or restart %s together with it, with no drain; the agent starts again what was running", strings.Join(names, ", ")),
			"use Wants= in place of BindsTo=, Requires= or PartOf= in a unit that can run without the worker")
	}
}
