package policy

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/appenv"
)

func worker(environ ...string) Context {
	return Context{Variables: appenv.Environ(environ, "Environment="), RAM: 8 * gib}
}

func TestEveryVariable(t *testing.T) {
	environ := []string{
		"SIDEKIQ_MEMORY_KILLER_MAX_RSS=1_000_000", "SIDEKIQ_MEMORY_KILLER_HARD_LIMIT_RSS=3G",
		"SIDEKIQ_MEMORY_KILLER_GRACE_TIME=0", "SIDEKIQ_MEMORY_KILLER_CHECK_INTERVAL= 5\n", "SIDEKIQ_MEMORY_KILLER_SHUTDOWN_WAIT=2m",
		"SIDEKIQ_DAEMON_MEMORY_KILLER=0", "PUMA_WORKER_MAX_MEMORY=1200",
	}
	const text = "rules: [{name: jobs}, {name: web, kind: puma}]"
	plain := mustParse(t, text)
	jobs, web := mustResolve(t, plain.Rules[0], host), mustResolve(t, plain.Rules[1], host)
	jobs.SoftLimit, jobs.HardLimit, jobs.Mode = 1_024_000_000, 3<<30, ModeLegacy
	jobs.GraceTime, jobs.CheckInterval, jobs.ShutdownWait = 0, 5*time.Second, 2*time.Minute
	jobs.WaitWithoutStandby = jobs.ShutdownWait
	web.SoftLimit = 1200 << 20

	for i, want := range []Settings{jobs, web} {
		same(t, want, mustResolve(t, plain.Rules[i], worker(environ...)))
		same(t, want, mustResolve(t, mustParse(t, text, environ...).Rules[i], host))
	}
	for name := range appenv.Environ(append(environ, "GITLAB_MEMORY_WATCHDOG_ENABLED=0"), "") {
		same(t, true, slices.Contains(VariableNames(kinds), name))
	}
	same(t, len(environ)+1, len(VariableNames(kinds)))
}

func TestPrecedence(t *testing.T) {
	const name = "SIDEKIQ_MEMORY_KILLER_GRACE_TIME="
	for _, tt := range []struct {
		text, worker, agent string
		want                time.Duration
	}{
		{"defaults: {grace_time: 2s}\nrules: [{name: a, grace_time: 1s}]", "3", "4", 1},
		{"defaults: {grace_time: 2s}\nrules: [{name: a}]", "3", "4", 2},
		{"rules: [{name: a}]", "3", "4", 3},
		{"rules: [{name: a}]", "", "4", 4},
		{"rules: [{name: a}]", "", "", 900},
	} {
		rule := mustParse(t, tt.text, name+tt.agent).Rules[0]
		same(t, tt.want*time.Second, mustResolve(t, rule, worker(name+tt.worker)).GraceTime)
	}
}

func TestBadWorkerVariableFallsThrough(t *testing.T) {
	rule := mustParse(t, "", "SIDEKIQ_MEMORY_KILLER_MAX_RSS=1024").Rules[0]
	want := mustResolve(t, rule, host)
	for name, values := range map[string][]string{
		"SIDEKIQ_MEMORY_KILLER_MAX_RSS":        {"lots", "-1", "2,000,000", "1e6", "99999999999999999999", "\xff\n\x1b[2J"},
		"SIDEKIQ_MEMORY_KILLER_CHECK_INTERVAL": {"0"},
		"SIDEKIQ_DAEMON_MEMORY_KILLER":         {"true"},
	} {
		for _, value := range values {
			got, problems := rule.Resolve(worker(name + "=" + value))
			same(t, want, got)
			if len(problems) != 1 || problems[0].Key != name || problems[0].File != "Environment=" || !printable(problems.Error()) {
				t.Errorf("%s=%q gives %q", name, value, problems.Error())
			}
		}
	}
	same(t, want, mustResolve(t, rule, worker("SIDEKIQ_DAEMON_MEMORY_KILLER=1")))
}

func TestLimits(t *testing.T) {
	for _, tt := range []struct {
		keys       string
		unit       Context
		soft, hard uint64
		problems   int
	}{
		{"hard_limit: 1G", host, 0, gib, 0},
		{"hard_limit: 3G", host, 2_048_000_000, 3 * gib, 0},
		{"soft_limit: 1G, hard_limit: 1G", host, gib, gib, 0},
		{"soft_limit: 9G, hard_limit: 0", host, 9 * gib, 0, 0},
		{"", worker("SIDEKIQ_MEMORY_KILLER_MAX_RSS=0"), 0, 0, 0},
		{"hard_limit: 1G", worker("SIDEKIQ_MEMORY_KILLER_MAX_RSS=2000000"), 0, gib, 1},
		{"soft_limit: 50%, hard_limit: 3G", host, 0, 3 * gib, 1},
		{"soft_limit: 12.5%, hard_limit: 100%", host, gib, 8 * gib, 0},
		{"soft_limit: 50%", Context{MemoryMax: gib, RAM: 8 * gib}, gib / 2, 0, 0},
		{"soft_limit: 50%", Context{MemoryMax: math.MaxUint64, RAM: 8 * gib}, 4 * gib, 0, 0},
		{"soft_limit: 50%", Context{}, 0, 0, 1},
	} {
		got, problems := mustParse(t, "defaults: {"+tt.keys+"}").Rules[0].Resolve(tt.unit)
		if got.SoftLimit != tt.soft || got.HardLimit != tt.hard || len(problems) != tt.problems {
			t.Errorf("%s with %+v: soft %d, hard %d, problems %q", tt.keys, tt.unit, got.SoftLimit, got.HardLimit, problems.Error())
		}
	}

	_, err := Parse("policy.yaml", []byte("defaults: {hard_limit: 1G}"), appenv.Environ([]string{"SIDEKIQ_MEMORY_KILLER_MAX_RSS=2000000"}, "default"), kinds)
	same(t, "SIDEKIQ_MEMORY_KILLER_MAX_RSS", problemsOf(t, err)[0].Key)
}

func TestWatchdogEnabled(t *testing.T) {
	for value, enabled := range map[string]bool{
		"false": false, "F": false, "No": false, "n": false, "0": false, "OFF\n": false,
		"true": true, "1": true, "": true, "disabled": true,
	} {
		entry := "GITLAB_MEMORY_WATCHDOG_ENABLED=" + value
		p := mustParse(t, "rules: [{name: a, dry_run: false}]", entry)
		if got := mustResolve(t, p.Rules[0], host); p.Disabled == enabled || got.DryRun == enabled || got.Place != enabled {
			t.Errorf("%q in the agent: Disabled %v, %+v", value, p.Disabled, got)
		}
		if mustResolve(t, mustParse(t, "").Rules[0], worker(entry)).DryRun {
			t.Errorf("%q in a worker makes a dry run", value)
		}
	}
}
