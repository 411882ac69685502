package discover

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/systemd"
)

// workerPID is the worker in every tree here. A process starts at the second of its pid, and a worker is up 5 s later.
const workerPID = 20

// parseTree reads entries of the form "PID PARENT ARGS", separated by semicolons. The word "worker" stands for
// a title, "fork" for a job's copy of it, a final "&" for a shell's background job, and a final "root" for that owner.
func parseTree(text string) tree {
	t := tree{}
	for entry := range strings.SplitSeq(text, ";") {
		fields := strings.Fields(entry)
		p := &proc{args: fields[2:], uid: 1000}
		p.PID, _ = strconv.Atoi(fields[0])
		p.Parent, _ = strconv.Atoi(fields[1])
		p.Name, p.Started = fields[2], time.Duration(p.PID)*time.Second
		switch fields[len(fields)-1] {
		case "worker":
			p.args, p.up = []string{"sidekiq 7.3.2 app [0 of 5 busy]"}, p.Started+5*time.Second
		case "fork":
			p.args, p.Forked, p.copyOfWorker = []string{"sidekiq 7.3.2 app [1 of 5 busy]"}, true, true
		case "forked":
			p.Forked = true
		case "&":
			p.backgrounded = true
		case "root":
			p.uid = 0
		}
		t[p.PID] = p
	}
	return t
}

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
		"a cluster":                    {"10 1 ruby bin/sidekiq-cluster; 20 10 worker; 21 10 ruby bin/sidekiq; 22 10 sidekiq_exporter", 10, ""},
		"during ExecStartPost":         {"20 1 worker; 22 1 curl; 23 22 resolver", 20, ""},
		"under runit":                  {"10 1 runsvdir; 11 10 runsv sidekiq; 20 11 worker", 10, `its main process is "runsvdir"`},
		"under an unknown program":     {"10 1 foreman start; 20 10 worker", 10, `its main process is "foreman"`},
		"beside its wrapper's server":  {"10 1 sh start; 11 10 postgres; 20 10 worker", 10, `it also holds "postgres"`},
		"above a server it inherited":  {"20 1 worker; 21 20 postgres &", 20, `it also holds "postgres"`},
		"beside a daemon of the start": {"10 1 sh start; 12 1 postgres; 20 10 worker", 10, `it also holds "postgres"`},
		"a swarm":                      {"10 1 sidekiqswarm, managing; 20 10 worker; 21 10 worker", 10, "sidekiqswarm"},
		"left behind":                  {"20 1 worker", 0, "it has no main process"},
	} {
		properties := systemd.Properties{MainPID: test.main}
		if name == "during ExecStartPost" {
			properties.ControlPID = 22
		}
		w := &Worker{Kind: policy.KindSidekiq, Unit: systemd.Unit{Name: "jobs.service"}}
		processes := parseTree(test.tree)
		got := whyShared(w, processes, processes.shapeOf(workerPID, false), properties)
		if !strings.HasPrefix(got, test.want) || (got == "") != (test.want == "") {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
	processes := parseTree("20 1 worker")
	scope := &Worker{Kind: policy.KindSidekiq, Unit: systemd.Unit{Name: "docker-1.scope"}}
	if whyShared(scope, processes, processes.shapeOf(workerPID, false), systemd.Properties{MainPID: workerPID}) == "" {
		t.Error("a scope is not shared")
	}
}

func TestShapeUnderRunit(t *testing.T) {
	const sidekiq = "5 1 runsvdir; 6 5 runsv sidekiq; 7 6 svlogd; 10 6 ruby bin/sidekiq-cluster; 20 10 worker"
	processes := parseTree(sidekiq)
	s := processes.shapeOf(workerPID, false)
	if s.top().PID != 10 || s.parent.PID != 10 || s.supervisor.PID != 6 || !processes.holdsOnly(s) {
		t.Errorf("got %+v", s)
	}
	if address := addressOf(&Worker{Unit: systemd.Unit{Name: "runit.service"}}, s); address.Key() != "runit.service/sidekiq" {
		t.Errorf("its key is %s", address.Key())
	}
	if processes = parseTree(sidekiq + "; 8 5 runsv db; 9 8 postgres"); processes.holdsOnly(processes.shapeOf(workerPID, false)) {
		t.Error("a database's memory counts as the worker's")
	}
}

func TestSubprocesses(t *testing.T) {
	for name, test := range map[string]struct {
		tree   string
		strays bool
		want   []int
	}{
		"descendants":                     {"20 1 worker; 30 20 sh; 31 30 ffmpeg; 32 1 stray", false, []int{30, 31}},
		"strays too":                      {"20 1 worker; 32 1 stray; 33 32 child", true, []int{32, 33}},
		"not another worker's":            {"10 1 ruby sidekiq-cluster; 20 10 worker; 21 10 worker; 30 21 ffmpeg", true, nil},
		"not a replacement, or its own":   {"20 1 worker; 40 1 worker; 50 40 ffmpeg", true, nil},
		"not a neighbour's new child":     {"10 1 postgres; 20 1 worker; 30 10 postgres", true, nil},
		"not a server that it inherited":  {"20 1 worker; 21 20 postgres &; 30 21 postgres &", true, nil},
		"not what the worker cannot kill": {"20 1 worker; 30 20 backup root", true, nil},
	} {
		var got []int
		for _, id := range parseTree(test.tree).subprocesses([]int{workerPID}, test.strays) {
			got = append(got, id.PID)
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}

func TestForks(t *testing.T) {
	processes := parseTree("20 1 worker; 30 20 fork; 31 20 retitled forked; 32 20 chrome; 33 32 zygote forked; 34 1 fork")
	for pid, want := range map[int]bool{20: false, 30: true, 31: true, 32: false, 33: false, 34: true} {
		if processes.isCopy(pid) != want {
			t.Errorf("process %d: want %t", pid, want)
		}
	}
	if got := processes.orphanedForks(); len(got) != 1 || got[0].PID != 34 {
		t.Errorf("the orphans are %v", got)
	}
}

func TestLineageEndsInALoopOfReusedPIDs(t *testing.T) {
	if parseTree("20 21 sh; 21 20 sh").under(20, 1) {
		t.Error("found an ancestor that is not there")
	}
}

func TestAUserUnitHoldsOnlyItsOwnersWorkers(t *testing.T) {
	manager := systemd.Manager{User: true, UID: 1000}
	for uid, want := range map[int]bool{1000: true, 0: false, 1001: false} {
		if got := (&Worker{Status: process.Status{UID: uid}}).ownedBy(manager); got != want {
			t.Errorf("uid %d: got %v", uid, got)
		}
	}
}

func TestCommands(t *testing.T) {
	properties := systemd.Properties{ExecStart: [][]string{{"start", "$UNREADABLE"}}}
	for text, want := range map[string]string{
		"10 1 sh -c x; 20 10 worker":                              "start $UNREADABLE|sh -c x",
		"10 1 sh -c x; 11 10 sidekiq-cluster -t 60; 20 11 worker": "sidekiq-cluster -t 60",
	} {
		var got []string
		for _, command := range commands(parseTree(text).shapeOf(workerPID, false), properties, true) {
			got = append(got, strings.Join(command, " "))
		}
		if strings.Join(got, "|") != want {
			t.Errorf("%s: got %q", text, got)
		}
	}
}
