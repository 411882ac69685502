package report

import (
	"io"
	"strings"
	"testing"

	"github.com/memkiller/memkiller/internal/eventlog"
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
		var got *eventlog.Entry
		reporter := Reporter{Log: eventlog.New(io.Discard), Announce: func(_ *workload.Target, e *eventlog.Entry) { got = e }}
		skipped := Action{Verb: restart.StandbySkipped, Why: restart.Why{Cause: restart.StandbyCrashed}, Standby: c.started}
		reporter.Report(Subject{Target: target, Kind: &workload.Kind{}, Standby: c.setting}, skipped)
		reporter.Log.Close()
		if !strings.HasSuffix(got.Message, "it failed to start; see journalctl -u "+c.want) || got.Field("standby") != c.want {
			t.Errorf("standby: %s gives %q and the field %q, want %s in both", c.setting, got.Message, got.Field("standby"), c.want)
		}
	}
}
