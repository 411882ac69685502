package discover

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/appenv"
	"github.com/memkiller/memkiller/internal/kind/puma"
	"github.com/memkiller/memkiller/internal/kind/sidekiq"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/workload"
)

// planFor changes a plain service that holds one Sidekiq, and applies one rule to it. "built-in" stands for no rule.
func planFor(t *testing.T, keys string, changes ...func(*Site)) *Plan {
	t.Helper()
	text := "rules: [{name: jobs, " + keys + "}]"
	if keys == policy.BuiltInRule {
		text = ""
	}
	p, err := policy.Parse("policy.yaml", []byte(text), nil, workload.Kinds{sidekiq.Kind, puma.Kind})
	if err != nil {
		t.Fatal(err)
	}
	site := &Site{
		Target: &workload.Target{Supervisor: "systemd", Name: "jobs.service"}, Kind: sidekiq.Kind, Exclusive: true, RAM: 8 << 30,
		Config: workload.Config{Timeout: workload.Timeout{Value: 25 * time.Second, Known: true}},
		Supervision: workload.Supervision{
			Replacement: workload.Replacement{CanStart: true}, Bounds: workload.Bounds{Movable: true},
			Stop: workload.StopRule{Timeout: 90 * time.Second, Setting: "TimeoutStopSec"},
		},
	}
	for _, change := range changes {
		change(site)
	}
	return site.Plan(p)
}

func expectWarning(t *testing.T, name string, plan *Plan, want string) {
	t.Helper()
	if got := fmt.Sprint(plan.Warnings); !strings.Contains(got, want) || want == "" && len(plan.Warnings) > 0 {
		t.Errorf("%s: warned %s, want %q", name, got, want)
	}
}

type changes = []func(*Site)

func shared(s *Site)     { s.Obstacle.Why, s.Exclusive = "it holds more", false }
func supervised(s *Site) { s.Respawns = true }
func scope(s *Site)      { s.CanStart, s.Movable = false, false }

func TestHandlerAndPlacement(t *testing.T) {
	for name, test := range map[string]struct {
		keys    string
		site    changes
		handler restart.Handler
		place   bool
		warning string
	}{
		"a plain service":          {"", nil, restart.BySupervisor, false, ""},
		"runit":                    {"", changes{shared, supervised}, restart.BySignal, true, ""},
		"runit, built-in rule":     {"built-in", changes{shared, supervised}, restart.BySignal, false, ""},
		"runit, dry run":           {"dry_run: true", changes{shared, supervised}, restart.BySignal, false, ""},
		"runit with a limit":       {"measure: anon", changes{shared, supervised, func(s *Site) { s.Movable = false }}, restart.BySignal, false, "sum of its workers' RSS"},
		"no supervisor":            {"", changes{shared}, restart.ByNobody, false, "restart: unit"},
		"no supervisor, overruled": {"restart: unit", changes{shared}, restart.BySupervisor, false, ""},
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
		return func(s *Site) { s.Stop.Timeout = seconds * time.Second }
	}
	timeout := func(seconds time.Duration, known bool) func(*Site) {
		return func(s *Site) { s.Config.Timeout = workload.Timeout{Value: seconds * time.Second, Known: known} }
	}
	for name, test := range map[string]struct {
		keys      string
		site      changes
		killAfter time.Duration
		warning   string
	}{
		"the defaults":                {"", nil, 27, ""},
		"Mastodon":                    {"", changes{stopAfter(15)}, 27, "a deploy or a reboot loses long jobs; set TimeoutStopSec=30"},
		"a long timeout":              {"", changes{timeout(120, true), stopAfter(125)}, 122, ""},
		"an unknown timeout":          {"", changes{timeout(25, false)}, 90, "up to 30m more"},
		"unknown, with a short stop":  {"", changes{timeout(25, false), stopAfter(15)}, 27, "up to 30m more"},
		"unknown, but at least 300 s": {"", changes{timeout(300, false)}, 302, "up to 30m more"},
		"unknown, and kill_after set": {"kill_after: 62s", changes{timeout(25, false)}, 62, "kill_after: auto"},
		"kill_after too short":        {"kill_after: 10s", nil, 10, "kill_after: auto"},
		"too short for the default":   {"kill_after: 10s", changes{timeout(25, false)}, 10, "long jobs will be lost"},
		"notify with a short stop":    {"", changes{stopAfter(15), func(s *Site) { s.Stop.TimesAny = true }}, 27, "TimeoutStopSec=30 in jobs.service"},
		"a dependent": {"", changes{func(s *Site) {
			s.Dependents = []workload.Dependent{{Name: "all.target", Empty: true}, {Name: "web.service"}}
		}}, 27, "restart web.service together"},
	} {
		plan := planFor(t, test.keys, test.site...)
		if plan.Limits.KillAfter != test.killAfter*time.Second {
			t.Errorf("%s: kill after %v", name, plan.Limits.KillAfter)
		}
		expectWarning(t, name, plan, test.warning)
	}
}

