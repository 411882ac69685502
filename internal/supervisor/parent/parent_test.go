package parent

import (
	"testing"

	"github.com/memkiller/memkiller/internal/proctree"
	"github.com/memkiller/memkiller/internal/workload"
	"github.com/memkiller/memkiller/internal/workload/workloadtest"
)

func TestClaim(t *testing.T) {
	unit := &workload.Target{Supervisor: "systemd", Key: "app.service", Name: "app.service"}
	for name, test := range map[string]struct {
		tree        string
		namesMaster bool
		want        string
	}{
		"no parent":                  {"10 1 foreman; 20 10 worker", false, ""},
		"a leader":                   {"10 1 leader; 20 10 worker", false, ""},
		"runit":                      {"5 1 runsvdir; 6 5 runsv mail; 10 6 leader; 20 10 worker", false, "app.service/mail"},
		"a respawner":                {"10 1 respawner; 20 10 worker", false, "app.service"},
		"a master":                   {"10 1 web; 20 10 worker", true, "app.service/jobs"},
		"a master under runit":       {"6 1 runsv web; 10 6 web; 20 10 worker", true, "app.service/web/jobs"},
		"in a service of its kind's": {"6 1 runsv jobs; 10 6 web; 20 10 worker", true, "app.service/jobs"},
	} {
		around := workloadtest.Surroundings(test.tree)
		if test.namesMaster {
			around.Worker.Respawner, around.Tree[workloadtest.WorkerPID].Respawner = 10, 10
		}
		got := Supervisor{}.claim(around.Worker, proctree.BranchOf(around.Tree.Lineage(workloadtest.WorkerPID)), unit)
		if (got == nil) != (test.want == "") || got != nil && (got.Key != test.want || got.Outermost() != unit) {
			t.Errorf("%s: got %+v, want %q", name, got, test.want)
		}
	}
}
