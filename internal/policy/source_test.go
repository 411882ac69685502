package policy

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// loadFiles takes names and texts in turn. The main file is policy.yaml.
func loadFiles(t *testing.T, files ...string) (*Policy, error) {
	t.Helper()
	dir := t.TempDir()
	if err := os.Mkdir(filepath.Join(dir, "policy.d"), 0o700); err != nil {
		t.Fatal(err)
	}
	for i := 0; i < len(files); i += 2 {
		if err := os.WriteFile(filepath.Join(dir, files[i]), []byte(files[i+1]), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return Load(filepath.Join(dir, "policy.yaml"), nil, kinds)
}

func TestDropInsComeFirstAndKeepTheirDefaultsToThemselves(t *testing.T) {
	p, err := loadFiles(t, "policy.yaml", "defaults: {grace_time: 1m}",
		"policy.d/20-shop.yml", "rules: [{name: shop, units: [shop]}]",
		"policy.d/10-mail.yaml", "\ufeffdefaults: {grace_time: 2m}\r\nrules: [{name: mail, units: [mail]}]\r\n",
		"policy.d/empty.yaml", "# nothing yet\n", "policy.d/.10-mail.yaml", "[", "policy.d/10-mail.yaml~", "[", "policy.d/shop.yaml.dpkg-old", "[")
	if err != nil {
		t.Fatal(err)
	}
	graces := map[string]time.Duration{}
	var names []string
	for _, rule := range p.Rules[:3] {
		settings, _ := rule.Resolve(Context{})
		names, graces[rule.Name] = append(names, rule.Name), settings.GraceTime
	}
	same(t, []string{"mail", "shop", BuiltInRule}, names)
	same(t, map[string]time.Duration{"mail": 2 * time.Minute, "shop": 15 * time.Minute, BuiltInRule: time.Minute}, graces)
}

func TestAProblemInADropInNamesItsFile(t *testing.T) {
	for text, want := range map[string]string{
		"rules: [{name: b, soft_limit: 7}]":        "b.yaml:1: soft_limit: ",
		"rules: [{name: a}]":                       "a.yaml:1; give each rule its own name",
		"rules: [{name: built-in}]":                "b.yaml:1: name: \"built-in\" is the name of the built-in rule",
		"\non_event: [/bin/true]":                  "b.yaml:2: on_event: is for the whole host",
		"defaults: {soft_limit: 1G}":               "b.yaml:1: defaults: apply only to the rules of their own file",
		"# " + strings.Repeat("x", largestFile-10): "b.yaml: takes the policy's files past 1 MiB",
	} {
		_, err := loadFiles(t, "policy.yaml", "", "policy.d/a.yaml", "rules: [{name: a, units: [a]}]", "policy.d/b.yaml", text)
		if problems := problemsOf(t, err); len(problems) != 1 || !strings.Contains(problems[0].Error(), want) {
			t.Errorf("want %q, got %v", want, problems)
		}
	}
}

func TestADropInChangesTheDigest(t *testing.T) {
	with := Source{DropIns: []Source{{Path: "a.yaml"}}}
	if with.Digest() == (Source{}).Digest() {
		t.Error("it does not")
	}
}

func TestTheKeysThatSpareJobs(t *testing.T) {
	resolve := func(keys string) Settings {
		settings, _ := mustParse(t, "defaults: {"+keys+"}").Rules[0].Resolve(Context{})
		return settings
	}
	for keys, want := range map[string]OOMGuard{"": {On: true}, "oom_guard: Auto": {On: true}, "oom_guard: off": {}, "oom_guard: 85 %": {On: true, Share: 850_000}} {
		same(t, want, resolve(keys).OOMGuard)
	}
	copied, named, told := resolve("standby: auto"), resolve("standby: auto.service"), resolve("standby: auto, shutdown_wait: 5m")
	same(t, []any{StandbyAuto, time.Hour, 30 * time.Second}, []any{copied.Standby, copied.ShutdownWait, copied.WaitWithoutStandby})
	same(t, []any{"auto.service", 30 * time.Second}, []any{named.Standby, named.ShutdownWait})
	same(t, []any{5 * time.Minute, 5 * time.Minute}, []any{told.ShutdownWait, told.WaitWithoutStandby})
	for _, keys := range []string{"oom_guard: 85", "oom_guard: 100%", "oom_guard: 1G", "headroom: 10%", "headroom: 100"} {
		if _, err := Parse("", []byte("defaults: {"+keys+"}"), nil, kinds); err == nil {
			t.Errorf("%s is accepted", keys)
		}
	}
}