func TestTwoKillersNeverActUnannounced(t *testing.T) {
	fromSource := func(s *Site) { s.Config.App = "gitlab" }
	withLimit := func(limit string) func(*Site) {
		return func(s *Site) {
			s.Config.App, s.Config.Variables = "gitlab", appenv.Environ([]string{"SIDEKIQ_MEMORY_KILLER_MAX_RSS=" + limit}, "test")
		}
	}
	gitLab := withLimit("2000000")
	retired := func(s *Site) {
		s.Config.Variables = appenv.Environ([]string{"GITLAB_MEMORY_WATCHDOG_ENABLED=off"}, "test")
	}
	for name, test := range map[string]struct {
		keys    string
		site    changes
		dryRun  bool
		warning string
	}{
		"the built-in rule":     {"built-in", changes{gitLab}, true, "only reports"},
		"with no limit":         {"built-in", changes{fromSource}, false, ""},
		"with a limit of 0":     {"built-in", changes{withLimit("0")}, false, ""},
		"an explicit rule":      {"", changes{gitLab}, false, "both may restart"},
		"a dry run":             {"dry_run: true", changes{gitLab}, true, ""},
		"retired":               {"", changes{gitLab, retired}, false, "nothing guards Puma"},
		"retired, with no rule": {"built-in", changes{gitLab, retired}, false, ""},
		"with a Puma rule":      {"}, {name: web, kind: puma", changes{gitLab, retired}, false, ""},
		"not GitLab":            {"built-in", changes{retired}, false, ""},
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
		plan := planFor(t, "shutdown_wait: 0", func(s *Site) { s.Config.Timeout.Value = timeout })
		if plan.Limits.ShutdownWait != want {
			t.Errorf("with a timeout of %s it waits %s, want %s", timeout, plan.Limits.ShutdownWait, want)
		}
	}
}

func TestOnlyAnAutomaticKillAfterIsPutOff(t *testing.T) {
	notify := func(s *Site) { s.Stop.TimesAny, s.Stop.Timeout = true, time.Second }
	auto, set := planFor(t, "", notify).Limits, planFor(t, "kill_after: 27s", notify).Limits
	web := planFor(t, "", func(s *Site) { s.Kind = puma.Kind }).Limits
	if auto.KillLeeway != restart.Backstop || set.KillLeeway != 0 || web.KillLeeway != restart.Backstop {
		t.Errorf("auto has %v, a set one %v and Puma %v", auto.KillLeeway, set.KillLeeway, web.KillLeeway)
	}
	if !auto.ShortStopTimeout || set.ShortStopTimeout {
		t.Errorf("TERM is put off under auto: %t, and under a set one: %t", auto.ShortStopTimeout, set.ShortStopTimeout)
	}
}

func TestATimeoutThatWasNotReadIsNotStatedAsAFact(t *testing.T) {
	plan := planFor(t, "", func(s *Site) { s.Config.Timeout.Known, s.Stop.Timeout = false, 10*time.Second })
	expectWarning(t, "unknown", plan, "kills it after 10s, before Sidekiq's timeout (taken to be 25s), so")
}
