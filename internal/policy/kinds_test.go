package policy

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/workload"
)

func TestAKindOfADropInServesTheMainFileAndReplacesABuiltInOne(t *testing.T) {
	p, err := Source{
		Path: "policy.yaml", Text: []byte("rules: [{name: a, kind: Importer}, {name: b, kind: gunicorn}]"),
		DropIns: []Source{{Path: "d.yaml", Text: []byte(`kinds:
  - {name: importer, command: "importer  [a]?", stop: sigusr2, quiet: USR1, timeout: none}
  - {name: gunicorn, command: "gunicorn *", stop: TERM, timeout: 5m}`)}},
	}.Parse(nil, kinds)
	if err != nil {
		t.Fatal(err)
	}
	own, replaced := p.Rules[0].Kind, p.Rules[1].Kind
	if own.Stop != syscall.SIGUSR2 || own.Quiet != syscall.SIGUSR1 || own.Declared.Timeout.Value != workload.NoTimeout || replaced.Declared.Timeout.Value != 5*time.Minute {
		t.Errorf("got %+v and %+v", own, replaced)
	}
	if !own.MayBe([]string{"/usr/bin/ruby3.3", "-w", "/srv/importer", "[a]1"}) || own.MayBe([]string{"importer", "a1"}) {
		t.Error("brackets are not taken as they stand")
	}
}

func TestBuiltInKindsAreGuardedOnlyByARule(t *testing.T) {
	p, err := Parse("", nil, nil, kinds)
	if err != nil || len(p.Kinds.Declared()) != 8 || p.HasRuleForDeclaredKind() {
		t.Errorf("got %d kinds, %v", len(p.Kinds.Declared()), err)
	}
}

func TestABadKindIsRefusedWithItsCause(t *testing.T) {
	const rest = "stop: TERM, timeout: 1m"
	for text, want := range map[string]string{
		`kinds: [{name: a, command: "*", ` + rest + `}]`:            `kinds.command: "*" matches nearly every process`,
		`kinds: [{name: a, command: "* ?*", ` + rest + `}]`:         "matches nearly every process",
		`kinds: [{name: a, command: "*python*", ` + rest + `}]`:     "also matches \"/usr/bin/python3 /usr/bin/supervisord -n\", which is no worker",
		`kinds: [{name: a, command: a, stop: KILL, timeout: 1m}]`:   "is not a signal on which a worker can finish",
		`kinds: [{name: a, command: a, stop: TERM}]`:                "kinds.timeout: is missing",
		`kinds: [{name: a, command: a, stop: TERM, timeout: 0}]`:    "write none",
		`kinds: [{name: a, command: a, quiet: TERM, ` + rest + `}]`: "is the same signal as stop",
		`kinds: [{name: sidekiq, command: a, ` + rest + `}]`:        "is the name of another kind",
		`kinds: [{name: a, comand: a, ` + rest + `}]`:               "did you mean command?",
		`kinds: {name: a}`: "begin each kind with a dash",
		`rules: [{name: a, kind: celery, protect: {classes: [A]}}]`: "cannot see the tasks of Celery",
		`rules: [{name: a, kind: gunicorn, restart: unit}]`:         "replaced by its own master",
		`rules: [{name: a, kind: rq, shutdown_wait: 1m}]`:           "RQ has no quiet signal",
	} {
		if _, err := Parse("p.yaml", []byte(text), nil, kinds); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestALabelDeclaresNoKind(t *testing.T) {
	own := workload.OwnSettings{Prefix: "memkiller.", Noun: "label", Values: map[string]string{"kind": "celery", "kinds.command": "*"}}
	if values, problems := readLabels(own, kinds[0]); len(values) > 0 || strings.Count(problems.Error(), "may not choose that for itself") != 2 {
		t.Errorf("got %v, %v", values, problems)
	}
}
