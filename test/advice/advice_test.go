package advice

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
	"pgregory.net/rapid"

	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/suggest"
)

var (
	setKeys    = regexp.MustCompile(`set (".*") (?:in the rule "(.*)"|under "defaults:") in (\S+)$`)
	saveDropIn = regexp.MustCompile(`^save this as (\S+), and reload: (.*)`)
)

// apply does what a fix says, and reports whether that is a change of the policy.
func (h *host) apply(t *rapid.T, fix string) bool {
	if parts := saveDropIn.FindStringSubmatch(fix); parts != nil {
		h.source.DropIns = append(h.source.DropIns, policy.Source{Path: parts[1], Text: []byte(parts[2])})
		return true
	}
	parts := setKeys.FindStringSubmatch(fix)
	if parts == nil {
		return false
	}
	source := &h.source
	if parts[3] != mainFile {
		source = &h.source.DropIns[slices.IndexFunc(h.source.DropIns, func(s policy.Source) bool { return s.Path == parts[3] })]
	}
	var file struct {
		Defaults map[string]any   `yaml:"defaults,omitempty"`
		Rules    []map[string]any `yaml:"rules,omitempty"`
		Others   map[string]any   `yaml:",inline"`
	}
	file.Defaults = map[string]any{}
	if err := yaml.Unmarshal(source.Text, &file); err != nil {
		t.Fatal(err)
	}
	keys := file.Defaults
	if parts[2] != "" {
		keys = file.Rules[slices.IndexFunc(file.Rules, func(rule map[string]any) bool { return rule["name"] == parts[2] })]
	}
	for line := range strings.SplitSeq(parts[1], " and ") {
		key, value, _ := strings.Cut(strings.Trim(line, `"`), ": ")
		keys[key] = value
	}
	source.Text, _ = yaml.Marshal(file)
	return true
}

// expectNoHarm compares each worker's lot before and after some advice.
func (h *host) expectNoHarm(t *rapid.T, before []*discover.Plan) {
	for i, after := range h.plans(t) {
		w, was := h.workers[i], before[i]
		_, restartedBefore := simulate(was.Limits, w.size)
		_, restartedAfter := simulate(after.Limits, w.size)
		switch {
		case was.Rule == nil:
		case after.Rule == nil, was.Limits.OOMGuard && !after.Limits.OOMGuard:
			t.Fatalf("%s is no longer guarded by:\n%s", w.site.Target, h.source.Text)
		case restartedAfter && !restartedBefore, after.Limits.ShutdownWait < was.Limits.ShutdownWait:
			t.Fatalf("%s would have a job cut that finished, by:\n%s", w.site.Target, h.source.Text)
		case after.Settings.Requeue != was.Settings.Requeue && w.longestJob != 0, after.Limits.MaxAge != was.Limits.MaxAge:
			t.Fatalf("%s has lost a key, in:\n%s", w.site.Target, h.source.Text)
		}
	}
}

func TestEachOfDoctorsFixesCuresItsFindingAndHarmsNoWorker(t *testing.T) {
	applied := 0
	rapid.Check(t, func(t *rapid.T) {
		h := drawHost(t)
		before, plans := h.doctor(t), h.plans(t)
		for _, finding := range before.Findings {
			changed := *h
			changed.source.DropIns = slices.Clone(h.source.DropIns)
			if !changed.apply(t, finding.Fix) {
				continue
			}
			applied++
			changed.expectNoHarm(t, plans)
			after := changed.doctor(t)
			// A worker that gets its first rule may show what is wrong with it.
			if slices.Contains(after.Findings, finding) || after.Problems > before.Problems && finding.Check != "rule" {
				t.Fatalf("after %q, doctor says %+v", finding.Fix, after.Findings)
			}
		}
	})
	if applied == 0 {
		t.Error("no fix was understood")
	}
}

func TestTheSuggestedPolicyFitsAndCutsNoJobThatHasFinished(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := drawHost(t)
		old, before := h.policy(t), h.plans(t)
		seen := suggest.Host{RAM: ram, Now: now, Policy: old, Text: h.source.Text}
		for _, unit := range h.status(t) {
			seen.Units = append(seen.Units, suggest.Unit{Unit: unit})
		}
		text, err := suggest.Policy(seen)
		if err != nil {
			t.Fatal(err)
		}
		h.source.Text = []byte(text)
		if p := h.policy(t); !slices.Equal(p.OnEvent, old.OnEvent) || p.MetricsListen != old.MetricsListen {
			t.Fatalf("a key is lost in:\n%s", text)
		}
		h.expectNoHarm(t, before)
		var inSlice uint64
		for i, plan := range h.plans(t) {
			w := h.workers[i]
			if plan.Limits.Soft == before[i].Limits.Soft {
				continue
			}
			if inSlice += min(plan.Limits.Soft, w.site.Ceiling); w.site.Ceiling != 0 && inSlice >= w.site.Ceiling {
				t.Fatalf("the limits do not fit their slice:\n%s", text)
			}
			if wait, restarted := simulate(plan.Limits, plan.Limits.Soft+1); !restarted || wait < w.longestJob {
				t.Fatalf("%s gives its job of %s only %s:\n%s", w.site.Target, w.longestJob, wait, text)
			}
		}
	})
}
