package report

import (
	"testing"

	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/workload"
)

func TestAStandbyThatFailsIsNamedByItsUnit(t *testing.T) {
	target := &workload.Target{Key: "jobs.service", Name: "jobs.service", Journal: true}
	for _, c := range []struct{ setting, started, want string }{
		{"spare.service", "", "spare.service"},
		{policy.StandbyAuto, target.Copy(1).Key, "memkiller-standby2-jobs.service"},
	} {
		got := Subject{Target: target, Standby: c.setting}.whyWords(restart.Action{Why: restart.Why{Cause: restart.StandbyCrashed}, Standby: c.started})
		if want := "it failed to start; see journalctl -u " + c.want; got != want {
			t.Errorf("standby: %s gives %q, want %q", c.setting, got, want)
		}
	}
}
