package systemd

import (
	"strings"
	"syscall"
	"testing"

	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/workload"
	"github.com/memkiller/memkiller/internal/workload/workloadtest"
)

func TestWhyShared(t *testing.T) {
	for name, test := range map[string]struct {
		tree string
		main int
		want string
	}{
		"alone":                        {"20 1 worker", 20, ""},
		"behind wrappers":              {"10 1 /bin/bash -lc x; 11 10 ruby /usr/bin/bundle exec; 20 11 worker; 21 10 tee log", 10, ""},
		"with a job's subprocess":      {"20 1 worker; 30 20 ffmpeg; 31 30 helper", 20, ""},
		"with a job's stray":           {"20 1 worker; 30 1 chromedriver", 20, ""},
		"a cluster":                    {"10 1 leader; 20 10 worker; 21 10 booting; 22 10 sidekiq_exporter", 10, ""},
		"during ExecStartPost":         {"20 1 worker; 22 1 curl; 23 22 resolver", 20, ""},
		"under runit":                  {"10 1 runsvdir; 11 10 runsv sidekiq; 20 11 worker", 10, `its main process is "runsvdir"`},
		"under an unknown program":     {"10 1 foreman start; 20 10 worker", 10, `its main process is "foreman"`},
		"beside its wrapper's server":  {"10 1 sh start; 11 10 postgres; 20 10 worker", 10, `it also holds "postgres"`},
		"above a server it inherited":  {"20 1 worker; 21 20 postgres &", 20, `it also holds "postgres"`},
		"beside a daemon of the start": {"10 1 sh start; 12 1 postgres; 20 10 worker", 10, `it also holds "postgres"`},
		"left behind":                  {"20 1 worker", 0, "it has no main process"},
	} {
		properties := &Properties{MainPID: test.main}
		if name == "during ExecStartPost" {
			properties.ControlPID = 22
		}
		got := whyShared(&workload.Target{Name: "jobs.service"}, workloadtest.Surroundings(test.tree), properties)
		if !strings.HasPrefix(got, test.want) || (got == "") != (test.want == "") {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
	if whyShared(&workload.Target{Name: "docker-1.scope"}, workloadtest.Surroundings("20 1 worker"), &Properties{MainPID: 20}) == "" {
		t.Error("a scope is not shared")
	}
}

func TestSupervision(t *testing.T) {
	const term, kill = int(syscall.SIGTERM), int(syscall.SIGKILL)
	for name, test := range map[string]struct {
		tree                            string
		properties                      Properties
		user                            bool
		safeStop, timesAnyStop, movable bool
	}{
		"the defaults":              {"20 1 worker", Properties{MainPID: 20, KillMode: "control-group", RestartKillSignal: term}, false, true, false, true},
		"TERM only to a wrapper":    {"10 1 sh; 20 10 worker", Properties{MainPID: 10, KillMode: "mixed", RestartKillSignal: term}, false, false, false, true},
		"TERM only to a leader":     {"10 1 leader; 20 10 worker", Properties{MainPID: 10, KillMode: "mixed", RestartKillSignal: term}, false, true, true, true},
		"another RestartKillSignal": {"20 1 worker", Properties{MainPID: 20, KillMode: "control-group", RestartKillSignal: kill}, false, false, false, true},
		"notify, with a limit":      {"20 1 worker", Properties{Type: "notify", HasExecStop: true, Limited: true}, false, true, true, false},
		"a user's":                  {"20 1 worker", Properties{}, true, false, false, false},
	} {
		got := supervisionOf(&workload.Target{Name: "jobs.service", User: test.user}, workloadtest.Surroundings(test.tree), &test.properties)
		if got.Stop.Safe != test.safeStop || got.Stop.TimesAny != test.timesAnyStop || got.Movable != test.movable {
			t.Errorf("%s: got %+v", name, got)
		}
	}
	contained := workloadtest.Surroundings("10 1 runsv; 20 10 worker")
	contained.Worker.Status.PIDs = []int{20, 2}
	if got := supervisionOf(&workload.Target{Name: "box.service"}, contained, &Properties{Environment: []string{"A=1"}}); got.Movable || got.Start.Environment != nil {
		t.Errorf("in a container: got %+v", got)
	}
}

func TestAUserUnitHoldsOnlyItsOwnersWorkers(t *testing.T) {
	for uid, want := range map[int]bool{1000: true, 0: false, 1001: false} {
		if got := (Manager{User: true, UID: 1000}).mayHold(&workload.Worker{Status: process.Status{UID: uid}}); got != want {
			t.Errorf("uid %d: got %v", uid, got)
		}
	}
}

func TestRunOf(t *testing.T) {
	for active, want := range map[string]workload.RunState{
		"active": workload.RunUp, "inactive": workload.RunDown, "failed": workload.RunDown, "activating": workload.RunChanging, "deactivating": workload.RunStopping,
	} {
		if run := (Unit{Name: "jobs.service"}).runOf(State{Active: active, StopRequested: true}); run.State != want || !run.StopRequested {
			t.Errorf("%s: got %+v, want %s and the operator's stop", active, run, want)
		}
	}
	if (Unit{Name: "docker-1.scope"}).runOf(State{StopRequested: true}).StopRequested {
		t.Error("the stop of a scope is taken for an operator's")
	}
}
