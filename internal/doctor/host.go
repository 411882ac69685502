package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/policy"
)

// rivalFixes has the host-wide killers, which send no quiet signal, and how each is told to spare workers.
var rivalFixes = map[string]string{
	"earlyoom":     `add --avoid '^(ruby|bundle|sidekiq)' to EARLYOOM_ARGS in /etc/default/earlyoom`,
	"systemd-oomd": "set ManagedOOMPreference=avoid in each worker's unit",
	"nohang":       "lower the workers' badness in /etc/nohang/nohang.conf",
}

func diagnoseHost(facts Facts) findings {
	var f findings
	for i, supervisor := range facts.Supervisors {
		// The others are worth a line only as the workers that they run.
		if i == 0 && supervisor.Runs {
			f.add(LevelOK, supervisor.Name, supervisor.Name+" is running", "")
		} else if i == 0 {
			f.add(LevelNote, supervisor.Name, "this host is not running "+supervisor.Name+", so the agent guards only workers that another known supervisor replaces",
				"if the workers' units are on another host, or outside this container, install memkiller there")
		}
	}
	withoutCgroup := LevelNote
	if facts.NeedsCgroup {
		withoutCgroup = LevelError
	}
	f.require(facts.Cgroup, withoutCgroup, "cgroup", "cgroup v2 has the memory controller", "add systemd.unified_cgroup_hierarchy=1 to the kernel's command line and reboot")
	f.require(facts.BTF, LevelWarning, "btf", "the kernel has BTF", "boot a kernel built with CONFIG_DEBUG_INFO_BTF=y, as Debian's are from 11 on")
	if facts.Root {
		f.add(LevelOK, "privileges", "running as root", "")
	} else {
		f.add(LevelError, "privileges", "only root can try the probe and inspect the workers", "sudo memkiller doctor")
	}
	f.kernel(facts)
	f.policy(facts)
	f.agent(facts)
	f.hookTest(facts)
	for _, rival := range facts.Rivals {
		f.add(LevelNote, "rival", rival+" is running, and may kill a worker without a drain when the host is short of memory", rivalFixes[rival])
	}
	if facts.Surveyed {
		f.rules(facts)
	}
	return f
}

func (f *findings) kernel(facts Facts) {
	switch {
	case facts.Probe != nil:
		f.add(LevelWarning, "kernel", fmt.Sprintf("Linux %s does not load the probe, so the agent polls: %v", facts.Kernel, facts.Probe),
			"run the agent on the host, on Linux 5.10 or later, with CAP_BPF and CAP_PERFMON")
	case facts.Root && facts.BTF == nil:
		f.add(LevelOK, "kernel", "Linux "+facts.Kernel+" loads the probe", "")
	default:
		f.add(LevelNote, "kernel", "Linux "+facts.Kernel+"; the probe was not tried", "")
	}
}

func (f *findings) policy(facts Facts) {
	for _, problem := range facts.PolicyProblems {
		fix := problem.Suggestion
		problem.Suggestion = ""
		f.add(LevelError, "policy", problem.Error(), fix)
	}
	p := facts.Policy
	if p == nil {
		return
	}
	f.add(LevelOK, "policy", cmp.Or(p.Path, "the built-in policy")+" is valid", "")
	if p.Disabled {
		f.add(LevelNote, "policy", "GITLAB_MEMORY_WATCHDOG_ENABLED is false for the agent, so it restarts nothing", "remove that line from /etc/default/memkiller")
	}
	for _, file := range facts.OpenSecrets {
		f.add(LevelWarning, "secret", file+" holds a password, and every user can read it", "chmod 600 "+file)
	}
	if facts.Hook != nil {
		f.add(LevelWarning, "on_event", "on_event cannot be run: "+facts.Hook.Error(), "give the full path of an executable file as the first item of on_event")
	}
}

func (f *findings) agent(facts Facts) {
	switch {
	case errors.Is(facts.AgentErr, control.ErrDown):
		f.add(LevelNote, "agent", "the agent is not running", "systemctl enable --now memkiller")
		return
	case facts.AgentErr != nil:
		f.add(LevelError, "agent", facts.AgentErr.Error(), "systemctl restart memkiller")
		return
	}
	f.add(LevelOK, "agent", "the agent is running, version "+facts.Agent.Version, "")
	if !facts.Agent.Events && facts.BTF == nil && facts.Probe == nil {
		f.add(LevelWarning, "agent", "the agent polls: "+facts.Agent.PollingReason, "grant it CAP_BPF and CAP_PERFMON; see systemctl cat memkiller")
	}
	f.gaps(facts)
}

func (f *findings) rules(facts Facts) {
	for _, err := range facts.SurveyErrors {
		f.add(LevelError, "inspect", "a worker could not be inspected: "+err.Error(), "see that its supervisor answers, and run memkiller doctor again")
	}
	for _, rule := range facts.Policy.Rules {
		if !rule.GuardOnly && !slices.ContainsFunc(facts.Units, func(u Unit) bool { return u.Plan.Rule == rule }) {
			f.unusedRule(rule, facts)
		}
	}
}

func (f *findings) unusedRule(rule *policy.Rule, facts Facts) {
	message := fmt.Sprintf("the rule %q matches no running worker", rule.Name)
	if rule.BuiltIn {
		message = "no " + rule.Kind.Title + " worker is running under a known supervisor"
	}
	if len(facts.SurveyErrors) > 0 {
		message += ", unless it is one that could not be inspected"
	}
	if facts.awaitsWorker(rule) {
		f.add(LevelNote, "unused_rule", message+"; it had one a moment ago", `"memkiller status" shows whether another has come up`)
		return
	}
	if rule.SelectsAll() {
		// A catch-all with nothing to catch is no mistake.
		f.add(LevelNote, "unused_rule", message, "start the workers and run memkiller doctor again")
		return
	}
	alone := policy.Policy{Rules: []*policy.Rule{rule}}
	candidates := map[string][]string{}
	for _, u := range facts.Units {
		if alone.RuleFor(u.Site.Target, u.Site.Kind.Name) != nil {
			f.add(LevelWarning, "unused_rule", fmt.Sprintf("%s: the earlier rule %q takes %s", message, u.Plan.Rule.Name, u.Site.Target.Name),
				fmt.Sprintf("move %q above %q", rule.Name, u.Plan.Rule.Name))
			return
		}
		if u.Site.Kind == rule.Kind {
			key, name := policy.SelectorFor(u.Site.Target.Name, u.Site.Target.Workload())
			candidates[key] = append(candidates[key], fmt.Sprintf("%q", name))
		}
	}
	fix := "start its workers, or remove the rule"
	if len(candidates) > 0 {
		fix = "correct the names in it; those with workers are:"
		for _, key := range slices.Sorted(maps.Keys(candidates)) {
			fix += " " + key + ": [" + strings.Join(slices.Compact(candidates[key]), ", ") + "]"
		}
	}
	f.add(LevelWarning, "unused_rule", message, fix)
}
