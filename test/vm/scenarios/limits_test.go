//go:build guest

package scenarios

import (
	"fmt"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/test/vm/rig"
)

func TestCoreGraceIsServed(t *testing.T) {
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

func TestCoreDipCancelsGrace(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{})
	agent := s.StartAgent("soft_limit: 80MiB", "grace_time: 1h", "check_interval: 1h")
	pid := worker.WaitReady()
	worker.Enqueue("LeakJob", rig.Grow(64)).WaitDoneOnce()
	agent.Wait("grace_started")

	worker.Enqueue("TidyJob", rig.Free).WaitDoneOnce()
	agent.Wait("grace_cancelled")

	// Were the old grace still running, this would end it at once.
	agent.Reload(s.Policy("soft_limit: 80MiB", "grace_time: 1s", "check_interval: 1h"))
	if got := worker.Enqueue("LaterJob", rig.Sleep(3*time.Second)).WaitDoneOnce().PID; got != pid {
		t.Errorf("worker %d was replaced by %d", pid, got)
	}
	agent.Never(eventlog.LimitExceeded)
}

func TestReloadKeepsARunningGrace(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{})
	agent := s.StartAgent("soft_limit: 80MiB", "grace_time: 1h")
	worker.Enqueue("LeakJob", rig.Grow(64))
	grace := agent.Wait("grace_started")
	worker.Enqueue("LaterJob", rig.Sleep(6*time.Second)).WaitDoneOnce()

	agent.Reload(s.Policy("soft_limit: 75MiB", "grace_time: 5s", "check_interval: 1s"))

	event := agent.Wait("limit_exceeded", fmt.Sprint("memwd_max_rss_bytes=", 75*rig.MiB))
	if counted, passed := event.Int("memwd_cur_strikes"), int(event.Since(grace).Seconds()); counted < passed {
		t.Errorf("the agent counted %d s over the limit, of %d s", counted, passed)
	}
	if graces := len(agent.Events("grace_started")); graces != 1 {
		t.Errorf("grace began %d times", graces)
	}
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

func TestFirstMatchingRuleApplies(t *testing.T) {
	s := rig.New(t)
	workers := map[string]*rig.Worker{}
	pids := map[string]int{}
	for _, name := range []string{"mail-off", "mail-dry", "other", "mail-on"} {
		workers[name] = s.StartWorker(rig.Options{Name: name})
		pids[name] = workers[name].WaitReady()
	}
	agent := s.StartAgentWith(rig.AgentOptions{Policy: "defaults:\n  hard_limit: 70MiB\n  shutdown_wait: 10m\nrules:\n" +
		s.Rule("unlimited", "mail-off.service", "soft_limit: 0", "hard_limit: 0") +
		s.Rule("trial", "mail-d*", "dry_run: true") +
		s.Rule("mailers", "mail-*")})

	for _, name := range []string{"mail-off", "mail-dry", "other", "mail-on"} {
		workers[name].Enqueue("LeakJob", rig.Grow(48)).WaitDoneOnce()
	}

	agent.Wait("limit_exceeded", "unit="+workers["mail-dry"].Name, "rule=trial", "dry_run=true")
	agent.Wait("restarted", "unit="+workers["mail-on"].Name, "rule=mailers")
	for _, name := range []string{"mail-off", "mail-dry", "other"} {
		agent.Never(eventlog.Signal, "unit="+workers[name].Name)
		if pid := workers[name].Enqueue("LaterJob").WaitDoneOnce().PID; pid != pids[name] {
			t.Errorf("%s went from worker %d to %d", name, pids[name], pid)
		}
	}
	if events := agent.Events("limit_exceeded"); len(events) != 2 {
		t.Errorf("%d units were said to be over a limit, want 2", len(events))
	}
}

func TestLongBuiltInPolicyRestartsAfter15Minutes(t *testing.T) {
	s := rig.Exclusive(t)
	s.Deadline = 20 * time.Minute
	agent := s.InstallPackage()
	worker := s.StartWorker(rig.Options{})

	worker.Enqueue("LeakJob", rig.Grow(1960)).WaitDoneOnce()

	grace := agent.Wait("grace_started")
	expectApart(t, grace, agent.Wait("limit_exceeded", "rule=built-in", "memwd_max_rss_bytes=2048000000", "memwd_max_strikes=300", "memwd_cur_strikes=301"), 15*time.Minute)
	agent.Wait("restarted")
}
