package metrics

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/history"
	"github.com/memkiller/memkiller/internal/workload"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sampleStatus(context.Context) (control.Status, error) {
	later := time.Now().Add(time.Hour)
	gaps := []control.Gap{{Kind: control.GapLeftQuiet, Unit: "a\xff"}, {Kind: control.GapLeftQuiet, Unit: "a\xfe"}}
	return control.Status{Version: "1.2.3", Started: time.Unix(1000, 0), DroppedEvents: 7, ReloadError: "bad", Gaps: gaps, Units: []control.Unit{
		{
			Name: "jobs.service", Rule: "all", Kind: "sidekiq", Measure: "rss", Handler: "unit", State: "grace", Size: 900, SoftLimit: 800,
			HardLimit: 1000, MemoryCurrent: 950, Restarts: 2, PausedUntil: later, BackoffUntil: later, Workers: []control.Worker{{PID: 424242}},
		},
		{Name: "jobs.service", User: "al\xffice", Rule: "other", State: "watching", DryRun: true, PausedUntil: time.Unix(1, 0)},
		{Name: "jobs.service", User: "al\xfeice", Rule: "other", State: "watching"},
	}}, nil
}

func countRestart(m *Metrics) {
	m.Restarted(history.Record{
		Unit: "jobs.service", Rule: "all", Reason: "rss_memory_hard_limit", Outcome: "restarted", PID: 424242, Killed: true,
		DrainTime: 4 * time.Second, TotalTime: 11 * time.Second,
	})
	m.WorkerEnded("all", []workload.JobFate{{Fate: workload.Lost}}, true)
	m.Recorded(history.Record{Rule: "all", Culprit: &workload.Culprit{Class: "ExportJob"}})
	m.OOMKilled("all", "ruby")
	m.Reacted(500 * time.Microsecond)
}

// serve returns Metrics that listen on a free port of the loopback interface, and that address.
func serve(t *testing.T, status func(context.Context) (control.Status, error)) (*Metrics, string) {
	t.Helper()
	m := New(status)
	t.Cleanup(m.Close)
	must(t, m.Listen("127.0.0.1:0"))
	return m, m.listener.Addr().String()
}

func get(t *testing.T, url string) (int, string) {
	t.Helper()
	response, err := http.Get(url)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	return response.StatusCode, string(body)
}

func fullScrape(t *testing.T) string {
	t.Helper()
	m, addr := serve(t, sampleStatus)
	countRestart(m)
	code, body := get(t, "http://"+addr+"/metrics")
	if code != http.StatusOK {
		t.Fatalf("status %d: %s", code, body)
	}
	return body
}

func TestAScrapeShowsTheStatusAndTheCounts(t *testing.T) {
	body := fullScrape(t)
	const jobs = `{rule="all",service="",unit="jobs.service",user=""}`
	const other = `{rule="other",service="",unit="jobs.service",user="al�ice"}`
	for _, sample := range []string{
		`build_info{version="1.2.3"} 1`, "polling 1", "dropped_events_total 7", "units 3",
		"last_reload_successful 0", "last_reload_timestamp_seconds 1000",
		"unit_size_bytes" + jobs + " 900", "unit_soft_limit_bytes" + jobs + " 800", "unit_hard_limit_bytes" + jobs + " 1000",
		"unit_memory_current_bytes" + jobs + " 950", "unit_workers" + jobs + " 1", "unit_restarts_total" + jobs + " 2",
		"unit_paused" + jobs + " 1", "unit_backoff" + jobs + " 1", "unit_dry_run" + jobs + " 0",
		"unit_paused" + other + " 0", "unit_backoff" + other + " 0", "unit_dry_run" + other + " 1",
		`unit_state{rule="all",service="",state="grace",unit="jobs.service",user=""} 1`,
		`unit_state{rule="all",service="",state="watching",unit="jobs.service",user=""} 0`,
		`restarts_total{outcome="restarted",reason="rss_memory_hard_limit",rule="all"} 1`,
		`restarts_total{outcome="failed",reason="max_age",rule="other"} 0`,
		`jobs_total{fate="lost",rule="all"} 1`, `jobs_total{fate="lost",rule="other"} 0`, `oom_kills_total{rule="all"} 1`, `oom_kills_total{rule="other"} 0`,
		`gaps{gap="left_quiet"} 2`, `gaps{gap="unused_rule"} 0`, `gap_info{gap="left_quiet",rule="",service="",unit="a�",user=""} 1`,
		`culprits_total{rule="all",worker_class="ExportJob"} 1`, `kills_total{rule="all"} 1`, `kills_total{rule="other"} 0`,
		`drain_duration_seconds_sum{rule="all"} 4`, `restart_duration_seconds_sum{rule="all"} 11`, "reaction_duration_seconds_sum 0.0005",
	} {
		if !strings.Contains(body, "\nmemkiller_"+sample+"\n") {
			t.Errorf("no sample memkiller_%s", sample)
		}
	}
	for _, absent := range []string{`"424242"`, "limit_bytes" + other} {
		if strings.Contains(body, absent) {
			t.Errorf("the scrape holds %s", absent)
		}
	}
}

