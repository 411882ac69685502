package discover

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/sidekiq"
	"github.com/memkiller/memkiller/internal/systemd"
)

// planFor changes a plain service that holds one Sidekiq, and applies one rule to it. "built-in" stands for no rule.
func planFor(t *testing.T, keys string, changes ...func(*Site)) *Plan {
	t.Helper()
	text := "rules: [{name: jobs, " + keys + "}]"
	if keys == policy.BuiltInRule {
		text = ""
	}
	p, err := policy.Parse("policy.yaml", []byte(text), nil)
	if err != nil {
		t.Fatal(err)
	}
	site := &Site{
		Address: Address{Unit: systemd.Unit{Name: "jobs.service"}}, Kind: policy.KindSidekiq, Exclusive: true, MainIsSidekiq: true,
		Timeout:    sidekiq.Timeout{Value: 25 * time.Second, Known: true},
		Properties: systemd.Properties{Type: "simple", KillMode: "control-group", RestartKillSignal: int(syscall.SIGTERM), StopTimeout: 90 * time.Second},
	}
	for _, change := range changes {
		change(site)
	}
	return site.Plan(p, policy.Context{Variables: site.Variables, RAM: 8 << 30})
}

func expectWarning(t *testing.T, name string, plan *Plan, want string) {
	t.Helper()
	if got := fmt.Sprint(plan.Warnings); !strings.Contains(got, want) || want == "" && len(plan.Warnings) > 0 {
		t.Errorf("%s: warned %s, want %q", name, got, want)
	}
}

type changes = []func(*Site)

func shared(s *Site)     { s.Shared, s.Exclusive = "it holds a database", false }
func supervised(s *Site) { s.Supervised = true }
func scope(s *Site)      { s.Name = "docker-1.scope" }

func TestHandlerAndPlacement(t *testing.T) {
	for name, test := range map[string]struct {
		keys    string
		site    changes
		handler restart.Handler
		place   bool
		warning string
	}{
		"a plain service":          {"", nil, restart.BySystemd, false, ""},
		"runit":                    {"", changes{shared, supervised}, restart.BySignal, true, ""},
		"runit, built-in rule":     {"built-in", changes{shared, supervised}, restart.BySignal, false, ""},
		"runit, dry run":           {"dry_run: true", changes{shared, supervised}, restart.BySignal, false, ""},
		"runit with a limit":       {"measure: anon", changes{shared, supervised, func(s *Site) { s.Properties.Limited = true }}, restart.BySignal, false, "sum of its workers' RSS"},
		"runit in a container":     {"", changes{shared, supervised, func(s *Site) { s.InContainer = true }}, restart.BySignal, false, ""},
		"runit of a user":          {"", changes{shared, supervised, func(s *Site) { s.Manager.User = true }}, restart.BySignal, false, ""},
		"no supervisor":            {"", changes{shared}, restart.ByNobody, false, "restart: unit"},
		"no supervisor, overruled": {"restart: unit", changes{shared}, restart.BySystemd, false, ""},
		"a scope, overruled":       {"restart: unit", changes{shared, scope}, restart.ByNobody, false, "restart: signal"},
		"a scope, signalled":       {"restart: signal", changes{shared, scope}, restart.BySignal, false, ""},
	} {
		plan := planFor(t, test.keys, test.site...)
		if plan.Limits.Handler != test.handler || plan.Place != test.place {
			t.Errorf("%s: handler %s, place %v", name, plan.Limits.Handler, plan.Place)
		}
		expectWarning(t, name, plan, test.warning)
	}
}

