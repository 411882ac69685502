package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/memkiller/memkiller/internal/appenv"
	"github.com/memkiller/memkiller/internal/workload"
)

// Describe gives the policy in words, a line a rule. It counts the agent's
// variables in, but not those of any worker.
func (p *Policy) Describe() []string {
	lines := make([]string, len(p.Rules))
	claimed := claims{}
	for i, rule := range p.Rules {
		lines[i] = rule.describe()
		if earlier := claimed.add(rule); earlier != nil {
			lines[i] += "; it never applies, since rule " + earlier.Name + " matches first"
		}
	}
	return lines
}

func (r *Rule) describe() string {
	d := r.merge(Context{})
	program := r.Kind.Title
	who := "every " + program
	if !r.SelectsAll() {
		who = program + " in " + r.words()
	}

	causes := d.causes()
	if len(causes) == 0 {
		return fmt.Sprintf("%s: watch %s and never restart it, since no limit is on", r.Name, who)
	}
	parts := []string{fmt.Sprintf("%s: restart %s %s", r.Name, who, strings.Join(causes, ", or "))}
	parts = append(parts, d.manner(r.Kind)...)
	if r.disabledBy != nil {
		parts = append(parts, "dry run, since "+appenv.WatchdogVariable+" is false")
	} else if d.DryRun {
		parts = append(parts, "dry run")
	}
	return strings.Join(parts, "; ")
}

// causes says what leads to a restart.
func (d *draft) causes() []string {
	var causes []string
	if d.soft != (size{}) && !d.soft.exceeds(d.hard) {
		format := "when %s stays over %s for %s"
		if d.Mode == ModeLegacy {
			format = "%[3]s after a job leaves %[1]s over %[2]s"
		}
		causes = append(causes, fmt.Sprintf(format, d.Measure, d.soft, FormatDuration(d.GraceTime)))
	}
	if d.hard != (size{}) {
		causes = append(causes, fmt.Sprintf("at once when %s is over %s", d.Measure, d.hard))
	}
	if d.OOMGuard.IsShare() {
		causes = append(causes, fmt.Sprintf("at once when it has used %s of its ceiling", d.OOMGuard))
	} else if d.OOMGuard.On {
		causes = append(causes, "in time before it runs out of memory")
	}
	if d.MaxAge > 0 {
		causes = append(causes, "at an age of about "+FormatDuration(d.MaxAge))
	}
	return causes
}

// manner says how a restart goes.
func (d *draft) manner(kind *workload.Kind) []string {
	var parts []string
	say := func(applies bool, format string, args ...any) {
		if applies {
			parts = append(parts, fmt.Sprintf(format, args...))
		}
	}
	say(kind.Quiet != 0, "wait up to %s for %s before %s", FormatDuration(d.ShutdownWait), kind.Work, workload.SignalName(kind.Stop))
	say(d.KillAfter > 0, "KILL %s after %s", FormatDuration(d.KillAfter), workload.SignalName(kind.Stop))
	say(d.Restart != RestartAuto, "always by %s", d.Restart)
	say(d.MaxConcurrent > 1, "%d at a time", d.MaxConcurrent)
	if d.Lease != nil {
		say(true, "%d at a time across hosts under lease %s", d.Lease.Slots, d.Lease.Name)
	}
	say(d.Standby == StandbyAuto, "a copy of the unit stands by")
	say(d.Standby != "" && d.Standby != StandbyAuto, "%s stands by", d.Standby)
	say(d.Headroom > 0, "%s of headroom for the drain", FormatSize(d.Headroom))
	say(kind.Jobs != nil && d.Requeue == workload.RequeueAlways, "requeue every job of a worker that is killed")
	say(kind.Jobs != nil && d.Requeue == workload.RequeueNever, "never requeue a job")
	if d.Protect != nil {
		say(true, "put off up to %s for %s", FormatDuration(d.Protect.MaxDelay), either(d.Protect.Classes))
	}
	return parts
}

// claims holds the first rule for each glob, to find rules that plainly never match.
type claims map[claim]*Rule

type claim struct {
	kind *workload.Kind
	glob string
}

// add records a rule's globs. It returns an earlier rule if all were taken already.
func (c claims) add(rule *Rule) (earlier *Rule) {
	if catchAll := c[claim{rule.Kind, "*"}]; catchAll != nil {
		return catchAll
	}
	if len(rule.Containers)+len(rule.Pods)+len(rule.Labels) > 0 {
		return nil
	}
	globs := rule.Units
	if len(globs) == 0 {
		globs = []string{"*"}
	}
	if !slices.ContainsFunc(globs, func(glob string) bool { return c[claim{rule.Kind, glob}] == nil }) {
		return c[claim{rule.Kind, globs[0]}]
	}
	for _, glob := range globs {
		if c[claim{rule.Kind, glob}] == nil {
			c[claim{rule.Kind, glob}] = rule
		}
	}
	return nil
}
