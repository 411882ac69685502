package policy

import (
	"fmt"
	"strings"
	"testing"
)

// inRule puts keys on line 3 and after, in a rule that is otherwise fine.
func inRule(lines ...string) string {
	return "rules:\n  - name: a\n    " + strings.Join(lines, "\n    ") + "\n"
}

func aliasBomb(open, closing string) string {
	text := "defaults: &l0 {dry_run: true}\nrules:\n"
	for level := range 40 {
		text += fmt.Sprintf("  - &l%d %s%s%s\n", level+1, open, strings.Repeat(fmt.Sprintf("*l%d, ", level), 9), closing)
	}
	return text
}

var refusals = []struct {
	text string
	line int
	key  string
	says string // part of "message; suggestion"
}{
	{inRule("soft_limt: 1G"), 3, "soft_limt", "unknown key; did you mean soft_limit?"},
	{inRule("Soft-Limit: 1G"), 3, "Soft-Limit", "did you mean soft_limit?"},
	{inRule("max_rss: 1G"), 3, "max_rss", "did you mean soft_limit?"},
	{inRule("grace_period: 1m"), 3, "grace_period", "did you mean grace_time?"},
	{inRule("colour: red"), 3, "colour", "use name, units, containers,"},
	{inRule("log_format: json"), 3, "log_format", "move it to the top level"},
	{inRule("slots: 2"), 3, "slots", "move it under lease"},
	{inRule("lease:", "  max_age: 1d"), 4, "lease.max_age", "indent it like lease"},
	{"soft_limit: 1G", 1, "soft_limit", "move it under defaults or into a rule"},
	{"defaults:\n  units: [a]", 2, "units", "move it into a rule"},
	{inRule("soft_limit: 1G", "soft_limit: 2G"), 4, "soft_limit", "is repeated from line 3"},
	{"rules: []\nrules: []", 2, "rules", "is repeated from line 1"},

	{inRule("soft_limit: 2000000"), 3, "soft_limit", "has no unit; add the unit that you mean, such as 2000000KiB"},
	{inRule("soft_limit: 800"), 3, "soft_limit", "such as 800MiB"},
	{inRule("soft_limit: -1G"), 3, "soft_limit", "is negative"},
	{inRule("soft_limit: 1,5G"), 3, "soft_limit", "has a comma"},
	{inRule("soft_limit: 99999999999GiB"), 3, "soft_limit", "out of range"},
	{inRule("soft_limit: 0.1B"), 3, "soft_limit", "out of range"},
	{inRule("soft_limit: 101%"), 3, "soft_limit", "out of range"},
	{inRule("soft_limit: 2 gigs"), 3, "soft_limit", "unknown unit"},
	{inRule("soft_limit: lots"), 3, "soft_limit", "is not a size"},
	{inRule("soft_limit:"), 3, "soft_limit", "has no value"},
	{inRule("soft_limit: [1G]"), 3, "soft_limit", "holds a list"},
	{inRule("grace_time: 900"), 3, "grace_time", "write 900s for seconds"},
	{inRule("grace_time: -5m"), 3, "grace_time", "is negative"},
	{inRule("grace_time: 15M"), 3, "grace_time", "ambiguous"},
	{inRule("grace_time: 1h30"), 3, "grace_time", "a number without a unit"},
	{inRule("grace_time: 1h-5m"), 3, "grace_time", `"1h-5m" is not a duration`},
	{inRule("grace_time: 3000d3000d"), 3, "grace_time", "out of range"},
	{inRule("grace_time: 99999999999999999999s"), 3, "grace_time", "out of range"},
	{inRule("check_interval: 0"), 3, "check_interval", "too short"},
	{inRule("kill_after: 0s"), 3, "kill_after", "too short"},
	{inRule("measure: pss"), 3, "measure", "write rss, anon or current"},
	{inRule("dry_run: maybe"), 3, "dry_run", "write true or false"},
	{inRule("max_concurrent: 0"), 3, "max_concurrent", "from 1 to"},
	{inRule("log_file: ~/log"), 3, "log_file", "not a file's path"},

	{inRule("units:", "  - ok", `  - "a[1"`), 5, "units", "not a valid glob"},
	{inRule("units: a, b"), 3, "units", "cannot match a unit's name"},
	{inRule("units: []"), 3, "units", "empty list"},
	{inRule("units: [sidekiq@.service]"), 3, "units", `"sidekiq@*.service"`},
	{inRule("units: [sidekiq.target]"), 3, "units", "is a target unit"},
	{inRule("units: *.service"), 3, "", "put a glob in quotes"},
	{inRule("standby: spare@*"), 3, "standby", "name one service"},
	{inRule("standby: true"), 3, "standby", "write auto for a copy"},
	{inRule("standby: auto."), 3, "standby", "write auto for a copy"},
	{inRule("standby: a.scope"), 3, "standby", "name one service"},
	{inRule("lease: true"), 3, "lease", "where keys belong"},
	{inRule("lease: {slots: 0}"), 3, "lease.slots", "from 1 to"},
	{inRule("protect: {max_delay: 1h}"), 3, "protect.classes", "is missing"},
	{inRule("protect: {classes: 'A, B'}"), 3, "protect.classes", "cannot match"},
	{inRule("redis_url: localhost:6379"), 3, "redis_url", "not a Redis URL"},
	{inRule("redis_url: unix://run/redis.sock"), 3, "redis_url", "three slashes"},
	{inRule("redis_url: redis://localhost/one"), 3, "redis_url", "database"},
	{inRule("redis_url: redis://localhost?pasword=x"), 3, "redis_url", "after the ?, use db or namespace"},
	{inRule("redis_url: redis+sentinel://a,b"), 3, "redis_url", "names no master"},
	{"metrics_listen: 9471", 1, "metrics_listen", "HOST:PORT"},
	{"metrics_listen: ':70000'", 1, "metrics_listen", "HOST:PORT"},
	{"on_event: notify --now", 1, "on_event", "no shell splits it"},
	{"on_event: [bin/notify]", 1, "on_event", "full path"},
	{"on_event:", 1, "on_event", "names no program"},

	{inRule("soft_limit: 2G", "hard_limit: 1G"), 3, "soft_limit", "2 GiB is above the hard limit of 1 GiB (policy.yaml:4)"},
	{inRule("soft_limit: 90%", "hard_limit: 80%"), 3, "soft_limit", "90% is above the hard limit of 80%"},
	{"defaults: {soft_limit: 2G, hard_limit: 1G}\nrules: [{name: a}, {name: b}]", 1, "soft_limit", "is above"},
	{"defaults: {soft_limit: 2G}\n" + inRule("soft_limit: 500", "hard_limit: 1G"), 4, "soft_limit", "has no unit"},
	{inRule("kind: puma", "standby: spare"), 4, "standby", "does not go with kind: puma"},
	{inRule("kind: puma", "mode: legacy"), 4, "mode", "does not go with kind: puma"},
	{inRule("kind: puma", "restart: unit"), 4, "restart", "does not go with kind: puma"},
	{inRule("kind: puma", "protect: {classes: [A]}"), 4, "protect", "does not go with kind: puma"},
	{"defaults: {kind: puma}", 1, "kind", "built-in rule is for Sidekiq"},
	{inRule("units: [jobs]", "standby: jobs.service"), 4, "standby", "cannot stand in for itself"},
	{"rules:\n- name: a\n- name: a", 3, "name", "also the name of the rule at line 2"},
	{"rules:\n- {name: a, lease: {name: l}}\n- {name: b, lease: {name: l, slots: 2}}", 3, "lease", "slots: 2 here and slots: 1 at line 2"},
	{"rules:\n- units: [a]", 2, "name", "has no name"},
	{`rules: [{name: "a\nb"}]`, 1, "name", "not one printable line"},

	{"rules:\n  name: a", 2, "rules", "begin each rule with a dash"},
	{"rules: [a]", 1, "rules", "where keys belong"},
	{"- name: a", 1, "", "holds a list where keys belong"},
	{"rules:\n\t- name: a", 2, "", "not tabs"},
	{"rules: []\n# gr\xf6\xdfer\n", 2, "", "UTF-8"},
	{inRule("units: a", "dry_run: true") + "   mode: legacy\n  - name: b\n", 5, "", "check the indentation"},
	{inRule("units: [a, b", "dry_run: true"), 3, "", "not valid YAML"},
	{inRule("dry_run: true", "units: *sidekiq", "mode: legacy"), 4, "", "put a glob in quotes"},
	{inRule(`units: "app\q"`), 3, "", "single quotes"},
	{"log_format:\u00a0json\nrules: []\n", 2, "", "no-break space"},
	{"```yaml\nrules: []\n```\n", 1, "", "Markdown"},
	{"rules: []\n---\nrules: []", 2, "", "second YAML document"},
	{strings.Repeat("#", mib+1), 0, "", "larger than 1 MiB"},
	{strings.Repeat("[", 100_000), 0, "", "not valid YAML"},
	{aliasBomb("[", "]"), 8, "", "aliases expand"},
	{aliasBomb("{<<: [", "]}"), 8, "", "aliases expand"},
	{"defaults: &self\n  <<: *self", 2, "", "aliases expand"},
}

