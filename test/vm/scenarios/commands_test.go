//go:build guest

package scenarios

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/doctor"
	"github.com/memkiller/memkiller/test/vm/rig"
)

// onlyUnit returns the only unit in `memkiller status --json`.
func onlyUnit(t *testing.T, agent *rig.Agent) control.Unit {
	t.Helper()
	var status control.Status
	if out := agent.Run("status", "--json"); json.Unmarshal([]byte(out), &status) != nil || len(status.Units) != 1 {
		t.Fatalf("want one unit in: %s", out)
	}
	return status.Units[0]
}

// withoutRoot returns a command line that runs argv as the app's user.
func withoutRoot(argv []string) []string {
	return slices.Concat([]string{"setpriv", "--reuid=app", "--regid=app", "--clear-groups"}, argv)
}

// keepStuck opens a connection every second, sends it half a request, and never reads.
func keepStuck(t *testing.T, network, address, half string) {
	go func() {
		for t.Context().Err() == nil {
			if conn, err := net.Dial(network, address); err == nil {
				defer conn.Close()
				_, _ = io.WriteString(conn, half)
			}
			time.Sleep(time.Second)
		}
	}()
}

// waitRecorded waits for a record of the history, which the agent writes in the background.
func waitRecorded(s *rig.Scenario, agent *rig.Agent, text string) {
	s.WaitFor("the history to hold "+text, func() bool {
		records, _ := os.ReadFile(filepath.Join(agent.StateDir, "history", "000001.jsonl"))
		return strings.Contains(string(records), text)
	})
}

func TestCoreARestartShowsInStatusHistoryMetricsAndHook(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{})
	old := worker.WaitReady()
	metricsAddr := fmt.Sprint("127.0.0.1:", rig.FreePort())
	hook := s.WriteFile("hook", "#!/bin/sh\ncat >>\"$STATE_DIRECTORY/events\"\nexec sleep 3600\n")
	redisURL := strings.Replace(s.Redis().URL, "//", "//default:hunter2@", 1)
	agent := s.StartAgentWith(rig.AgentOptions{
		Policy: s.Policy("soft_limit: 80MiB", "hard_limit: 160MiB", "shutdown_wait: 10m", "redis_url: "+redisURL) +
			fmt.Sprintf("metrics_listen: %s\non_event: [%s]\n", metricsAddr, hook),
		Environment: []string{"SIDEKIQ_MEMORY_KILLER_GRACE_TIME=3600"},
	})
	agent.Wait("discovered")

	worker.Enqueue("LeakJob", rig.Grow(64)).Wait("done")
	agent.Wait("grace_started")
	unit := onlyUnit(t, agent)
	if unit.State != "grace" || unit.Size <= 80*rig.MiB || unit.MemoryCurrent < 64*rig.MiB || unit.Workers[0].PID != old || time.Until(unit.Deadline) < 50*time.Minute {
		t.Errorf("in grace: %+v", unit)
	}
	s.Contains(agent.Run("status"), "Events: eBPF", worker.Name, "█│█", "grace, ", " left", strconv.Itoa(old), "busy]")
	detail := s.Run(withoutRoot(agent.Command("status", strings.TrimSuffix(worker.Name, ".service")))...)
	if !regexp.MustCompile(`(?m)^grace_time +1h +.*/etc/default/memkiller`).MatchString(detail) || strings.Contains(detail, "hunter2") {
		t.Errorf("want each setting's source, and no password:\n%s", detail)
	}
	for _, args := range [][]string{{"restart", worker.Name}, {"pause"}, {"resume"}, {"blame", worker.Name}} {
		if out, status := s.Try(withoutRoot(agent.Command(args...))...); status != 1 || !strings.Contains(out, "needs root") {
			t.Errorf("%s without root: exit status %d: %s", args[0], status, out)
		}
	}

	// An agent that waited for any of these clients, or for its hook, would never get to the signals.
	keepStuck(t, "unix", agent.RuntimeDir+"/control.sock", "POST /v1/rest")
	keepStuck(t, "tcp", metricsAddr, "GET /metr")
	job := worker.Enqueue("ExportJob", rig.Grow(80), rig.Block)
	exceeded := agent.Wait("limit_exceeded", "reason=rss_memory_hard_limit")
	job.Release()
	drained := agent.Wait("drained")
	for _, line := range agent.Events("warning", "message~on_event") {
		if line.Monotonic < drained.Monotonic {
			t.Errorf("the drain outlasted a hook: %s", line.Message)
		}
	}
	agent.Wait("restarted")
	job.WaitDoneOnce()

	id := exceeded.Fields["correlation_id"]
	s.WaitFor("both events to reach the hook", func() bool {
		events, _ := os.ReadFile(agent.StateDir + "/events")
		return strings.Count(string(events), id) == 2
	})
	s.Contains(s.ReadFile(agent.StateDir+"/events"), `"event":"limit_exceeded"`, `"event":"restarted"`, job.JID, `"unit":"`+worker.Name)
	expectScrape(t, s, metricsAddr, worker.Name)

	waitRecorded(s, agent, id)
	agent.Systemctl("stop")
	if out, status := s.Try(agent.Command("status")...); status != 1 || strings.Count(out, "\n") != 1 || !strings.Contains(out, "not running") {
		t.Errorf("with the agent down: exit status %d: %s", status, out)
	}
	s.Contains(agent.Run("history", "--since", "1h"), worker.Name, "hard limit", "160 MiB", "restarted", "ExportJob")
	var record map[string]any
	s.Must(json.Unmarshal([]byte(agent.Run("history", worker.Name, "--json")), &record))
	for _, field := range []string{"size_bytes", "size_after_bytes", "worker_age_s", "drain_time_s", "total_time_s"} {
		if value, _ := record[field].(float64); value <= 0 {
			t.Errorf("no %s in %v", field, record)
		}
	}
	if out, status := s.Try(withoutRoot(agent.Command("history"))...); status != 1 || !strings.Contains(out, "sudo") {
		t.Errorf("history without root: exit status %d: %s", status, out)
	}
}

