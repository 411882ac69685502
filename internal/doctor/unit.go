package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/memkiller/memkiller/internal/allocator"
	"github.com/memkiller/memkiller/internal/culprit"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/workload"
)

type unitDoctor struct {
	findings
	Unit
	facts  Facts
	limits []limit // lowest first
}

func diagnoseUnit(facts Facts, u Unit) findings {
	d := unitDoctor{Unit: u, facts: facts}
	if u.Plan.Rule == nil {
		for _, warning := range u.Site.Warnings {
			d.add(LevelNote, warning.Check, warning.Problem, warning.Fix)
		}
		d.add(LevelNote, "rule", fmt.Sprintf("no rule matches, so its %s workers are left alone", u.Site.Kind.Name), facts.Policy.AdviceToCover(u.Site.Target, u.Site.Kind.Name))
		d.embedded()
		return d.findings
	}
	if u.Site.GuardedBy != 0 && u.Plan.OnlyReported.Minor {
		d.add(LevelOK, "exec", u.Plan.OnlyReported.Problem, "")
		return d.findings
	}
	settings := u.Plan.Settings
	d.limits = limitsOf(u)

	d.rule()
	for _, warning := range u.Plan.Warnings {
		level := LevelWarning
		if warning.Minor {
			level = LevelNote
		}
		d.add(level, cmp.Or(warning.Check, "unit"), warning.Problem, warning.Fix)
	}
	d.embedded()
	d.ceiling()
	d.bootSize()
	d.allocator()
	for _, gem := range u.Gems {
		d.add(LevelWarning, "rival", "the app bundles "+gem+", so two killers may act on one worker", "bundle remove "+gem+", with the lines that configure it")
	}
	if u.Site.Kind.Jobs != nil {
		d.stopTimeout()
		d.sources()
	}
	allCanHaveOne := !slices.ContainsFunc(d.sharingAdvice("standby"), func(other Unit) bool { return !other.Site.CanHaveOwnStandby() })
	if allCanHaveOne && u.Site.Kind.Jobs != nil && settings.Standby == "" && !settings.DryRun {
		message := fmt.Sprintf("a restart cuts short the jobs that outlast %s, and takes no new jobs meanwhile",
			policy.FormatDuration(u.Plan.Limits.ShutdownWait+u.Site.Config.Timeout.Value))
		d.add(LevelNote, "standby", message, "unless its queues must have one worker only, "+d.inRule("standby: auto"))
	}
	if settings.Lease != nil && u.LeasedBySupervisor {
		d.require(explain(u.Lease, "soft restarts cannot take the lease"), LevelWarning, "lease", "the agent may keep Lease objects", "")
	} else if settings.Lease != nil {
		d.require(explain(u.Lease, "soft restarts cannot take the lease"), LevelWarning, "lease", "the lease's Redis answers",
			"give its lease the redis_url of a server that all hosts reach, "+d.whereItsRuleIs())
	}
	return d.findings
}

// embedded is for workers that run one of another kind inside them. Only a rule for the outer kind can guard that.
func (d *unitDoctor) embedded() {
	if d.Embeds == nil {
		return
	}
	check, embeds := "embedded_"+d.Embeds.Name, fmt.Sprintf("its %s embeds a %s, which ", d.Site.Kind.Title, d.Embeds.Title)
	switch {
	case d.Plan.Rule == nil:
		d.add(LevelWarning, check, embeds+"no rule covers", d.facts.Policy.AdviceToCover(d.Site.Target, d.Site.Kind.Name))
	case d.Plan.Limits.Handler == restart.ByNobody:
		d.add(LevelWarning, check, embeds+"nothing restarts", d.Plan.OnlyReported.Fix)
	default:
		d.add(LevelNote, check, fmt.Sprintf("%sthe rule %q covers as part of each %s worker", embeds, d.Plan.Rule.Name, d.Site.Kind.Title), d.Site.Kind.EmbeddingFix)
	}
}

