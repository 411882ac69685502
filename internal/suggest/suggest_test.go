package suggest

import (
	"strings"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/history"
	"github.com/memkiller/memkiller/internal/kind/puma"
	"github.com/memkiller/memkiller/internal/kind/sidekiq"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/workload"
)

// test/advice checks that any suggestion can be applied.
func TestTheSuggestionGivesItsReasons(t *testing.T) {
	now, kinds := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC), workload.Kinds{sidekiq.Kind, puma.Kind}
	unit := func(name string, boot, size uint64, age time.Duration) Unit {
		return Unit{Unit: control.Unit{
			Name: name, Kind: "sidekiq", Rule: policy.BuiltInRule, Measure: "rss", ShutdownWait: 30, BootSize: boot * mib,
			Workers: []control.Worker{{RSS: size * mib, Started: now.Add(-age)}},
		}}
	}
	capped, young, restarted := unit("capped.service", 200, 400, 2*time.Hour), unit(`young\x2d1.service`, 200, 210, 20*time.Minute), unit("restarted.service", 0, 100, time.Minute)
	capped.Ceiling, capped.CeilingCgroup = 1000*mib, "/capped"
	capped.Workers[0].Running = &control.Running{Longest: map[string]float64{"MailJob": 2, "BackupJob": 200}}
	restarted.Restarts = []history.Record{{
		Size: 500 * mib, Limit: 500 * mib, SizeAfter: 100 * mib, WorkerAge: 30 * time.Minute,
		RunningJobs: []workload.Job{{Class: "ExportJob"}}, DrainTime: 57 * time.Second, LongestJob: 4 * time.Minute,
	}}
	flat, large, cramped := unit("flat@1.service", 200, 210, 48*time.Hour), unit("large.service", 150, 900, 48*time.Hour), unit("cramped.service", 200, 210, 2*time.Hour)
	cramped.Ceiling, cramped.CeilingCgroup = 250*mib, "/cramped"
	host := Host{Units: []Unit{capped, young, restarted, flat, large, cramped}, RAM: 64 << 30, Now: now, Text: []byte("# Ours.\non_event: [notify]\n")}
	host.Policy, _ = policy.Parse("", host.Text, nil, kinds)
	text, _ := Policy(host)

	p, err := policy.Parse("", []byte(text), nil, kinds)
	if err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	for name, want := range map[string][2]uint64{
		capped.Name: {700, 300}, "flat@2.service": {404, 30}, large.Name: {1125, 30}, restarted.Name: {625, 360}, young.Name: {1953, 30}, "other.service": {1953, 30},
	} {
		s, _ := p.Match(name, "sidekiq").Resolve(policy.Context{})
		if got := [2]uint64{s.SoftLimit / mib, uint64(s.ShutdownWait.Seconds())}; got != want {
			t.Errorf("%s gets %v, want %v", name, got, want)
		}
	}
	for _, reason := range []string{"# Ours.", "100 MiB more an hour", "70% of the ceiling of 1000 MiB", "BackupJob, took about 3m20s", "Ask again in 40m", "too little room"} {
		if !strings.Contains(text, reason) {
			t.Errorf("no %q in:\n%s", reason, text)
		}
	}
}
