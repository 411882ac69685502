package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/workload"
)

// limit is one of a unit's limits that is on.
type limit struct {
	key   string
	bytes uint64
	// share is the percentage of a bound that leaves room for a drain.
	share uint64
}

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
		d.add(LevelNote, "rule", fmt.Sprintf("no rule matches, so its %s workers are left alone", u.Site.Kind.Name), ruleFor(u.Site))
		return d.findings
	}
	settings := u.Plan.Settings
	d.limits = slices.DeleteFunc([]limit{{"soft_limit", settings.SoftLimit, 70}, {"hard_limit", settings.HardLimit, 85}},
		func(l limit) bool { return l.bytes == 0 })

	d.rule()
	for _, warning := range u.Plan.Warnings {
		level := LevelWarning
		if warning.Minor {
			level = LevelNote
		}
		d.add(level, cmp.Or(warning.Check, "unit"), warning.Problem, warning.Fix)
	}
	d.bounds()
	d.bootSize()
	for _, gem := range u.Gems {
		d.add(LevelWarning, "rival", "the app bundles "+gem+", so two killers may act on one worker", "bundle remove "+gem+", with the lines that configure it")
	}
	if u.Site.Kind.Jobs != nil {
		d.stopTimeout()
		d.sources()
	}
	if u.Site.CanHaveOwnStandby() && settings.Standby == "" && !settings.DryRun {
		message := fmt.Sprintf("a restart cuts short the jobs that outlast %s, and takes no new jobs meanwhile",
			policy.FormatDuration(u.Plan.Limits.ShutdownWait+u.Site.Config.Timeout.Value))
		d.add(LevelNote, "standby", message, "unless its queues must have one worker only, "+d.inRule("standby: auto"))
	}
	if settings.Lease != nil && u.LeasedBySupervisor {
		d.require(explain(u.Lease, "soft restarts cannot take the lease"), LevelWarning, "lease", "the agent may keep Lease objects", "")
	} else if settings.Lease != nil {
		d.require(explain(u.Lease, "soft restarts cannot take the lease"), LevelWarning, "lease", "the lease's Redis answers",
			d.inRule("lease: {redis_url: redis://HOST:6379}"))
	}
	return d.findings
}

func ruleFor(site *discover.Site) string {
	key, name := policy.SelectorFor(site.Target.Name, site.Target.Workload())
	return fmt.Sprintf("add the rule {name: NAME, kind: %s, %s: [%q]}", site.Kind.Name, key, name)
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
	case d.Plan.Rule.GuardOnly && settings.OOMGuard.On:
		d.add(LevelOK, "rule", summary+"; oom_guard alone restarts it", "")
	case d.Plan.Rule.GuardOnly:
		d.add(LevelNote, "rule", summary+"; oom_guard is off, so nothing restarts it", "")
	case len(d.limits) == 0 && settings.OOMGuard.On:
		d.add(LevelNote, "rule", summary+"; both limits are off, so only oom_guard restarts it", d.inRule("soft_limit: "+mebibytes(2*d.Size)))
	case len(d.limits) == 0:
		d.add(LevelNote, "rule", summary+"; both limits are off", d.inRule("soft_limit: "+mebibytes(2*d.Size)))
	default:
		d.add(LevelOK, "rule", summary, "")
	}
}

// bounds reports each ceiling that the unit would hit before one of its limits.
func (d *unitDoctor) bounds() {
	settings := d.Plan.Settings
	killed, throttled := "the OOM killer comes first, and running jobs may be lost", "the kernel throttles the worker, which may never reach the limit"
	if settings.OOMGuard.On {
		killed = "it is restarted only by oom_guard"
		throttled = killed
	}
	own := "the unit's MemoryMax"
	if d.Site.Target.Container != nil {
		own = "the container's memory limit"
	}
	for _, bound := range []struct {
		check, name string
		bytes       uint64
		consequence string
	}{
		{"memory_max", own, d.Site.MemoryMax, killed},
		{"memory_max", "the MemoryMax of " + d.Slice, d.SliceMax, killed},
		{"memory_high", "the unit's MemoryHigh", d.Site.MemoryHigh, throttled},
		{"ram", "the host's RAM", d.facts.RAM, killed},
	} {
		i := slices.IndexFunc(d.limits, func(l limit) bool { return l.bytes >= bound.bytes })
		if bound.bytes == 0 || i < 0 {
			continue
		}
		var lines []string
		for _, l := range d.limits {
			if fits := bound.bytes / 100 * l.share; l.bytes > fits {
				lines = append(lines, l.key+": "+mebibytes(fits))
			}
		}
		level := LevelWarning
		if chosen := d.limits[i].bytes != policy.BuiltInSoftLimit || settings.HardLimit >= bound.bytes; !chosen && settings.OOMGuard.On {
			level = LevelNote
		}
		d.add(level, bound.check, fmt.Sprintf("%s %s is not below %s, %s: %s", d.limits[i].key,
			policy.FormatSize(d.limits[i].bytes), bound.name, policy.FormatSize(bound.bytes), bound.consequence), d.inRule(lines...))
	}
}

