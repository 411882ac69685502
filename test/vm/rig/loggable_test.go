package rig

import (
	"testing"

	"github.com/memkiller/memkiller/internal/eventlog"
)

func TestNeverRefusesACheckThatCannotFail(t *testing.T) {
	program := []byte("message unit memwd_explanation its jobs are done")
	for name, test := range map[string]struct {
		event     eventlog.Event
		condition string
		canFail   bool
	}{
		"a sentence that it says": {eventlog.Signal, "memwd_explanation~jobs are done", true},
		"any unit":                {eventlog.Signal, "unit=jobs.service", true},
		"a renamed event":         {"signalled", "unit=jobs.service", false},
		"a renamed field":         {eventlog.Signal, "memwd_signal=KILL", false},
		"a reworded sentence":     {eventlog.Warning, "message~jobs have ended", false},
	} {
		if err := canBeLogged(program, test.event, []string{test.condition}); (err == nil) != test.canFail {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