func (d *unitDoctor) rule() {
	settings := d.Plan.Settings
	parts := []string{fmt.Sprintf("the rule %q applies: %s %s", settings.Rule, settings.Measure, policy.FormatSize(d.Size))}
	for _, l := range d.limits {
		parts = append(parts, l.key+" "+policy.FormatSize(l.bytes))
	}
	summary := strings.Join(parts, ", ")
	switch {
	case settings.DryRun:
		d.add(LevelNote, "rule", summary+"; it is a dry run, and restarts nothing", "")
	case d.Plan.Limits.Handler == restart.ByNobody:
		d.add(LevelNote, "rule", summary+"; it is only reported", "")
	case d.Plan.Rule.GuardOnly && settings.OOMGuard.On:
		d.add(LevelOK, "rule", summary+"; oom_guard alone restarts it", "")
	case d.Plan.Rule.GuardOnly:
		d.add(LevelNote, "rule", summary+"; oom_guard is off, so nothing restarts it", "")
	case len(d.limits) == 0 && settings.OOMGuard.On:
		d.add(LevelNote, "rule", summary+"; both limits are off, so only oom_guard restarts it", "")
	case len(d.limits) == 0:
		d.add(LevelNote, "rule", summary+"; both limits are off, and so is oom_guard", d.inRule("oom_guard: auto"))
	default:
		d.add(LevelOK, "rule", summary, "")
	}
}

func (d *unitDoctor) allocator() {
	if i := slices.IndexFunc(d.Allocators, allocator.Finding.ArenasAreLikelyCause); i >= 0 {
		d.add(LevelNote, "allocator", culprit.ArenaProblem(d.Allocators[i]), culprit.ArenaAdvice(d.Site.Target))
	} else if len(d.Allocators) > 0 && d.Allocators[0].Name != "" {
		d.add(LevelOK, "allocator", "its allocator is "+d.Allocators[0].Name, "")
	}
}

// stopTimeout leaves one that is too short to the plan's warnings.
func (d *unitDoctor) stopTimeout() {
	if timeout := d.Site.Config.Timeout; timeout.Known && d.Site.Stop.Timeout != 0 && !d.Plan.StopKillsJobs && d.Site.StopsAlone() {
		message := fmt.Sprintf("%s waits out %s's timeout of %s", d.Site.Target.Commanded().Supervisor, d.Site.Kind.Title, policy.FormatDuration(timeout.Value))
		d.add(LevelOK, "stop_timeout", message, "")
	}
}

func (d *unitDoctor) sources() {
	logFix := "if it logs to a file, name that as log_file " + d.whereItsRuleIs()
	if errors.Is(d.Log, workload.ErrNoStarts) {
		logFix = "have the app log the start of each job: remove skip_default_job_logging or, with sidekiq-logstash, set config.job_start_log = true"
	}
	d.require(explain(d.Log, "jobs that have just begun are known only from the next heartbeat"), LevelWarning, "log", "its log can be read", logFix)
	d.require(explain(d.Redis, "long jobs may be missing from its reports"), LevelWarning, "redis", "its Redis answers",
		"if it uses another server or database, name that as redis_url "+d.whereItsRuleIs())
}

// takesLabels says whether these lines of policy can be the container's own labels.
func (d *unitDoctor) takesLabels(lines ...string) bool {
	return d.Site.OwnSettings.Prefix != "" && !slices.ContainsFunc(lines, func(line string) bool {
		key, _, _ := strings.Cut(line, ":")
		return !d.Plan.Rule.LeavesToContainer(key)
	})
}

// sharingAdvice lists the units that advice on these keys would reach, this one among them.
func (d *unitDoctor) sharingAdvice(keys ...string) []Unit {
	if d.takesLabels(keys...) {
		return []Unit{d.Unit}
	}
	return slices.DeleteFunc(slices.Clone(d.facts.Units), func(other Unit) bool { return other.Plan.Rule != d.Plan.Rule })
}

// inRule says where these lines of policy go.
func (d *unitDoctor) inRule(lines ...string) string {
	if d.takesLabels(lines...) {
		return d.Site.OwnSettings.Advice(lines...)
	}
	return fmt.Sprintf(`set "%s" %s`, strings.Join(lines, `" and "`), d.whereItsRuleIs())
}

func (d *unitDoctor) whereItsRuleIs() string {
	place := fmt.Sprintf("in the rule %q", d.Plan.Rule.Name)
	if d.Plan.Rule.BuiltIn {
		place = `under "defaults:"`
	}
	return place + " in " + cmp.Or(d.Plan.Rule.File(), d.facts.Policy.Path, policy.DefaultPath)
}

func explain(err error, consequence string) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", consequence, err)
}
