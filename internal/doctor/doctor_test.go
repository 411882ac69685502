package doctor

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/memkiller/memkiller/internal/appenv"
	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/kind/puma"
	"github.com/memkiller/memkiller/internal/kind/sidekiq"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/report"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	mib      = 1 << 20
	oneRule  = "rules: [{name: all, soft_limit: 800M, hard_limit: 1000M}]"
	inPolicy = ` in the rule "all" in p.yaml`
)

// diagnose judges a healthy host with one unit of 200 MiB, after change has spoilt it.
func diagnose(t *testing.T, policyText string, change func(*Facts, *Unit)) Report {
	t.Helper()
	p, err := policy.Parse("p.yaml", []byte(policyText), nil, workload.Kinds{sidekiq.Kind, puma.Kind})
	if err != nil {
		t.Fatal(err)
	}
	site := &discover.Site{
		Target: &workload.Target{Supervisor: "systemd", Name: "jobs.service"}, Kind: sidekiq.Kind, Exclusive: true,
		Config:      workload.Config{Timeout: workload.Timeout{Value: 25 * time.Second, Known: true}},
		Supervision: workload.Supervision{Replacement: workload.Replacement{CanStart: true}, Stop: workload.StopRule{Timeout: 90 * time.Second, Setting: "TimeoutStopSec"}},
	}
	unit := Unit{Surveyed: &discover.Surveyed{Site: site}, Size: 200 * mib, Age: 12 * time.Second}
	facts := Facts{Kernel: "6.12", Root: true, RAM: 4000 * mib, Policy: p, Surveyed: true, Agent: control.Status{Version: "1", Events: true, Rules: p.Describe()}}
	change(&facts, &unit)
	if facts.Surveyed {
		site.RAM = facts.RAM
		unit.Plan = site.Plan(p)
		facts.Units = []Unit{unit}
	}
	return Diagnose(facts)
}

func withGap(gap report.Gap) func(*Facts, *Unit) {
	return func(f *Facts, _ *Unit) { f.Agent.Gaps = append(f.Agent.Gaps, gap.Words()) }
}