func TestRefusals(t *testing.T) {
	for _, tt := range refusals {
		t.Run(fmt.Sprintf("%s %s", tt.key, tt.says), func(t *testing.T) {
			_, err := Parse("policy.yaml", []byte(tt.text), nil, kinds)
			problems := problemsOf(t, err)
			got := problems[0]
			if len(problems) != 1 || got.File != "policy.yaml" || got.Line != tt.line || got.Key != tt.key ||
				got.Suggestion == "" || !strings.Contains(got.Error(), tt.says) {
				t.Errorf("want one problem at line %d, got:\n%v", tt.line, problems)
			}
		})
	}
}

func TestEveryProblemAtOnce(t *testing.T) {
	_, err := Parse("policy.yaml", []byte("rules:\n  - name: a\n    grace_time: 900\n    sof_limit: 1G\nlog_format: xml\n"),
		Variables{"SIDEKIQ_MEMORY_KILLER_MAX_RSS": {Value: "big", Source: "/etc/default/memkiller"}}, kinds)
	same(t, `/etc/default/memkiller: SIDEKIQ_MEMORY_KILLER_MAX_RSS: "big" is not a size; write a number of KiB
policy.yaml:3: grace_time: "900" has no unit; write 900s for seconds or 900m for minutes
policy.yaml:4: sof_limit: unknown key; did you mean soft_limit?
policy.yaml:5: log_format: "xml" is not one of its values; write journal or json`, problemsOf(t, err).Error())
}

