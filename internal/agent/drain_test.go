package agent

import (
	"testing"

	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/systemd"
)

// Otherwise each slow answer would count as a start that failed.
func TestAUnitIsNeitherUpNorDownUntilSystemdHasAnswered(t *testing.T) {
	for active, want := range map[string][2]restart.RunState{
		"active":       {restart.RunUp, restart.RunChanging},
		"inactive":     {restart.RunDown, restart.RunChanging},
		"failed":       {restart.RunDown, restart.RunChanging},
		"activating":   {restart.RunChanging, restart.RunChanging},
		"deactivating": {restart.RunStopping, restart.RunStopping},
	} {
		for i, unanswered := range []bool{false, true} {
			run := runOf(systemd.Unit{Name: "jobs.service"}, systemd.State{Active: active, StopRequested: true}, unanswered)
			if run.State != want[i] || !run.StopRequested {
				t.Errorf("%s, unanswered %t: got %+v, want %s and the operator's stop", active, unanswered, run, want[i])
			}
		}
	}
}
