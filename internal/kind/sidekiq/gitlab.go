package sidekiq

import (
	"slices"
	"strings"

	"github.com/memkiller/memkiller/internal/appenv"
	"github.com/memkiller/memkiller/internal/confined"
	"github.com/memkiller/memkiller/internal/workload"
)

const gitLab = "gitlab"

var gitLabVariables = []workload.VariableKey{
	{Name: "SIDEKIQ_MEMORY_KILLER_MAX_RSS", Key: "soft_limit", Unit: "KiB"},
	{Name: "SIDEKIQ_MEMORY_KILLER_HARD_LIMIT_RSS", Key: "hard_limit", Unit: "KiB"},
	{Name: "SIDEKIQ_MEMORY_KILLER_GRACE_TIME", Key: "grace_time", Unit: "seconds"},
	{Name: "SIDEKIQ_MEMORY_KILLER_CHECK_INTERVAL", Key: "check_interval", Unit: "seconds"},
	{Name: "SIDEKIQ_MEMORY_KILLER_SHUTDOWN_WAIT", Key: "shutdown_wait", Unit: "seconds"},
	{Name: "SIDEKIQ_DAEMON_MEMORY_KILLER", Key: "mode"},
}

// isGitLab reports whether a worker is GitLab's, and so may have a watchdog of its own.
func isGitLab(access confined.Access, tag string, variables appenv.Variables) bool {
	// GitLab's sidekiq-cluster sets the variable and tags each worker with its queues.
	if variables["ENABLE_SIDEKIQ_CLUSTER"].Value != "" || strings.HasPrefix(tag, "queues:") || appenv.IsOmnibus(access) {
		return true
	}
	_, err := access.Stat("lib/gitlab/memory/watchdog.rb")
	return err == nil
}

// watchdogHasLimit says whether GitLab's watchdog would restart a Sidekiq with these variables.
// It has no limit of its own: Omnibus sets one, and an installation from source does not.
func watchdogHasLimit(variables appenv.Variables) bool {
	return slices.ContainsFunc(gitLabVariables, func(v workload.VariableKey) bool {
		// As Ruby's to_i reads it.
		number := strings.TrimLeft(variables[v.Name].Value, " \t+-0_")
		return v.Unit == "KiB" && number != "" && isDigit(number[0])
	})
}

// adviseOnGitLab sees to it that two killers never act on one worker unannounced.
func adviseOnGitLab(config workload.Config, guard workload.Guard) (advice workload.Advice) {
	const retire = "set " + appenv.WatchdogVariable + "=false in GitLab's variables"
	warn := func(problem, fix string) { advice.Warnings = []workload.Warning{{Problem: problem, Fix: fix}} }
	switch {
	case config.App != gitLab:
	case !appenv.WatchdogEnabled(config.Variables):
		if !guard.Covers("puma", guard.Unit) && !guard.Covers("puma", "gitlab-puma.service") {
			warn("GitLab's watchdog is off, so nothing guards Puma", `add a rule with "kind: puma"`)
		}
	case !watchdogHasLimit(config.Variables):
	case guard.BuiltIn:
		advice.OnlyReport = true
		warn("GitLab's own watchdog is on, so the built-in rule only reports", "to take over, "+retire)
	case !guard.DryRun:
		warn("GitLab's own watchdog is on too, so both may restart this worker", retire)
	}
	return advice
}
