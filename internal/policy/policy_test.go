package policy

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"

	"github.com/memkiller/memkiller/internal/appenv"
	"github.com/memkiller/memkiller/internal/kind/puma"
	"github.com/memkiller/memkiller/internal/kind/sidekiq"
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/workload"
)

var kinds = workload.Kinds{sidekiq.Kind, puma.Kind}

const everyKey = `log_format: json
metrics_listen: 127.0.0.1:9471
on_event: [/usr/local/bin/notify, --tag, "two words"]
defaults:
  grace_time: 10m
  max_age: 2d
rules:
  - name: mailers
    units: ["sidekiq@mailers*.service", jobs]
    kind: sidekiq
    measure: anon
    soft_limit: 50%
    hard_limit: 1.5GiB
    check_interval: 500ms
    shutdown_wait: 1h30m
    kill_after: 90s
    mode: legacy
    dry_run: false
    restart: signal
    place: false
    redis_url: redis://:hunter2@localhost:6379/1
    log_file: /srv/app/log/sidekiq.log
    max_concurrent: 2
    lease: {redis_url: "redis+sentinel://a:1,b/lock?sentinel_password=hunter2", name: fleet, slots: 3}
    standby: sidekiq@spare
    protect:
      classes: [BackupJob, "Export::*"]
      max_delay: 2h
    oom_guard: 85%
    headroom: 256M
    requeue: yes
    containers: [shop-*]
    pods: [shop/*]
    labels: {role: job}
on_event_severity: warn
kinds: [{name: own, title: Own, work: tasks, command: "own *", except: "* beat", parent: boss, quiet: USR1, stop: TERM, timeout: 1m}]
`

var host = Context{RAM: 8 * gib}

func mustParse(t *testing.T, text string, agent ...string) *Policy {
	t.Helper()
	p, err := Parse("policy.yaml", []byte(text), appenv.Environ(agent, "/etc/default/memkiller"), kinds)
	if err != nil {
		t.Fatalf("refused:\n%v", err)
	}
	return p
}

func mustResolve(t *testing.T, rule *Rule, unit Context) Settings {
	t.Helper()
	settings, problems := rule.Resolve(unit)
	if problems != nil {
		t.Fatalf("Resolve: %v", problems)
	}
	return settings
}

func problemsOf(t *testing.T, err error) Problems {
	t.Helper()
	problems, ok := errors.AsType[Problems](err)
	if !ok {
		t.Fatalf("error is %#v, want Problems", err)
	}
	return problems
}