func scrape(s *rig.Scenario, addr string) string {
	response, err := http.Get("http://" + addr + "/metrics")
	s.Must(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	s.Must(err)
	return string(body)
}

func expectScrape(t *testing.T, s *rig.Scenario, addr, unit string) {
	t.Helper()
	var body string
	s.WaitFor("a scrape to count the restart", func() bool {
		body = scrape(s, addr)
		return strings.Contains(body, `memkiller_restarts_total{outcome="restarted",reason="rss_memory_hard_limit",rule="scenario"} 1`)
	})
	labels := `{rule="scenario",service="",unit="` + unit + `",user=""} `
	s.Contains(body, "memkiller_polling 0", "memkiller_unit_soft_limit_bytes"+labels+"8.388608e+07", "memkiller_unit_restarts_total"+labels+"1",
		`memkiller_drain_duration_seconds_count{rule="scenario"} 1`, "memkiller_reaction_duration_seconds_count 1", "process_resident_memory_bytes")
	if problems, err := promlint.New(strings.NewReader(body)).Lint(); err != nil || len(problems) > 0 {
		t.Errorf("promlint: %v %v", problems, err)
	}
}

func TestCoreDoctorFindsUnsafeSettingsBeforeTheAgentRuns(t *testing.T) {
	s := rig.New(t)
	healthy := s.NewWorker(rig.Options{Name: "healthy"})
	risky := s.NewWorker(rig.Options{Name: "risky", Unit: []string{"TimeoutStopSec=15", "MemoryMax=300M", "MemoryHigh=250M", "StandardOutput=null"}})
	s.WriteFile(risky.Dir+"/Gemfile.lock", "GEM\n  specs:\n    sidekiq-worker-killer (1.1.0)\n")
	for _, worker := range []*rig.Worker{healthy, risky} {
		worker.Systemctl("start")
	}
	healthy.WaitReady()
	risky.WaitReady()
	deadRedis := fmt.Sprintf("redis://:hunter2@127.0.0.1:%d", rig.FreePort())
	agent := s.NewAgent(rig.AgentOptions{Policy: "rules:\n" + s.Rule("healthy", "healthy*", "soft_limit: 200MiB", "lease: {slots: 1}") +
		s.Rule("risky", "risky*", "soft_limit: 10MiB", "hard_limit: 1000GiB", "redis_url: "+deadRedis, "lease: {slots: 1}") + s.Rule("typo", "helthy*")})

	out, status := s.Try(agent.Command("doctor", "--json")...)
	var report doctor.Report
	if err := json.Unmarshal([]byte(out), &report); err != nil || status != 1 || strings.Contains(out, "hunter2") {
		t.Fatalf("exit status %d: %s", status, out)
	}
	found := map[string][]string{}
	for _, f := range report.Findings {
		// Other scenarios' workers come and go while they are inspected.
		if f.Level != doctor.LevelOK && f.Check != "inspect" && f.Check != "standby" {
			found[f.Unit] = append(found[f.Unit], f.Check)
			if f.Fix == "" && f.Level != doctor.LevelNote {
				t.Errorf("no fix for %+v", f)
			}
		}
	}
	for unit, want := range map[string]string{
		"":           "secret agent unused_rule",
		healthy.Name: "",
		risky.Name:   "stop_timeout memory_high boot_size rival log redis lease",
	} {
		if got := strings.Join(found[unit], " "); got != want {
			t.Errorf("%q has the findings %q, want %q", unit, got, want)
		}
	}
	text, _ := s.Try(agent.Command("doctor")...)
	s.Contains(text, "loads the probe", `set "standby: auto"`, "its Redis answers", "the lease's Redis answers", "fix: set TimeoutStopSec=30 in "+risky.Name)
	text, _ = s.Try(withoutRoot(agent.Command("doctor"))...)
	s.Contains(text, "fix: sudo memkiller doctor")
}
