package policy

import (
	"strings"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/kind/sidekiq"
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/workload"
)

func parseForSidekiq(text string) (*Policy, error) {
	return Parse("p.yaml", []byte(text), nil, workload.Kinds{sidekiq.Kind})
}

func TestRulesMatchContainersPodsAndLabels(t *testing.T) {
	inContainer := func(c workload.Container) *workload.Target { return &workload.Target{Name: c.Name, Container: &c} }
	targets := map[string]*workload.Target{
		"unit":    {Name: "shop-worker-1.service"},
		"program": {Name: "supervisor.service", Alias: "mailer"},
		"compose": inContainer(workload.Container{Name: "shop-worker-1", Workload: "shop-worker-1", Unit: "docker-ab.scope", Labels: map[string]string{"tier": "a/b"}}),
		"copy":    inContainer(workload.Container{Name: "memkiller-standby1-shop-worker-1", Unit: "docker-cd.scope"}),
		"kamal":   inContainer(workload.Container{Name: "shop-job-4f2a", Workload: "shop-job", Labels: map[string]string{"role": "job", "tier": ""}}),
		"unnamed": {Name: "docker-ef.scope", Container: &workload.Container{Unit: "docker-ef.scope"}},
		"pod":     inContainer(workload.Container{Name: "shop/jobs-7d-x/sidekiq", Pod: "shop/jobs-7d-x", Labels: map[string]string{"role": "job"}}),
	}
	for selector, want := range map[string]string{
		`containers: [shop-worker-*]`:             "compose copy",
		`containers: /shop-job`:                   "kamal",
		`containers: ["*"]`:                       "compose copy kamal pod",
		`containers: sidekiq`:                     "pod",
		`units: ["docker-*.scope"]`:               "compose copy unnamed",
		`units: [mailer], containers: [shop-job]`: "kamal program",
		`pods: ["shop/jobs-*"]`:                   "pod",
		`pods: ["other/*"]`:                       "",
		`labels: {role: job}`:                     "kamal pod",
		`labels: [role=job, tier]`:                "kamal",
		`labels: {tier: "a*"}`:                    "compose",
		`labels: {role: job}, pods: ["*/*"]`:      "pod",
	} {
		p, err := parseForSidekiq("rules: [{name: r, " + selector + "}]")
		if err != nil {
			t.Fatal(err)
		}
		for name, target := range targets {
			if got := p.RuleFor(target, "sidekiq") != nil; got != strings.Contains(want, name) {
				t.Errorf("%s: matches %s: %v", selector, name, got)
			}
		}
	}
}

func TestBadSelectorsNameTheirCause(t *testing.T) {
	for selector, want := range map[string]string{
		`containers: ["a b"]`:               "cannot match a container's name",
		`containers: []`:                    "is an empty list",
		`pods: [sidekiq-*]`:                 "write NAMESPACE/NAME",
		`labels: {role: }`:                  `"role" has no single value`,
		`labels: {}`:                        "is empty",
		`labels: [a=1, a=2]`:                `has "a" twice`,
		`container: [shop]`:                 "did you mean containers?",
		`redis_url: "redis://h?ca_file=/c"`: "begin it with rediss://",
		`redis_url: "rediss://h?ca_file=c"`: "full path",
	} {
		if _, err := parseForSidekiq("rules: [{name: r, " + selector + "}]"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", selector, err, want)
		}
	}
}

func resolveLabels(t testing.TB, rule string, labels map[string]string) (Settings, Problems) {
	p, err := parseForSidekiq("rules: [{name: r, " + rule + "}]")
	if err != nil {
		t.Fatal(err)
	}
	variables := Variables{"SIDEKIQ_MEMORY_KILLER_GRACE_TIME": {Value: "60"}, "SIDEKIQ_MEMORY_KILLER_MAX_RSS": {Value: "1024"}}
	return p.Rules[0].Resolve(Context{Variables: variables, Own: supervise.SettingsIn(labels, "memkiller.", "label"), MemoryMax: 1000})
}

func TestLabelsRankBetweenVariablesAndTheRule(t *testing.T) {
	s, problems := resolveLabels(t, "max_age: 2h", map[string]string{
		"memkiller.max_age": "1h", "memkiller.soft_limit": ` "50%" `, "memkiller.grace_time": "soon", "memkiller.standby": "auto",
		"memkiller.protect.classes": "BackupJob, Export::*", "memkiller.protect.max_delay": "5m", "memkiller.hard_limit": "", "other": "x",
	})
	if s.MaxAge != 2*time.Hour || s.SoftLimit != 500 || s.GraceTime != time.Minute || s.ShutdownWait != time.Hour ||
		!s.Protect.Covers("Export::Users") || s.Protect.MaxDelay != 5*time.Minute {
		t.Errorf("got %+v", s)
	}
	if len(problems) != 1 || !strings.HasPrefix(problems.Error(), `label memkiller.grace_time: "soon"`) {
		t.Errorf("got %v", problems)
	}
}

func TestALabelNamesNothingOutsideItsContainer(t *testing.T) {
	plain, _ := resolveLabels(t, "", nil)
	for label, want := range map[string]string{
		"redis_url=redis://:hunter2@h": "may not choose that", "log_file=/etc/shadow": "may not choose that", "on_event=/bin/sh": "may not choose that",
		"lease=x": "may not choose that", "max_concurrent=9": "may not choose that", "standby=postgresql": "may not name another target",
		"restart=unit": "would reach other programs", "check_interval=10ms": "too short", "soft-limit=1G": "did you mean memkiller.soft_limit?",
		"\x1b[2J=1": `label "memkiller.\x1b[2J"`, "soft_limit=" + strings.Repeat("1", 2000): "longer than 1024",
	} {
		name, value, _ := strings.Cut(label, "=")
		s, problems := resolveLabels(t, "", map[string]string{"memkiller." + name: value})
		if s != plain || !strings.Contains(problems.Error(), want) || strings.Contains(problems.Error(), "hunter2") {
			t.Errorf("%.40q: got %v and %+v", label, problems, s)
		}
	}
}

func FuzzLabels(f *testing.F) {
	for _, key := range labelKeys {
		f.Add(key, "auto")
		f.Add(key, "1.5GiB")
	}
	f.Fuzz(func(t *testing.T, name, value string) {
		s, problems := resolveLabels(t, "", map[string]string{"memkiller." + name: value})
		if s.RedisURL != "" || s.LogFile != "" || s.Lease != nil || s.Standby != "" && s.Standby != StandbyAuto || s.Restart == RestartUnit || s.CheckInterval < time.Second {
			t.Errorf("a label has set %+v", s)
		}
		for _, problem := range problems {
			if text := problem.Error(); !printable(text) || len(text) > 1000 {
				t.Errorf("the message is not one short line: %q", text)
			}
		}
	})
}
