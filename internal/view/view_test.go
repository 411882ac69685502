package view

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/display"
	"github.com/memkiller/memkiller/internal/doctor"
	"github.com/memkiller/memkiller/internal/history"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/workload"
)

var (
	update = flag.Bool("update", false, "rewrite the golden files")
	noon   = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
)

func asText(lines ...display.Line) string {
	var out strings.Builder
	_ = display.NewScreen(&out).Print(lines...)
	return out.String()
}

func matchGolden(t *testing.T, name string, lines []display.Line) {
	t.Helper()
	path := "testdata/" + name + ".txt"
	if *update {
		if err := os.WriteFile(path, []byte(asText(lines...)), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(want), asText(lines...)); diff != "" {
		t.Errorf("%s (rewrite it with -update):\n%s", path, diff)
	}
}

func busyHost() control.Status {
	worker := func(pid int, rss uint64, title string) control.Worker {
		return control.Worker{PID: pid, RSS: rss << 20, Title: title, Started: noon.Add(-26*time.Hour - 5*time.Minute), Quiet: strings.HasSuffix(title, "stopping")}
	}
	return control.Status{
		Version: "1.0.0", Started: noon.Add(-192 * time.Minute), Events: true, Policy: "/etc/memkiller/policy.yaml", LastReload: noon.Add(-5 * time.Minute),
		Units: []control.Unit{
			{
				Name: "mailers.service", Rule: "mailers", Kind: "sidekiq", Measure: "rss", Handler: "unit", Supervisor: "systemd", State: "grace", Deadline: noon.Add(750 * time.Second),
				Size: 812 << 20, SoftLimit: 800 << 20, HardLimit: 1536 << 20, MemoryCurrent: 900 << 20, BootSize: 120 << 20, Restarts: 2, RestartsSince: noon.Add(-3 * time.Hour),
				Workers:  []control.Worker{worker(4321, 812, "sidekiq 7.3.2 app [2 of 5 busy]")},
				Settings: []policy.Setting{{Key: "soft_limit", Value: "800 MiB", Source: "rule mailers"}, {Key: "grace_time", Value: "15m", Source: "built in"}},
				Warnings: []string{"kill_after ends before Sidekiq's timeout"},
			},
			{
				Name: "app.service", User: "deploy", State: "queued", Waiting: "a free slot", DryRun: true, Size: 300 << 20, SoftLimit: 200 << 20,
				PausedUntil: noon.Add(time.Minute), BackoffUntil: noon.Add(2 * time.Minute), Workers: []control.Worker{worker(77, 300, "")},
			},
			{
				Name: "gitlab.service", Service: "sidekiq", State: "quiet", Deadline: noon.Add(12 * time.Second), Size: 2 << 30, HardLimit: 1 << 30, MemoryCurrent: 3 << 30,
				Workers: []control.Worker{worker(12, 90, "sidekiq 7.3.2 \x1b[2J [0 of 9 busy] stopping"), worker(11, 2048, "sidekiq 7.3.2 [1 of 9 busy] stopping")},
			},
			{Name: "idle.service", State: "starting", Deadline: noon.Add(-time.Second), PausedUntil: noon.Add(-time.Second)},
		},
	}
}

func TestStatusLayouts(t *testing.T) {
	status := busyHost()
	matchGolden(t, "status", Status(status, nil, noon))

	status.Units = status.Units[:1]
	status.Units[0].Workers[0].Running = &control.Running{Source: "redis", Jobs: []control.RunningJob{
		{Job: workload.Job{JID: "ab12", Class: "BackupJob"}, Started: noon.Add(-200 * time.Second), Protected: true}, {Job: workload.Job{JID: "cd34", Class: "MailJob"}},
	}}
	var trends Trends
	for second := range 10 {
		status.Units[0].Size += 1 << 20
		trends.Add(status, noon.Add(time.Duration(second)*time.Second))
	}
	matchGolden(t, "status_unit", UnitStatus(status, &trends, noon))

	matchGolden(t, "status_troubled", Status(control.Status{
		Version: "1.0.0", Started: noon, PollingReason: "the kernel has no BTF", DroppedEvents: 3, PausedUntil: noon.Add(time.Hour),
		LastReload: noon.Add(-time.Minute), ReloadError: "p.yaml:1: first\np.yaml:2: second", Fallback: control.ToLastGood,
		MetricsListen: "127.0.0.1:9471", Hook: "/bin/tell", Absent: []control.Absent{{Name: "jobs.service", Since: noon.Add(-7 * time.Second)}},
		Gaps: []control.Gap{{Message: "on_event does not work", Detail: "exit status 1", Fix: "correct it"}},
	}, nil, noon))
}

func TestForecast(t *testing.T) {
	for _, c := range []struct {
		sizes      []uint64 // MiB, a minute apart
		soft, hard uint64
		want       string
	}{
		{[]uint64{100, 110}, 200, 0, "measuring growth"},
		{[]uint64{100, 110, 120}, 200, 300, "+10 MiB/min, soft limit in 8m"},
		{[]uint64{100, 110, 120}, 110, 300, "+10 MiB/min, hard limit in 18m"},
		{[]uint64{100, 110, 120}, 0, 300, "+10 MiB/min, hard limit in 18m"},
		{[]uint64{100, 110, 120}, 110, 0, "+10 MiB/min"},
		{[]uint64{100, 101, 102}, 1 << 40, 0, "+1 MiB/min"},
		{[]uint64{100, 150, 100}, 200, 0, "steady"},
		{[]uint64{120, 110, 100}, 200, 0, "-10 MiB/min"},
	} {
		var trends Trends
		unit := control.Unit{SoftLimit: c.soft << 20, HardLimit: c.hard << 20, Workers: []control.Worker{{PID: 1}}}
		for minute, size := range c.sizes {
			unit.Size = size << 20
			trends.Add(control.Status{Units: []control.Unit{unit}}, noon.Add(time.Duration(minute)*time.Minute))
		}
		if got := asText(trends.line(unit)); !strings.HasSuffix(got, "  "+c.want+"\n") {
			t.Errorf("%+v: got %q", c, got)
		}
		unit.Workers = []control.Worker{{PID: 2}}
		trends.Add(control.Status{Units: []control.Unit{unit}}, noon.Add(time.Hour))
		if got := asText(trends.line(unit)); !strings.Contains(got, "measuring growth") {
			t.Errorf("a new worker has the old one's trend: %q", got)
		}
	}
}

func TestHistoryCountsNoJobsOfAKindThatShowsNone(t *testing.T) {
	table := NewHistory(time.UTC)
	table.Add(history.Record{Time: noon, Unit: "celery.service", Reason: "max_age", Outcome: "restarted", JobsUnknown: new(bool)})
	for line := range table.All() {
		if text := fmt.Sprint(line); strings.Contains(text, "lost") {
			t.Error(text)
		}
	}
}

func TestHistoryLayout(t *testing.T) {
	table := NewHistory(time.FixedZone("", 3600))
	_, err := history.Read("../history/testdata/v1", history.Filter{}, func(r history.Record, _ []byte) error {
		table.Add(r)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	var jobs []workload.Job
	for _, class := range []string{"A", "B", "C", "D\x1b[0m", "D\x1b[0m", "E"} {
		jobs = append(jobs, workload.Job{Class: class})
	}
	table.Add(history.Record{Time: noon, Unit: "a.service", Reason: "max_age", Outcome: "restarted", RunningJobs: jobs})
	fates := []workload.JobFate{{Job: workload.Job{JID: "ab12", Class: "A"}, Fate: workload.Lost}, {Job: workload.Job{JID: "cd34", Class: "B"}, Fate: workload.Finished}}
	table.Add(history.Record{Time: noon, Unit: "a.service", Reason: "requested", Outcome: "superseded", Jobs: fates, EndedBy: "killed_or_crashed"})
	table.Add(history.Record{
		Time: noon, Unit: "a.service", Reason: "oom_kill", Outcome: history.OutcomeDied, EndedBy: "oom_kill",
		Jobs: fates[:1], FatesOmitted: map[workload.Fate]int{workload.Lost: 2},
	})
	table.Add(history.Record{
		Time: noon, Container: "shop-production/sidekiq-default-7d9f8b6c5d-x2k4q/sidekiq", Reason: "oom_guard", Outcome: "restarted", CorrelationID: strings.Repeat("X", 26),
		Size: 1023 << 20, Limit: 1100 << 20, Free: 9 << 20, SizeAfter: 1023 << 20, DrainTime: 3599 * time.Second,
		RunningJobs: []workload.Job{{Class: strings.Repeat("Very::", 30)}, {}}, Jobs: []workload.JobFate{{Fate: workload.Requeued}, {Fate: workload.Finished}},
	})
	var lines []display.Line
	for line := range table.All() {
		lines = append(lines, slices.Clone(line))
		if wrapped := display.Wrap(line, 120); len(wrapped) > 1 {
			t.Errorf("over 120 columns: %v", line)
		}
	}
	matchGolden(t, "history", lines)
}

func TestDoctorLayout(t *testing.T) {
	matchGolden(t, "doctor", Doctor(doctor.Report{Problems: 1, Findings: []doctor.Finding{
		{Level: doctor.LevelOK, Message: "systemd is running"},
		{Level: doctor.LevelNote, Message: "the agent is not running", Fix: "systemctl enable --now memkiller"},
		{Level: doctor.LevelOK, Unit: "jobs.service", Message: "its Redis answers"},
		{Level: doctor.LevelWarning, Unit: "jobs.service", User: "deploy", Message: "systemd kills it after 15s", Fix: "set TimeoutStopSec=30"},
	}}))
}
