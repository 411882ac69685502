package discover

import (
	"slices"
	"strings"
	"testing"

	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/workload"
	"github.com/memkiller/memkiller/internal/workload/workloadtest"
)

func TestOnlyItsOwnBranchMakesACgroupExclusive(t *testing.T) {
	const service = "5 1 runsvdir; 6 5 runsv jobs; 7 6 svlogd; 10 6 leader; 20 10 worker"
	if !holdsOnlyItsBranch(workloadtest.Surroundings(service)) || holdsOnlyItsBranch(workloadtest.Surroundings(service+"; 8 5 runsv db; 9 8 postgres")) {
		t.Error("runit's memory counts as another program's, or a database's as the worker's")
	}
}

func pids(ids []process.ID) (all []int) {
	for _, id := range ids {
		all = append(all, id.PID)
	}
	return all
}

func TestSubprocesses(t *testing.T) {
	for name, test := range map[string]struct {
		tree   string
		strays bool
		want   []int
	}{
		"descendants":                     {"20 1 worker; 30 20 sh; 31 30 ffmpeg; 32 1 stray", false, []int{30, 31}},
		"strays too":                      {"20 1 worker; 32 1 stray; 33 32 child", true, []int{32, 33}},
		"not another worker's":            {"10 1 leader; 20 10 worker; 21 10 worker; 30 21 ffmpeg", true, nil},
		"not a replacement, or its own":   {"20 1 worker; 40 1 worker; 50 40 ffmpeg; 41 1 booting", true, nil},
		"not a neighbour's new child":     {"10 1 postgres; 20 1 worker; 30 10 postgres", true, nil},
		"not a server that it inherited":  {"20 1 worker; 21 20 postgres &; 30 21 postgres &", true, nil},
		"not what the worker cannot kill": {"20 1 worker; 30 20 backup root", true, nil},
	} {
		if got := pids(subprocesses(workloadtest.Surroundings(test.tree).Tree, []int{workloadtest.WorkerPID}, test.strays)); !slices.Equal(got, test.want) {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}

func TestCopies(t *testing.T) {
	tree := workloadtest.Surroundings("20 1 worker; 30 20 fork; 31 20 retitled forked; 32 20 chrome; 33 32 zygote forked; 34 1 fork").Tree
	for pid, want := range map[int]bool{20: false, 30: true, 31: true, 32: false, 33: false, 34: true} {
		if isCopy(tree, pid) != want {
			t.Errorf("process %d: want %t", pid, want)
		}
	}
	if got := pids(orphanedCopies(tree)); !slices.Equal(got, []int{34}) {
		t.Errorf("the orphans are %v", got)
	}
}

func TestLineageEndsInALoopOfReusedPIDs(t *testing.T) {
	if workloadtest.Surroundings("20 21 sh; 21 20 sh").Tree.Under(20, 1) {
		t.Error("found an ancestor that is not there")
	}
}

func TestCommands(t *testing.T) {
	for text, want := range map[string]string{
		"10 1 sh -c x; 20 10 worker":                             "start $UNREADABLE|sh -c x",
		"10 1 sh -c x; 11 10 cluster -t 60 leader; 20 11 worker": "cluster -t 60 leader",
	} {
		var got []string
		for _, command := range commandsOf(workloadtest.Surroundings(text), [][]string{{"start", "$UNREADABLE"}}) {
			got = append(got, strings.Join(command, " "))
		}
		if strings.Join(got, "|") != want {
			t.Errorf("%s: got %q", text, got)
		}
	}
}

func TestEachProgramKeepsItsOwnTarget(t *testing.T) {
	site := &Site{Target: &workload.Target{Key: "app"}, Program: "mail"}
	for name, test := range map[string]struct {
		held    map[string]Occupant
		handler restart.Handler
		want    string
	}{
		"the first":                   {nil, restart.BySignal, "app"},
		"beside another":              {map[string]Occupant{"app": {Program: "export"}}, restart.BySignal, "app/2"},
		"a sibling or a replacement":  {map[string]Occupant{"app": {Program: "export", Vacant: true}, "app/2": {Program: "mail"}}, restart.BySignal, "app/2"},
		"a replacement from a deploy": {map[string]Occupant{"app": {Program: "export"}, "app/2": {Program: "old mail", Vacant: true}}, restart.BySignal, "app/2"},
		"restarted together":          {map[string]Occupant{"app": {Program: "export"}}, restart.BySupervisor, "app"},
	} {
		got := site.TargetFor(&Plan{Limits: restart.Limits{Replacing: restart.Replacing{Handler: test.handler}}}, func(key string) (Occupant, bool) {
			occupant, exists := test.held[key]
			return occupant, exists
		})
		if got.Key != test.want {
			t.Errorf("%s: got %s", name, got.Key)
		}
	}
}
