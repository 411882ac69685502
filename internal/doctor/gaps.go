package doctor

import (
	"cmp"
	"errors"
	"slices"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/report"
)

// gapChecks has the gaps that belong to a check of doctor's own. Each other gap is a check by itself.
var gapChecks = map[control.GapKind]string{control.GapPolicyRefused: "agent", control.GapHook: "on_event"}

// surveyedGaps are those that doctor finds by itself.
var surveyedGaps = []control.GapKind{control.GapUnusedRule, control.GapOnlyReported, control.GapEmbedded}

// describesAnotherPolicy says whether the agent guards the host by another policy than the one that doctor has read.
func (facts *Facts) describesAnotherPolicy() bool {
	return facts.AgentErr == nil && (facts.Policy == nil || !slices.Equal(facts.Policy.Describe(), facts.Agent.Rules))
}

// gaps adds what the running agent knows, and a survey of the host cannot.
func (f *findings) gaps(facts Facts) {
	for _, gap := range facts.Agent.Gaps {
		switch {
		case slices.Contains(surveyedGaps, gap.Kind) && facts.Surveyed && !facts.describesAnotherPolicy():
		case gap.Kind == control.GapHook && (facts.Hook != nil || facts.HookTested):
		default:
			f.add(LevelWarning, cmp.Or(gapChecks[gap.Kind], string(gap.Kind)), gap.Text(), gap.Fix)
		}
	}
	if facts.Surveyed && facts.describesAnotherPolicy() {
		f.add(LevelNote, "policy", "what follows is about "+cmp.Or(facts.Policy.Path, "the built-in policy")+" as it stands, and not about the policy in force", "")
	}
}

func (f *findings) hookTest(facts Facts) {
	switch err := facts.HookTest; {
	case !facts.HookTested:
	case err == nil:
		f.add(LevelOK, "on_event", "on_event has taken a test event", "")
	case errors.Is(err, control.ErrDown):
		f.add(LevelError, "on_event", "on_event can be tested only through the agent, whose sandbox it runs in", "systemctl start memkiller")
	case facts.Agent.Hook == "":
		f.add(LevelError, "on_event", err.Error(), "set on_event, then: systemctl reload memkiller")
	default:
		f.add(LevelError, "on_event", "the test has failed: "+err.Error(), report.HookFix(err.Error()))
	}
}

// awaitsWorker says whether a rule has a unit that is being restarted, or may be booting.
func (facts *Facts) awaitsWorker(rule *policy.Rule) bool {
	starts := func(u control.Unit) bool { return u.State == "starting" && u.Rule == rule.Name }
	return slices.ContainsFunc(facts.Agent.Units, starts) ||
		slices.ContainsFunc(facts.Agent.Absent, func(u control.Absent) bool { return u.Rule == rule.Name })
}