func TestNoJobIsLostUnannounced(t *testing.T) {
	stopAfter := func(seconds time.Duration) func(*Site) {
		return func(s *Site) { s.Properties.StopTimeout = seconds * time.Second }
	}
	timeout := func(seconds time.Duration, known bool) func(*Site) {
		return func(s *Site) { s.Timeout = sidekiq.Timeout{Value: seconds * time.Second, Known: known} }
	}
	for name, test := range map[string]struct {
		keys      string
		site      changes
		killAfter time.Duration
		safeStop  bool
		warning   string
	}{
		"the defaults":                {"", nil, 27, true, ""},
		"Mastodon":                    {"", changes{stopAfter(15)}, 27, true, ""},
		"a long timeout":              {"", changes{timeout(120, true)}, 122, true, ""},
		"an unknown timeout":          {"", changes{timeout(25, false)}, 90, true, "up to 30m more"},
		"unknown, with a short stop":  {"", changes{timeout(25, false), stopAfter(15)}, 27, true, "up to 30m more"},
		"unknown, but at least 300 s": {"", changes{timeout(300, false)}, 302, true, "up to 30m more"},
		"unknown, and kill_after set": {"kill_after: 62s", changes{timeout(25, false)}, 62, true, "kill_after: auto"},
		"kill_after too short":        {"kill_after: 10s", nil, 10, true, "kill_after: auto"},
		"too short for the default":   {"kill_after: 10s", changes{timeout(25, false)}, 10, true, "long jobs will be lost"},
		"notify with a short stop":    {"", changes{stopAfter(15), func(s *Site) { s.Properties.Type = "notify" }}, 27, true, "TimeoutStopSec=30 in jobs.service"},
		"TERM only to a wrapper":      {"", changes{func(s *Site) { s.Properties.KillMode, s.MainIsSidekiq = "mixed", false }}, 27, false, ""},
		"another RestartKillSignal":   {"", changes{func(s *Site) { s.Properties.RestartKillSignal = int(syscall.SIGKILL) }}, 27, false, ""},
		"a dependent":                 {"", changes{func(s *Site) { s.Dependents = []systemd.Dependent{{Name: "all.target"}, {Name: "web.service"}} }}, 27, true, "restart web.service together"},
	} {
		plan := planFor(t, test.keys, test.site...)
		if plan.Limits.KillAfter != test.killAfter*time.Second || plan.Limits.SafeStop != test.safeStop {
			t.Errorf("%s: kill after %v, safe stop %v", name, plan.Limits.KillAfter, plan.Limits.SafeStop)
		}
		expectWarning(t, name, plan, test.warning)
	}
}

func TestTwoKillersNeverActUnannounced(t *testing.T) {
	fromSource := func(s *Site) { s.GitLab = true }
	withLimit := func(limit string) func(*Site) {
		return func(s *Site) {
			s.GitLab, s.Variables = true, policy.Environ([]string{"SIDEKIQ_MEMORY_KILLER_MAX_RSS=" + limit}, "test")
		}
	}
	gitLab := withLimit("2000000")
	retired := func(s *Site) { s.Variables = policy.Environ([]string{"GITLAB_MEMORY_WATCHDOG_ENABLED=off"}, "test") }
	for name, test := range map[string]struct {
		keys    string
		site    changes
		dryRun  bool
		warning string
	}{
		"the built-in rule": {"built-in", changes{gitLab}, true, "only reports"},
		"with no limit":     {"built-in", changes{fromSource}, false, ""},
		"with a limit of 0": {"built-in", changes{withLimit("0")}, false, ""},
		"an explicit rule":  {"", changes{gitLab}, false, "both may restart"},
		"a dry run":         {"dry_run: true", changes{gitLab}, true, ""},
		"retired":           {"built-in", changes{gitLab, retired}, false, "nothing guards Puma"},
		"with a Puma rule":  {"}, {name: web, kind: puma", changes{gitLab, retired}, false, ""},
		"not GitLab":        {"built-in", changes{retired}, false, ""},
	} {
		plan := planFor(t, test.keys, test.site...)
		if plan.Limits.DryRun != test.dryRun {
			t.Errorf("%s: dry run %v", name, plan.Limits.DryRun)
		}
		expectWarning(t, name, plan, test.warning)
	}
}

func TestJobsAreNotPushedBackIntoAnOpenFetch(t *testing.T) {
	for timeout, want := range map[time.Duration]time.Duration{time.Second: 4 * time.Second, 25 * time.Second: 0} {
		plan := planFor(t, "shutdown_wait: 0", func(s *Site) { s.Timeout.Value = timeout })
		if plan.Limits.ShutdownWait != want {
			t.Errorf("with a timeout of %s it waits %s, want %s", timeout, plan.Limits.ShutdownWait, want)
		}
	}
}

func TestOnlyAnAutomaticKillAfterIsPutOff(t *testing.T) {
	notify := func(s *Site) { s.Properties.Type, s.Properties.StopTimeout = "notify", time.Second }
	auto, set := planFor(t, "", notify).Limits, planFor(t, "kill_after: 27s", notify).Limits
	puma := planFor(t, "", func(s *Site) { s.Kind = policy.KindPuma }).Limits
	if auto.KillLeeway != restart.Backstop || set.KillLeeway != 0 || puma.KillLeeway != restart.Backstop {
		t.Errorf("auto has %v, a set one %v and Puma %v", auto.KillLeeway, set.KillLeeway, puma.KillLeeway)
	}
	if !auto.ShortStopTimeout || set.ShortStopTimeout {
		t.Errorf("TERM is put off under auto: %t, and under a set one: %t", auto.ShortStopTimeout, set.ShortStopTimeout)
	}
}