func TestProblemsAreBounded(t *testing.T) {
	_, err := Parse("policy.yaml", []byte(strings.Repeat("key: 1\n", 1000)), nil, kinds)
	problems := problemsOf(t, err)
	same(t, mostProblems+1, len(problems))
	same(t, "has more than 100 problems", problems[mostProblems].Message)
}

func TestNoProblemHoldsAPassword(t *testing.T) {
	texts := []string{
		inRule("redis_url:redis://:hunter2@host"),
		inRule("redis_url:redis://:hunter2@host: 1"),
		inRule("redis_url: *hunter2"),
		inRule("lease: {redis_url: redis://:a,hunter2,b@host}"),
		inRule("lease: redis://:hunter2@host"),
		inRule("lease: {password: hunter2}"),
		"on_event: curl -u me:hunter2 localhost",
	}
	for _, url := range []string{
		"redis://:hunter2@host:port", "http://:hunter2@host", "me:hunter2@host", "redis://:hunter2%@host", "redis://:hunter2@",
		"redis://me:1/hunter2@host", "redis://me:1?hunter2@host", "redis://me:1#hunter2@host", "redis://host/x?password=hunter2",
		"redis://host?hunter2", "redis+sentinel://me:1/hunter2@a,b/master", "redis+sentinel://:hunter2@a:port/master",
	} {
		texts = append(texts, inRule("redis_url: '"+url+"'"), inRule("lease: {redis_url: '"+url+"'}"))
	}
	for _, key := range []string{"units", "kind", "soft_limit", "grace_time", "dry_run", "log_file", "standby", "max_concurrent", "protect"} {
		texts = append(texts, inRule(key+": redis://:hunter2@host"))
	}
	for _, text := range texts {
		_, err := Parse("policy.yaml", []byte(text), nil, kinds)
		if said := problemsOf(t, err).Error(); strings.Contains(said, "hunter2") {
			t.Errorf("%q gives %s", text, said)
		}
	}
}