func same(t *testing.T, want, got any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestEveryKey(t *testing.T) {
	p := mustParse(t, everyKey)
	same(t, LogJSON, p.LogFormat)
	same(t, "127.0.0.1:9471", p.MetricsListen)
	same(t, []string{"/usr/local/bin/notify", "--tag", "two words"}, p.OnEvent)
	same(t, Settings{
		Rule: "mailers", Kind: "sidekiq", Measure: MeasureAnon, SoftLimit: 1 << 30, HardLimit: 3 << 29,
		GraceTime: 10 * time.Minute, CheckInterval: 500 * time.Millisecond, ShutdownWait: 90 * time.Minute, KillAfter: 90 * time.Second,
		Mode: ModeLegacy, Restart: RestartSignal, RedisURL: "redis://:hunter2@localhost:6379/1", LogFile: "/srv/app/log/sidekiq.log",
		MaxConcurrent: 2, Lease: &Lease{RedisURL: "redis+sentinel://a:1,b/lock?sentinel_password=hunter2", Name: "fleet", Slots: 3}, Standby: "sidekiq@spare.service",
		Protect: &Protect{Classes: []string{"BackupJob", "Export::*"}, MaxDelay: 2 * time.Hour}, MaxAge: 48 * time.Hour,
		OOMGuard: OOMGuard{On: true, Share: 850_000}, Headroom: 256 * mib, Requeue: workload.RequeueAlways, WaitWithoutStandby: 90 * time.Minute,
	}, mustResolve(t, p.Rules[0], Context{MemoryMax: 2 * gib, RAM: 8 * gib}))

	for _, key := range Keys() {
		if name := key[strings.LastIndex(key, ".")+1:]; !strings.Contains(everyKey, name+":") {
			t.Errorf("the sample lacks %s", key)
		}
	}
}

func TestBuiltInRule(t *testing.T) {
	want := Settings{
		Rule: "built-in", BuiltIn: true, Kind: "sidekiq", Measure: MeasureRSS, SoftLimit: 2_048_000_000,
		GraceTime: 15 * time.Minute, CheckInterval: 3 * time.Second, ShutdownWait: 30 * time.Second,
		Mode: ModeDaemon, Restart: RestartAuto, MaxConcurrent: 1, OOMGuard: OOMGuard{On: true}, WaitWithoutStandby: 30 * time.Second,
		Requeue: workload.RequeueAuto,
	}
	for _, text := range []string{"", "# nothing\n", "---\n", "rules:\n", "rules: []\ndefaults:\n", "defaults: {place: true}"} {
		p := mustParse(t, text)
		same(t, LogJournal, p.LogFormat)
		same(t, want, mustResolve(t, p.Match("any.service", "sidekiq"), host))
	}
	want.GraceTime = time.Minute
	same(t, want, mustResolve(t, mustParse(t, "defaults: {grace_time: 1m}").Rules[0], host))
}

func TestTheBuiltInRuleGuardsPumaByOOMGuardAlone(t *testing.T) {
	p := mustParse(t, "defaults: {soft_limit: 1G, hard_limit: 2G, max_age: 1h, oom_guard: 90%, dry_run: true}", "PUMA_WORKER_MAX_MEMORY=500")
	unit := host
	unit.Own = supervise.SettingsIn(map[string]string{"memkiller.hard_limit": "1G"}, "memkiller.", "label")
	got := mustResolve(t, p.Match("any.service", "puma"), unit)
	same(t, []any{BuiltInRule, uint64(0), uint64(0), time.Duration(0), "90%", true}, []any{got.Rule, got.SoftLimit, got.HardLimit, got.MaxAge, got.OOMGuard.String(), got.DryRun})
	if mustParse(t, "rules: [{name: jobs}]").Match("any.service", "puma") != nil {
		t.Error("a policy with rules of its own still has the built-in one")
	}
}

func TestRequeueKeepsTheMeaningOfItsOldValues(t *testing.T) {
	for text, want := range map[string]workload.Requeue{"auto": workload.RequeueAuto, "Auto": workload.RequeueAuto, "true": workload.RequeueAlways, "yes": workload.RequeueAlways, "off": workload.RequeueNever} {
		same(t, want, mustResolve(t, mustParse(t, "defaults: {requeue: "+text+"}").Rules[0], host).Requeue)
	}
}

func TestLoad(t *testing.T) {
	dir := t.TempDir()
	file, missing, link := filepath.Join(dir, "policy.yaml"), filepath.Join(dir, "missing"), filepath.Join(dir, "link")
	if err := errors.Join(os.WriteFile(file, []byte(everyKey), 0o600), os.Symlink(missing, link)); err != nil {
		t.Fatal(err)
	}
	if source, err := readIfPresent(file); err != nil || source.Path != file || string(source.Text) != everyKey {
		t.Errorf("a file gives %+v, %v", source, err)
	}
	if source, err := readIfPresent(missing); err != nil || source.Path != "" || source.Text != nil {
		t.Errorf("a missing default file gives %+v, %v", source, err)
	}
	_, err := readIfPresent(link)
	same(t, "cannot be read: no such file or directory", problemsOf(t, err)[0].Message)

	for path, want := range map[string]string{
		missing:     "cannot be read: no such file or directory",
		dir:         "cannot be read: is a directory",
		"/dev/zero": "is larger than 1 MiB",
	} {
		_, err := Load(path, nil, kinds)
		same(t, want, problemsOf(t, err)[0].Message)
		same(t, path, problemsOf(t, err)[0].File)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "rules:\n  - name: jobs\n    units: [jobs]\n    soft_limit: 2GiB\n    dry_run: true\n    max_concurrent: 10\n"
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(clean)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	want := mustResolve(t, mustParse(t, clean).Rules[0], host)
	for name, text := range map[string]string{
		"CRLF":         strings.ReplaceAll(clean, "\n", "\r\n"),
		"BOM":          "\ufeff" + clean,
		"BOM, comment": "\ufeff# limits\r\n" + clean,
		"UTF-16":       string(wide),
		"comments":     strings.ReplaceAll(clean, "\n", " # größer\n"),
		"markers":      "---\n" + clean + "---\n",
		"quotes":       strings.NewReplacer("2GiB", `'2 gib'`, "true", `"Yes"`, "10", `"10"`, "name", `"name"`).Replace(clean),
		"one unit":     strings.ReplaceAll(clean, "[jobs]", "jobs.service"),
		"JSON":         `{"rules": [{"name": "jobs", "units": ["jobs"], "soft_limit": "2G", "dry_run": true, "max_concurrent": 10}]}`,
		"merge":        "rules:\n  - &a {name: a, units: [a], soft_limit: &big 2GiB, dry_run: true}\n  - {<<: *a, name: jobs, units: jobs, soft_limit: *big, max_concurrent: 10}\n",
		"exactly 1MiB": clean + strings.Repeat("#", mib-len(clean)),
	} {
		t.Run(name, func(t *testing.T) {
			same(t, want, mustResolve(t, mustParse(t, text).Match("jobs.service", "sidekiq"), host))
		})
	}
}

func TestNamesInAnyScript(t *testing.T) {
	for _, name := range []string{"größe", "night jobs", "نامه\u200cها"} {
		same(t, name, mustParse(t, "rules:\n- name: "+name).Rules[0].Name)
	}
}

func TestMatch(t *testing.T) {
	p := mustParse(t, `rules:
  - {name: web, kind: puma}
  - {name: plain, units: [jobs, chatwoot-worker.1, 'app\x2dq']}
  - {name: digits, units: ["sidekiq@[1-3]", "q[!0-9].service"]}
  - {name: instances, units: ["sidekiq@*"]}
  - {name: endings, units: ["*-sidekiq", "docker-*.scope"]}
`)
	for unit, want := range map[string]string{
		"jobs.service": "plain", "chatwoot-worker.1.service": "plain", `app\x2dq.service`: "plain",
		"sidekiq@2.service": "digits", "qa.service": "digits", "sidekiq@4.service": "instances",
		"mastodon-sidekiq.service": "endings", "docker-1f.scope": "endings",
		"jobs.scope": "", "jobs2.service": "", "q1.service": "", "x-sidekiq.scope": "", "sidekiq.service": "",
	} {
		var got string
		if rule := p.Match(unit, "sidekiq"); rule != nil {
			got = rule.Name
		}
		if got != want {
			t.Errorf("%s matches %q, want %q", unit, got, want)
		}
	}
	same(t, "web", p.Match("jobs.service", "puma").Name)
}

func TestRulesOverDefaults(t *testing.T) {
	p := mustParse(t, `defaults:
  {lease: {}, standby: spare, protect: {classes: A}, max_age: 1d, kill_after: 1m, log_file: log/a, mode: legacy, restart: unit}
rules:
  - {name: inherits}
  - {name: undoes, lease: off, standby: off, protect: off, max_age: off, kill_after: auto, log_file: auto, mode: daemon, restart: auto}
  - {name: web, kind: puma, mode: daemon}
  - {name: dry, dry_run: true}
`)
	plain := mustResolve(t, mustParse(t, "rules: [{name: undoes}]").Rules[0], host)
	same(t, true, plain.Place)
	same(t, plain, mustResolve(t, p.Rules[1], host))

	inherits := mustResolve(t, p.Rules[0], host)
	same(t, &Lease{Name: "inherits", Slots: 1}, inherits.Lease)
	same(t, &Protect{Classes: []string{"A"}, MaxDelay: time.Hour}, inherits.Protect)

	web := plain
	web.Rule, web.Kind, web.Lease, web.MaxAge, web.KillAfter = "web", "puma", &Lease{Name: "web", Slots: 1}, day, time.Minute
	same(t, web, mustResolve(t, p.Rules[2], host))
	same(t, false, mustResolve(t, p.Rules[3], host).Place)
}

func TestCovers(t *testing.T) {
	protect := &Protect{Classes: []string{"BackupJob", "Export::*"}}
	for class, want := range map[string]bool{"BackupJob": true, "Export::Csv::Job": true, "BackupJobs": false, "Export": false, "": false} {
		if protect.Covers(class) != want {
			t.Errorf("Covers(%q) is not %v", class, want)
		}
	}
	same(t, false, (*Protect)(nil).Covers("BackupJob"))
}

func TestDescribe(t *testing.T) {
	const wait = ", or in time before it runs out of memory; wait up to 30s for jobs before TERM"
	const puma, disabled = "built-in: restart every Puma in time before it runs out of memory", "; dry run, since GITLAB_MEMORY_WATCHDOG_ENABLED is false"
	same(t, []string{"built-in: restart every Sidekiq when rss stays over 1.9 GiB for 15m" + wait, puma}, mustParse(t, "").Describe())
	same(t, []string{"built-in: restart every Sidekiq when rss stays over 1 GiB for 15m" + wait + disabled, puma + disabled},
		mustParse(t, "", "SIDEKIQ_MEMORY_KILLER_MAX_RSS=1048576", "GITLAB_MEMORY_WATCHDOG_ENABLED=no").Describe())
	same(t, []string{"mailers: restart Sidekiq in sidekiq@mailers*.service, jobs.service, container shop-* or pod shop/* labelled role=job 10m after a job leaves anon over 50%, " +
		"or at once when anon is over 1.5 GiB, or at once when it has used 85% of its ceiling, or at an age of about 2d; wait up to 1h30m for jobs before TERM; KILL 1m30s after TERM; " +
		"always by signal; 2 at a time; 3 at a time across hosts under lease fleet; sidekiq@spare.service stands by; " +
		"256 MiB of headroom for the drain; requeue every job of a worker that is killed; put off up to 2h for BackupJob or Export::*"}, mustParse(t, everyKey).Describe())
	same(t, []string{
		"a: watch Sidekiq in a.service and never restart it, since no limit is on",
		"b: restart Sidekiq in a.service at once when rss is over 1 GiB" + wait + "; it never applies, since rule a matches first",
		"c: restart every Puma when rss stays over 1.9 GiB for 15m, or in time before it runs out of memory; dry run",
		"d: restart Puma in a.service when rss stays over 1.9 GiB for 15m, or in time before it runs out of memory; it never applies, since rule c matches first",
	}, mustParse(t, `rules:
  - {name: a, units: a, soft_limit: 0, oom_guard: off}
  - {name: b, units: a, hard_limit: 1G}
  - {name: c, kind: puma, dry_run: true}
  - {name: d, kind: puma, units: a}
`).Describe())
}

func TestExplain(t *testing.T) {
	got := map[string]string{}
	explain := func(rule *Rule, unit Context) {
		var keys []string
		for _, s := range rule.Explain(unit) {
			keys = append(keys, s.Key)
			got[rule.Name+" "+s.Key] = s.Value + " <- " + s.Source
		}
		// A rule for all units shows that once.
		same(t, slices.DeleteFunc(ruleKeyNames(), func(key string) bool { return rule.SelectsAll() && slices.Contains(selectorKeys[1:], key) }), keys)
	}
	explain(mustParse(t, everyKey).Rules[0], Context{MemoryMax: 2 * gib, RAM: 8 * gib})
	explain(mustParse(t, "", "SIDEKIQ_MEMORY_KILLER_GRACE_TIME=60").Rules[0],
		Context{Variables: appenv.Environ([]string{"SIDEKIQ_MEMORY_KILLER_HARD_LIMIT_RSS=25%"}, "Environment="), RAM: 4 * gib})
	for key, want := range map[string]string{
		"mailers units":       "sidekiq@mailers*.service, jobs.service <- policy.yaml:8",
		"mailers grace_time":  "10m <- policy.yaml:5",
		"mailers soft_limit":  "1 GiB (50% of MemoryMax) <- policy.yaml:12",
		"mailers redis_url":   "redis://xxxxx@localhost:6379/1 <- policy.yaml:21",
		"mailers lease":       "{redis_url: redis+sentinel://a:1,b/lock?xxxxx, name: fleet, slots: 3} <- policy.yaml:24",
		"mailers protect":     "{classes: [BackupJob, Export::*], max_delay: 2h} <- policy.yaml:26",
		"built-in units":      "any <- built-in",
		"built-in soft_limit": "off <- built-in, but above hard_limit",
		"built-in hard_limit": "1 GiB (25% of RAM) <- SIDEKIQ_MEMORY_KILLER_HARD_LIMIT_RSS in Environment=",
		"built-in grace_time": "1m <- SIDEKIQ_MEMORY_KILLER_GRACE_TIME in /etc/default/memkiller",
		"built-in kill_after": "auto <- built-in",
		"built-in place":      "false <- the built-in rule moves nothing",
	} {
		same(t, want, got[key])
	}
}