func TestPromlint(t *testing.T) {
	problems, err := promlint.New(strings.NewReader(fullScrape(t))).Lint()
	must(t, err)
	for _, problem := range problems {
		t.Errorf("%s: %s", problem.Metric, problem.Text)
	}
}

func TestEveryMetricAndAlertIsDocumented(t *testing.T) {
	manual, err := os.ReadFile("../../docs/monitoring.md")
	must(t, err)
	alerts, err := os.ReadFile("../../packaging/monitoring/alerts.yml")
	must(t, err)
	all := fullScrape(t) + string(alerts)
	names := regexp.MustCompile(`(?:# TYPE|alert:) (?i:(memkiller\w+))`).FindAllStringSubmatch(all, -1)
	for _, name := range names {
		if !strings.Contains(string(manual), "| `"+name[1]+"` |") {
			t.Errorf("docs/monitoring.md has no row for %s", name[1])
		}
	}
	if rows := regexp.MustCompile("(?m)^\\| `(?i:memkiller)\\w+`").FindAll(manual, -1); len(rows) != len(names) {
		t.Errorf("docs/monitoring.md has %d rows for %d metrics and alerts", len(rows), len(names))
	}
}

func TestAnAgentThatDoesNotAnswerFailsTheScrape(t *testing.T) {
	_, addr := serve(t, func(context.Context) (control.Status, error) { return control.Status{}, errors.New("loop is stuck") })
	if code, body := get(t, "http://"+addr+"/metrics"); code != http.StatusInternalServerError || !strings.Contains(body, "loop is stuck") {
		t.Errorf("status %d: %s", code, body)
	}
}

func TestListenMovesStopsAndSurvivesABadAddress(t *testing.T) {
	m, first := serve(t, sampleStatus)
	countRestart(m)
	serves := func(addr string) bool {
		_, body := get(t, "http://"+addr+"/metrics")
		return strings.Contains(body, `memkiller_kills_total{rule="all"} 1`)
	}
	must(t, m.Listen("127.0.0.1:0"))
	if !serves(first) {
		t.Error("an unchanged address was reopened")
	}
	must(t, m.Listen(first))
	if !serves(first) {
		t.Error("the counts did not survive a move to the same port")
	}

	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	if err := m.Listen(taken.Addr().String()); err == nil || !serves(first) {
		t.Errorf("a port in use gave %v, and the old one must go on", err)
	}
	must(t, m.Listen(""))
	if serves(first) {
		t.Error("still serving")
	}
}

func TestVictimsAreCountedByABoundedNumberOfNames(t *testing.T) {
	m, address := serve(t, sampleStatus)
	for i := range maxChosenNames + 2 {
		m.OOMKilled("all", fmt.Sprint("tool", i))
	}
	m.OOMKilled("all", "tool0")
	_, body := get(t, "http://"+address+"/metrics")
	counted := func(name string) bool {
		return strings.Contains(body, `oom_victims_total{process="`+name+`",rule="all"} 2`)
	}
	if series := strings.Count(body, "oom_victims_total{"); !counted("tool0") || !counted(otherNames) || series != maxChosenNames+1 {
		t.Errorf("%d series in:\n%s", series, body)
	}
}
