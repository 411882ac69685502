package policy

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/memkiller/memkiller/internal/appenv"
)

func TestDurationsRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := time.Duration(rapid.Int64Range(0, longestDuration.Milliseconds()).Draw(t, "ms")) * time.Millisecond
		if got, err := ParseDuration(FormatDuration(want)); err != nil || got != want {
			t.Fatalf("%v is shown as %s and read as %v (%v)", want, FormatDuration(want), got, err)
		}
	})
}

// TestLimitsFollowTheStrongestSource sets both limits in a random choice of the
// four sources, and compares the result with the documented order.
func TestLimitsFollowTheStrongestSource(t *testing.T) {
	const rule, defaults, fromWorker, agent = 0, 1, 2, 3
	rapid.Check(t, func(t *rapid.T) {
		var said [4][]string
		draw := func(key, variable string) (everywhere, atLoad *uint64) {
			for source := agent; source >= rule; source-- {
				if !rapid.Bool().Draw(t, "given") {
					continue
				}
				megabytes := rapid.Uint64Range(0, 4096).Draw(t, key)
				everywhere = new(megabytes * mib)
				if source != fromWorker {
					atLoad = everywhere
				}
				entry := fmt.Sprintf("%s=%d", variable, megabytes*1024)
				if source <= defaults {
					entry = fmt.Sprintf("%s: %d%s", key, megabytes, rapid.SampledFrom([]string{"M", "MiB", " mib"}).Draw(t, "unit"))
				}
				said[source] = append(said[source], entry)
			}
			return everywhere, atLoad
		}
		soft, softAtLoad := draw("soft_limit", "SIDEKIQ_MEMORY_KILLER_MAX_RSS")
		hard, hardAtLoad := draw("hard_limit", "SIDEKIQ_MEMORY_KILLER_HARD_LIMIT_RSS")
		wrongOrder := func(soft, hard *uint64) bool { return soft != nil && hard != nil && *hard > 0 && *soft > *hard }

		text := fmt.Sprintf("defaults: {%s}\nrules: [{name: a, %s}]", strings.Join(said[defaults], ", "), strings.Join(said[rule], ", "))
		p, err := Parse("policy.yaml", []byte(text), appenv.Environ(said[agent], "agent"), kinds)
		if (err != nil) != wrongOrder(softAtLoad, hardAtLoad) {
			t.Fatalf("%q gives %v", said, err)
		}
		if err != nil {
			return
		}
		got, problems := p.Rules[0].Resolve(worker(said[fromWorker]...))
		if (problems != nil) != wrongOrder(soft, hard) {
			t.Fatalf("%q gives problems %q", said, problems.Error())
		}
		if soft == nil {
			soft = new(uint64(2_048_000_000))
		}
		if hard == nil {
			hard = new(uint64(0))
		}
		if wrongOrder(soft, hard) {
			*soft = 0
		}
		if got.SoftLimit != *soft || got.HardLimit != *hard {
			t.Fatalf("%q gives %d and %d, want %d and %d", said, got.SoftLimit, got.HardLimit, *soft, *hard)
		}
	})
}

// FuzzParse checks that any text is either refused in printable words or gives usable settings.
func FuzzParse(f *testing.F) {
	f.Add(everyKey, "2000000")
	for _, refusal := range refusals {
		if len(refusal.text) < 4*kib {
			f.Add(refusal.text, "15m")
		}
	}
	f.Fuzz(func(t *testing.T, text, variable string) {
		p, err := Parse("policy.yaml", []byte(text), nil, kinds)
		problems, refused := errors.AsType[Problems](err)
		if refused == (p != nil) {
			t.Fatalf("policy %v with error %v", p, err)
		}
		if p != nil {
			problems = checkUsable(t, p, variable)
		}
		for _, problem := range problems {
			if problem.File == "" || problem.Suggestion == "" || !printable(problem.Error()) {
				t.Errorf("problem %#v", problem)
			}
		}
	})
}

func checkUsable(t *testing.T, p *Policy, variable string) (all Problems) {
	t.Helper()
	unit := worker()
	for _, name := range VariableNames(kinds) {
		unit.Variables[name] = Variable{Value: variable, Source: ".env"}
	}
	if len(p.Rules) == 0 || !printable(strings.Join(p.Describe(), "")) {
		t.Errorf("described as %q", p.Describe())
	}
	for _, rule := range p.Rules {
		s, problems := rule.Resolve(unit)
		all = append(all, problems...)
		if s.Rule == "" || s.CheckInterval <= 0 || s.MaxConcurrent < 1 || min(s.GraceTime, s.ShutdownWait, s.KillAfter, s.MaxAge) < 0 ||
			s.HardLimit > 0 && s.SoftLimit > s.HardLimit || s.Lease != nil && s.Lease.Slots < 1 {
			t.Errorf("settings %+v", s)
		}
		for _, setting := range rule.Explain(unit) {
			if setting.Value == "" || setting.Source == "" {
				t.Errorf("explained as %+v", setting)
			}
		}
	}
	return all
}
