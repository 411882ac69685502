//go:build guest

package scenarios

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"testing"

	"github.com/memkiller/memkiller/test/vm/rig"
)

func TestCoreJournalTellsTheStory(t *testing.T) {
	s := rig.New(t)
	agent, event := logOneRestart(t, s, "journal")

	if !regexp.MustCompile(`^rss memory limit exceeded.*-jobs\.service.* [\d.]+ MiB.* 80(\.0)? MiB`).MatchString(event.Message) {
		t.Errorf("the message does not name the unit and both sizes: %s", event.Message)
	}
	if !event.Has("priority=4", "syslog_identifier=memkiller") {
		t.Errorf("the event is no warning of memkiller's: %v", event.Fields)
	}
	s.Contains(s.Run("journalctl", "--unit", agent.Name, "REASON=rss_memory_hard_limit"), event.Message)
	s.Contains(s.Run("journalctl", "--unit", event.Fields["unit"]), event.Message)
}

func TestJSONLogHasGitLabsShape(t *testing.T) {
	s := rig.New(t)
	agent, event := logOneRestart(t, s, "json")

	var typed struct {
		Message string
		PID     int
		Size    int        `json:"memwd_rss_bytes"`
		Jobs    []struct{} `json:"running_jobs"`
	}
	if err := json.Unmarshal([]byte(event.Message), &typed); err != nil || typed.Message != "rss memory limit exceeded" {
		t.Errorf("the event is %s (%v)", event.Message, err)
	}
	agent.Wait("signal", "message=Sending signal and waiting", "memwd_signal=TSTP", "memwd_wait_time=600")
	for _, line := range agent.Lines("_systemd_unit=" + agent.Name) {
		if !json.Valid([]byte(line.Message)) {
			t.Errorf("a line is not JSON: %s", line.Message)
		}
	}
}

// logOneRestart checks what both formats have in common, and returns the restart's WARN.
func logOneRestart(t *testing.T, s *rig.Scenario, format string) (*rig.Agent, rig.Line) {
	t.Helper()
	worker := s.StartWorker(rig.Options{})
	agent := s.StartAgentWith(rig.AgentOptions{Policy: s.Policy("hard_limit: 80MiB", "shutdown_wait: 10m") + "log_format: " + format})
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

	var story []string
	for _, line := range agent.Lines("correlation_id=" + event.Fields["correlation_id"]) {
		// Whether the agent sees the unit down before systemd starts it depends on timing.
		if !line.Has("event=unit_start") {
			story = append(story, line.Fields["event"]+line.Fields["memwd_signal"])
		}
	}
	story = slices.DeleteFunc(story, func(event string) bool { return event == "discovered" })
	if want := []string{"limit_exceeded", "signalTSTP", "signalTERM", "drained", "restarted"}; !slices.Equal(slices.Compact(story), want) {
		t.Errorf("the restart's lines are %v, want %v", story, want)
	}
	return agent, event
}
