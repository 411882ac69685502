package report

import (
	"fmt"
	"strings"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/workload"
)

// Gap is a way in which the host is not guarded. As a fact, it is announced. Fields that its kind has no use for are zero.
type Gap struct {
	Kind     control.GapKind
	Target   *workload.Target
	Rule     string
	PID      int
	Limit    uint64
	Exit     workload.Exit
	Fallback control.Fallback
	Err      error
	Why      workload.Warning
	// Inner runs inside a worker of the kind Outer.
	Outer, Inner *workload.Kind
	// ReloadsItself says that the agent needs no command to read a changed policy.
	ReloadsItself bool
}

// Key is the same for as long as the gap lasts.
func (g Gap) Key() string {
	if g.Target != nil {
		return string(g.Kind) + " " + g.Target.Key
	}
	return string(g.Kind) + " " + g.Rule
}

// Words gives the gap as the status, doctor and the log show it.
func (g Gap) Words() control.Gap {
	words := control.Gap{Kind: g.Kind, Rule: g.Rule}
	if t := g.Target; t != nil {
		words.Unit, words.Container, words.User, words.Service = t.Unit(), t.ContainerName(), t.Labels[workload.LabelUser], t.Labels[workload.LabelService]
	}
	reload := "memkiller check && systemctl reload memkiller"
	if g.ReloadsItself {
		reload = "memkiller check"
	}
	switch g.Kind {
	case control.GapUncovered:
		words.Message = fmt.Sprintf("%s is no longer guarded: the rule %q covered it, and no rule of the new policy does", g.Target, g.Rule)
		words.Fix = "correct the names in that rule and reload; if this is meant, systemctl restart memkiller ends the warning"
	case control.GapOnlyReported:
		words.Message, words.Fix = g.Target.String()+": "+g.Why.Problem, g.Why.Fix
	case control.GapEmbedded:
		words.Message, words.Fix = fmt.Sprintf("%s: its %s embeds a %s, which nothing restarts", g.Target, g.Outer.Title, g.Inner.Title), g.Why.Fix
	case control.GapUnusedRule:
		words.Message = fmt.Sprintf("the rule %q matches no running worker", g.Rule)
		words.Fix = `"memkiller check" lists the workers and their rules; correct the names in it, start them, or remove the rule`
	case control.GapPolicyChanged:
		words.Message, words.Fix = "the policy file has changed since the agent read it", reload
	case control.GapPolicyRefused:
		words.Message = "the policy file has been refused, and " + g.Fallback.Words() + " is in force"
		words.Fix = "correct what this reports: " + reload
	case control.GapLeftQuiet:
		words.Message = fmt.Sprintf("%s: someone else has quieted worker %d, so it takes no jobs and no limit applies to it", g.Target, g.PID)
		words.Fix = "unless a deploy is about to replace it: memkiller restart " + g.Target.Name
	case control.GapReplacementFailed:
		words.Message = fmt.Sprintf("%s: no replacement has come up%s, so the soft restarts of rule %q are halted", g.Target, exitWords(g.Exit), g.Rule)
		words.Fix = whereToLook(g.Target) + `; "memkiller resume" ends the halt`
	case control.GapHalted:
		words.Message = fmt.Sprintf("%s is due for a restart, which is halted because another unit of rule %q has not come back", g.Target, g.Rule)
		words.Fix = `repair that unit; "memkiller resume" ends the halt`
	case control.GapPausedOverHard:
		what := "is about to run out of memory"
		if g.Limit != 0 {
			what = "is over its hard limit of " + size(g.Limit)
		}
		words.Message = fmt.Sprintf("%s %s and a pause holds its restart back, so the kernel may kill it", g.Target, what)
		words.Fix = "memkiller resume"
	case control.GapMetrics:
		words.Message = "metrics_listen does not work: " + joined([]error{g.Err})
		words.Fix = "free the port or choose another, then: systemctl reload memkiller"
	case control.GapHook:
		words.Message, words.Detail, words.Fix = "on_event does not work", g.Err.Error(), HookFix(g.Err.Error())
	}
	return words
}

// HookFix is the advice for a hook that has failed with this text.
func HookFix(failure string) string {
	const test = `"memkiller doctor --test-hook" runs it again`
	if strings.Contains(failure, "Read-only file system") {
		return `it runs in the agent's sandbox; allow its path with ReadWritePaths= in "systemctl edit memkiller", and restart the agent; ` + test
	}
	return "correct it; " + test
}

func (g Gap) report(r *Reporter, _ Subject) {
	words := g.Words()
	r.publishGap(g, newEntry(eventlog.Warn, eventlog.GapOpened, words.Text()+"; "+words.Fix))
}

// GapClosed is the end of a gap that has been announced.
type GapClosed Gap

func (closed GapClosed) report(r *Reporter, _ Subject) {
	r.publishGap(Gap(closed), newEntry(eventlog.Info, eventlog.GapClosed, "resolved: "+Gap(closed).Words().Message))
}

func (r *Reporter) publishGap(g Gap, e *eventlog.Entry) {
	e.PID, e.Fields = g.PID, []any{"gap", string(g.Kind)}
	if g.Target == nil && g.Rule != "" {
		e.Fields = append(e.Fields, "rule", g.Rule)
	}
	r.Log.Write(withSubject(Subject{Target: g.Target, Rule: g.Rule}, e))
	// Were the hook judged by a run that is about the hook, one that fails for some events would open and close the gap for ever.
	// Whoever hears of a gap also hears of its end.
	if r.hookHears(eventlog.Warn) {
		r.runHook(e, g.Key(), g.Kind != control.GapHook)
	}
}
