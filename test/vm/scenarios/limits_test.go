//go:build guest

package scenarios

import (
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/test/vm/rig"
)

func TestLongCoreGraceIsServed(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{})
	agent := s.StartAgent("soft_limit: 80MiB", "grace_time: 9s")
	old := worker.WaitReady()

	worker.Enqueue("LeakJob", rig.Grow(64)).WaitDoneOnce()

	grace := agent.Wait("grace_started")
	event := agent.Wait("limit_exceeded", "reason=rss_memory_soft_limit", "memwd_max_strikes=3")
	expectApart(t, grace, event, 9*time.Second)
	if quiet := worker.WaitQuiet(old).Time(); quiet.Before(event.Time) {
		t.Errorf("the worker was quiet at %v, before its grace ended at %v", quiet, event.Time)
	}
	if strikes := event.Int("memwd_cur_strikes"); strikes <= 3 {
		t.Errorf("memwd_cur_strikes is %d, want more than memwd_max_strikes", strikes)
	}
	agent.Wait("restarted", "correlation_id="+grace.Fields["correlation_id"])
}

// Page cache counts only under "current", and a subprocess's memory under all but "rss".
func TestCoreEachMeasureCountsItsOwnMemory(t *testing.T) {
	s := rig.New(t)
	policy := "defaults: {hard_limit: 128MiB, check_interval: 1s, shutdown_wait: 10m}\nrules:\n"
	workers := map[string]*rig.Worker{}
	for _, measure := range []string{"rss", "anon", "current"} {
		workers[measure] = s.StartWorker(rig.Options{Name: measure})
		policy += s.Rule(measure, measure+".service", "measure: "+measure)
	}
	agent := s.StartAgentWith(rig.AgentOptions{Policy: policy})
	rss, anon, current := workers["rss"], workers["anon"], workers["current"]
	untouched := rss.WaitReady()

	for _, worker := range []*rig.Worker{rss, anon, current} {
		worker.Enqueue("ExportJob", rig.WriteFile(130)).WaitDoneOnce()
	}
	agent.Wait("limit_exceeded", "unit="+current.Name, "measure=current")
	agent.Wait("restarted", "unit="+current.Name)
	for _, worker := range []*rig.Worker{rss, anon} {
		if size := worker.CgroupValue("memory.current"); size <= 128*rig.MiB {
			t.Fatalf("%s holds only %d bytes with its page cache", worker.Name, size)
		}
		agent.Never(eventlog.LimitExceeded, "unit="+worker.Name)
	}

	for _, worker := range []*rig.Worker{rss, anon} {
		worker.Enqueue("ConvertJob", rig.Spawn("ruby", "--disable-gems", "-e", `held = "x" * (130 << 20); sleep`)).WaitDoneOnce()
	}
	agent.Wait("limit_exceeded", "unit="+anon.Name, "measure=anon")
	agent.Wait("restarted", "unit="+anon.Name)
	agent.Never(eventlog.LimitExceeded, "unit="+rss.Name)
	if pid := rss.WaitReady(); pid != untouched {
		t.Errorf("the worker measured by rss went from %d to %d", untouched, pid)
	}
}