func TestEachFaultGivesOneFindingWithItsFix(t *testing.T) {
	broken := errors.New("broken")
	for _, c := range []struct {
		name, policy string
		change       func(*Facts, *Unit)
		want         string // level and check; empty for nothing but ok
		says, fix    string
	}{
		{name: "healthy", change: func(*Facts, *Unit) {}},
		{"no systemd", "", func(f *Facts, _ *Unit) { f.Supervisors = []Supervisor{{Name: "systemd"}} }, "note systemd", "not running systemd", "outside this container"},
		{"cgroup v1", "", func(f *Facts, _ *Unit) { f.Cgroup, f.NeedsCgroup = broken, true }, "error cgroup", "broken", "unified_cgroup_hierarchy=1"},
		{"no BTF", "", func(f *Facts, _ *Unit) { f.BTF, f.Agent.Events = broken, false }, "warning btf, note kernel", "broken", "CONFIG_DEBUG_INFO_BTF"},
		{"no probe", "", func(f *Facts, _ *Unit) { f.Probe, f.Agent.Events = broken, false }, "warning kernel", "Linux 6.12 does not load", "CAP_BPF"},
		{"not root", "", func(f *Facts, _ *Unit) { f.Root, f.Surveyed = false, false }, "error privileges, note kernel", "only root", "sudo"},
		{"agent down", "", func(f *Facts, _ *Unit) { f.AgentErr = control.ErrDown }, "note agent", "not running", "enable --now"},
		{"agent hung", "", func(f *Facts, _ *Unit) { f.AgentErr = broken }, "error agent", "broken", "systemctl restart"},
		{"agent polls", "", func(f *Facts, _ *Unit) { f.Agent.Events = false }, "warning agent", "polls", "CAP_BPF"},
		{"reload refused", "", withGap(report.Gap{Kind: control.GapPolicyRefused}), "warning agent", "earlier policy", "memkiller check"},
		{"reload forgotten", "", func(f *Facts, u *Unit) {
			f.Agent.Rules = []string{"a rule of the earlier policy"}
			withGap(report.Gap{Kind: control.GapPolicyChanged})(f, u)
			withGap(report.Gap{Kind: control.GapUnusedRule, Rule: "typo"})(f, u)
		}, "warning policy_changed, warning unused_rule, note policy", "has changed since", "systemctl reload"},
		{"hook fails", "", withGap(report.Gap{Kind: control.GapHook, Err: errors.New("Read-only file system")}), "warning on_event", "Read-only", "ReadWritePaths="},
		{"hook fails its test", "", func(f *Facts, _ *Unit) { f.Agent.Hook, f.HookTested, f.HookTest = "x", true, broken }, "error on_event", "broken", "--test-hook"},
		{"failed replacement", "rules: [{name: a, units: [down]}, {name: rest}]", func(f *Facts, u *Unit) {
			f.Agent.Units = []control.Unit{{Name: "down.service", Rule: "a", State: "starting"}}
			down := &workload.Target{Name: "down.service", Journal: true}
			withGap(report.Gap{Kind: control.GapReplacementFailed, Target: down, Exit: workload.Exit{Exited: true, Status: 7}})(f, u)
		}, "warning replacement_failed, note unused_rule", "status 7", "journalctl -u down.service"},
		{"no hook", "", func(f *Facts, _ *Unit) { f.Hook = broken }, "warning on_event", "broken", "full path"},
		{"disabled", "", func(f *Facts, _ *Unit) { f.Policy.Disabled = true; f.Agent.Rules = f.Policy.Describe() }, "note policy", "restarts nothing", "/etc/default/memkiller"},
		{"earlyoom", "", func(f *Facts, _ *Unit) { f.Rivals = []string{"earlyoom"} }, "note rival", "earlyoom is running", "--avoid"},
		{"not inspected", "", func(f *Facts, _ *Unit) { f.SurveyErrors = []error{broken} }, "error inspect", "broken", ""},
		{"bad policy", "", func(f *Facts, _ *Unit) {
			f.Policy, f.Surveyed, f.PolicyProblems = nil, false, policy.Problems{{File: "p.yaml", Line: 3, Key: "k", Message: "bad", Suggestion: "do so"}}
		}, "error policy", "p.yaml:3: k: bad", "do so"},

		{"stop timeout", "", func(_ *Facts, u *Unit) { u.Site.Stop.Timeout = 15 * time.Second },
			"warning stop_timeout", "after 15s, before Sidekiq's timeout of 25s", "set TimeoutStopSec=30 in jobs.service"},
		{"stop timeout that the plan reports", "", func(_ *Facts, u *Unit) {
			u.Site.Stop.Timeout, u.Site.Stop.TimesAny = 15*time.Second, true
		}, "warning unit", "15s", "TimeoutStopSec=30"},
		{"MemoryMax under both limits", "", func(_ *Facts, u *Unit) { u.Site.MemoryMax = 500 * mib },
			"note memory_max", "soft_limit 800 MiB is not below the unit's MemoryMax, 500 MiB", ""},
		{"MemoryMax at the hard limit, and no guard", "rules: [{name: all, soft_limit: 600M, hard_limit: 1000M, oom_guard: off}]", func(_ *Facts, u *Unit) { u.Site.MemoryMax = 1000 * mib },
			"warning memory_max", "hard_limit 1000 MiB", `set "oom_guard: auto"` + inPolicy},
		{name: "MemoryMax above", change: func(_ *Facts, u *Unit) { u.Site.MemoryMax = 1200 * mib }},
		{"a slice's MemoryMax", "", func(_ *Facts, u *Unit) { u.Slice, u.SliceMax = "/app.slice", 900*mib }, "note memory_max", "of /app.slice", ""},
		{"MemoryHigh below MemoryMax", "", func(_ *Facts, u *Unit) { u.Site.MemoryHigh, u.Site.MemoryMax = 500*mib, 600*mib }, "note memory_high", "oom_guard restarts it", ""},
		{"the built-in limit above RAM", "defaults: {oom_guard: off}", func(f *Facts, _ *Unit) { f.RAM = 1000 * mib }, "warning ram", "OOM killer", `set "oom_guard: auto" under "defaults:"`},
		{"a password that all can read", "", func(f *Facts, _ *Unit) { f.OpenSecrets = []string{"p.yaml"} }, "warning secret", "password", "chmod 600 p.yaml"},
		{"a stop that ends at a shell", "", func(_ *Facts, u *Unit) { u.Site.StopFailure = workload.Warning{Check: "stop_signal", Problem: "stops"} }, "warning stop_signal", "stops", ""},
		{"boot size", "", func(f *Facts, _ *Unit) { f.Agent.Units = []control.Unit{{Name: "jobs.service", BootSize: 900 * mib}} },
			"warning boot_size", "below its boot size of 900 MiB", `"soft_limit: 1800M" and "hard_limit: 2700M"`},
		{"over with no boot size known", "", func(_ *Facts, u *Unit) { u.Size = 900 * mib }, "warning boot_size", "900 MiB, 12s after it started", "soft_limit: 1800M"},
		{name: "over since booting small", change: func(f *Facts, u *Unit) {
			u.Size, f.Agent.Units = 900*mib, []control.Unit{{Name: "jobs.service", BootSize: 100 * mib}, {Name: "jobs.service", User: "bob", BootSize: 900 * mib}}
		}},
		{"rival gem", "", func(_ *Facts, u *Unit) { u.Gems = []string{"g"} }, "warning rival", "bundles g", "bundle remove g"},
		{"GitLab's watchdog", "", func(_ *Facts, u *Unit) {
			u.Site.Config.App, u.Site.Config.Variables = "gitlab", appenv.Environ([]string{"SIDEKIQ_MEMORY_KILLER_MAX_RSS=2000000"}, "test")
		}, "warning unit", "watchdog", "GITLAB_MEMORY_WATCHDOG_ENABLED=false"},
		{"no standby", "", func(_ *Facts, u *Unit) { u.Site.Standby.Role = workload.TemporaryStandby }, "note standby", "outlast 55s", `set "standby: auto"`},
		{"a standby that cannot be", "defaults: {standby: auto}", func(*Facts, *Unit) {}, "warning unit", "cannot be copied", "name a service"},
		{"no log", "", func(_ *Facts, u *Unit) { u.Log = broken }, "warning log", "broken", "log_file"},
		{"no starts in the log", "", func(_ *Facts, u *Unit) { u.Log = workload.ErrNoStarts }, "warning log", "shows no start", "log the start"},
		{"unknown timeout", "", func(_ *Facts, u *Unit) { u.Site.Config.Timeout.Known = false }, "note unit", "cannot be read", ""},
		{"embedded in a single Puma", "rules: [{name: web, kind: puma}]", func(_ *Facts, u *Unit) {
			u.Site.Kind, u.Site.Obstacle.Why, u.Embeds = puma.Kind, "its own parent runs its workers", sidekiq.Kind
		}, "note rule, warning unit, warning embedded_sidekiq", "only reported", ""},
		{"a rule that has never had a worker", "rules: [{name: a, units: [jobs]}, {name: b, labels: {role: job}}]", func(f *Facts, _ *Unit) {
			f.Agent.Absent = []control.Absent{{Name: "other.service", Rule: "a"}}
		}, "warning unused_rule", `"b" matches no running worker`, "correct the names"},
		{"no Redis", "", func(_ *Facts, u *Unit) { u.Redis = broken }, "warning redis", "broken", "redis_url"},
		{"no lease", "rules: [{name: all, lease: {slots: 1}}]", func(_ *Facts, u *Unit) { u.Lease = broken }, "warning lease", "broken", "redis_url"},
		{"dry run", "defaults: {dry_run: true}", func(*Facts, *Unit) {}, "note rule", "restarts nothing", ""},
		{"no limit", "defaults: {soft_limit: 0}", func(*Facts, *Unit) {}, "note rule", "both limits are off", ""},

		{"misspelt unit", "rules: [{name: a, units: [job.service]}]", func(*Facts, *Unit) {},
			"warning unused_rule, note rule", `"a" matches no running worker`, `units: ["jobs.service"]`},
		{"perhaps not inspected", "rules: [{name: a, units: [b.service]}]", func(f *Facts, _ *Unit) { f.SurveyErrors = []error{broken} },
			"error inspect, warning unused_rule, note rule", "broken", "again"},
		{"shadowed rule", `rules: [{name: a, units: ["j*"]}, {name: b, units: [jobs.service]}]`, func(*Facts, *Unit) {},
			"warning unused_rule", `the earlier rule "a" takes jobs.service`, `move "b" above "a"`},
		{"idle catch-all", "rules: [{name: a, units: [jobs.service]}, {name: rest}]", func(*Facts, *Unit) {}, "note unused_rule", `"rest"`, "start"},
		{"only Puma", "{}", func(_ *Facts, u *Unit) { u.Site.Kind, u.Site.Respawns = puma.Kind, true }, "note unused_rule", "no Sidekiq worker", "start"},
	} {
		t.Run(c.name, func(t *testing.T) {
			if c.policy == "" {
				c.policy = oneRule
			}
			report := diagnose(t, c.policy, c.change)
			found := slices.DeleteFunc(report.Findings, func(f Finding) bool { return f.Level == LevelOK })
			var got []string
			for _, f := range found {
				got = append(got, fmt.Sprint(f.Level, " ", f.Check))
			}
			if strings.Join(got, ", ") != c.want {
				t.Fatalf("got %+v, want %q", found, c.want)
			}
			if want := strings.Count(c.want, "warning") + strings.Count(c.want, "error"); report.Problems != want {
				t.Errorf("counted %d problems, want %d", report.Problems, want)
			}
			if len(found) > 0 && (!strings.Contains(found[0].Message, c.says) || !strings.Contains(found[0].Fix, c.fix)) {
				t.Errorf("got %+v, want %q and the fix %q", found[0], c.says, c.fix)
			}
		})
	}
}

func TestBundledReadsOnlyInstalledGems(t *testing.T) {
	lock := "GEM\r\n  specs:\r\n    a-extra (1.0)\r\n      b (>= 1)\r\n    c (2.0)\r\n"
	if diff := cmp.Diff([]string{"c"}, bundled(lock, []string{"a", "b", "c"})); diff != "" {
		t.Error(diff)
	}
}
