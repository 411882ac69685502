//go:build guest

package scenarios

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/memkiller/memkiller/test/vm/rig"
)

func TestLongCoreJournalHasEachStepOfARestart(t *testing.T) {
	s := rig.New(t)
	agent, event := logOneRestart(t, s)

	if !regexp.MustCompile(`^rss memory limit exceeded.*-jobs\.service.* [\d.]+ MiB.* 80(\.0)? MiB`).MatchString(event.Message) {
		t.Errorf("the message does not name the unit and both sizes: %s", event.Message)
	}
	if !event.Has("priority=4", "syslog_identifier=memkiller") {
		t.Errorf("the event is no warning of memkiller's: %v", event.Fields)
	}
	waitForJournal(s, event.Message, "--unit", agent.Name, "REASON=rss_memory_hard_limit")
	waitForJournal(s, event.Message, "--unit", event.Fields["unit"])
}

// waitForJournal asks again, since journalctl passes over a file that journald is enlarging at that moment.
func waitForJournal(s *rig.Scenario, text string, filters ...string) {
	s.WaitFor("journalctl to show "+text, func() bool { return strings.Contains(s.Run(append([]string{"journalctl"}, filters...)...), text) })
}

// logOneRestart checks the fields of a restart's lines, and returns the restart's WARN.
func logOneRestart(t *testing.T, s *rig.Scenario) (*rig.Agent, rig.Line) {
	t.Helper()
	worker := s.StartWorker(rig.Options{})
	agent := s.StartAgent("hard_limit: 80MiB", "shutdown_wait: 10m")
	s.Contains(agent.Wait("policy").Message, "scenario", "80 MiB")
	pid := worker.WaitReady()
	job := worker.Enqueue("LeakJob", rig.Grow(64), rig.Block)
	event := agent.Wait("limit_exceeded")
	job.Release()
	agent.Wait("restarted")

	for _, want := range []string{
		"severity=WARN", fmt.Sprint("pid=", pid), "unit=" + worker.Name, "worker_id=" + worker.Name, "rule=scenario",
		"reason=rss_memory_hard_limit", "measure=rss", fmt.Sprint("memwd_max_rss_bytes=", 80*rig.MiB),
		"memwd_sleep_time_s=3", "memwd_max_strikes=0", "memwd_cur_strikes=1", "running_jobs~" + job.JID, "running_jobs_source~log",
	} {
		if !event.Has(want) {
			t.Errorf("the event lacks %s: %v", want, event.Fields)
		}
	}
	if event.Int("memwd_rss_bytes") <= 80*rig.MiB || event.Int("memory_current_bytes") <= 0 || event.Fields["memwd_handler_class"] == "" ||
		!regexp.MustCompile(`^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z$`).MatchString(event.Fields["time"]) {
		t.Errorf("a size, the handler or the time is wrong: %v", event.Fields)
	}

	var sequence []string
	for _, line := range agent.Lines("correlation_id=" + event.Fields["correlation_id"]) {
		// Whether the agent sees the unit down before systemd starts it depends on timing.
		if !line.Has("event=unit_start") {
			sequence = append(sequence, line.Fields["event"]+line.Fields["memwd_signal"])
		}
	}
	sequence = slices.DeleteFunc(sequence, func(event string) bool { return event == "discovered" })
	if want := []string{"limit_exceeded", "signalTSTP", "signalTERM", "drained", "restarted"}; !slices.Equal(slices.Compact(sequence), want) {
		t.Errorf("the restart's lines are %v, want %v", sequence, want)
	}
	return agent, event
}