// bootSize uses the agent's figure where it has one. Before the agent has run there is only the present size.
func (d *unitDoctor) bootSize() {
	var boot uint64
	for _, known := range d.facts.Agent.Units {
		if own := (Finding{}).about(d.Site.Target); known.Name == d.Site.Target.Name && known.User == own.User && known.Service == own.Service {
			boot = known.BootSize
		}
	}
	size := cmp.Or(boot, d.Size)
	if len(d.limits) == 0 || size <= d.limits[0].bytes {
		return
	}
	lowest := d.limits[0].key + " " + policy.FormatSize(d.limits[0].bytes)
	message := fmt.Sprintf("%s is below its boot size of %s, so no restart can bring it under", lowest, policy.FormatSize(size))
	if boot == 0 {
		message = fmt.Sprintf("%s is below its size of %s, %s after it started; if that is its boot size, no restart can bring it under",
			lowest, policy.FormatSize(size), policy.FormatDuration(d.Age.Round(time.Second)))
	}
	var lines []string
	for i, l := range d.limits {
		if enough := uint64(2+i) * size; l.bytes < enough {
			lines = append(lines, l.key+": "+mebibytes(enough))
		}
	}
	d.add(LevelWarning, "boot_size", message, d.inRule(lines...))
}

// stopTimeout leaves one that is too short to the plan's warnings.
func (d *unitDoctor) stopTimeout() {
	if timeout := d.Site.Config.Timeout; timeout.Known && !d.Plan.StopKillsJobs && d.Site.StopsAlone() {
		message := fmt.Sprintf("%s waits out %s's timeout of %s", d.Site.Target.Commanded().Supervisor, d.Site.Kind.Title, policy.FormatDuration(timeout.Value))
		d.add(LevelOK, "stop_timeout", message, "")
	}
}

func (d *unitDoctor) sources() {
	logFix := d.inRule("log_file: /PATH/TO/sidekiq.log")
	if errors.Is(d.Log, workload.ErrNoStarts) {
		logFix = "have the app log the start of each job; with sidekiq-logstash, set config.job_start_log = true"
	}
	d.require(explain(d.Log, "jobs that have just begun are known only from the next heartbeat"), LevelWarning, "log", "its log can be read", logFix)
	d.require(explain(d.Redis, "long jobs may be missing from its reports"), LevelWarning, "redis", "its Redis answers",
		d.inRule("redis_url: redis://HOST:6379/0"))
}

// inRule says where these lines of policy go. A container gets them as its own labels, where those would count.
func (d *unitDoctor) inRule(lines ...string) string {
	own := d.Site.OwnSettings
	if !slices.ContainsFunc(lines, func(line string) bool {
		key, _, _ := strings.Cut(line, ":")
		return !d.Plan.Rule.LeavesToContainer(key)
	}) && own.Prefix != "" {
		return fmt.Sprintf(`give it the %s "%s%s"`, own.Noun, own.Prefix, strings.Join(lines, `" and "`+own.Prefix))
	}
	place := fmt.Sprintf("in the rule %q", d.Plan.Rule.Name)
	if d.Plan.Rule.BuiltIn {
		place = `under "defaults:"`
	}
	return fmt.Sprintf(`set "%s" %s in %s`, strings.Join(lines, `" and "`), place, cmp.Or(d.Plan.Rule.File(), d.facts.Policy.Path, policy.DefaultPath))
}

func explain(err error, consequence string) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", consequence, err)
}
