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

func TestTheSuggestionIsValidAndGivesItsReasons(t *testing.T) {
	now := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	unit := func(name string, boot, size uint64, age time.Duration) Unit {
		return Unit{Unit: control.Unit{Name: name, Kind: "sidekiq", BootSize: boot * mib, Workers: []control.Worker{{RSS: size * mib, Started: now.Add(-age)}}}}
	}
	capped, young, restarted := unit("capped.service", 200, 400, 2*time.Hour), unit(`young\x2d1.service`, 200, 210, 20*time.Minute), unit("restarted.service", 0, 100, time.Minute)
	capped.Ceiling, capped.Workers[0].Running = 1000*mib, &control.Running{Longest: map[string]float64{"MailJob": 2, "BackupJob": 200}}
	restarted.Restarts = []history.Record{{Size: 500 * mib, Limit: 500 * mib, SizeAfter: 100 * mib, WorkerAge: 30 * time.Minute}}
	flat, cramped := unit("flat.service", 200, 210, 48*time.Hour), unit("cramped.service", 200, 210, 2*time.Hour)
	cramped.Ceiling = 250 * mib
	text := Policy([]Unit{capped, young, restarted, flat, flat, cramped}, 64<<30, now)

	p, err := policy.Parse("", []byte(text), nil, workload.Kinds{sidekiq.Kind, puma.Kind})
	if err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	for name, want := range map[string][3]uint64{
		capped.Name: {700, 850, 300}, flat.Name: {405, 608, 30}, restarted.Name: {400, 600, 30}, young.Name: {1953, 0, 30}, "other.service": {1953, 0, 30},
	} {
		s, _ := p.Match(name, "sidekiq").Resolve(policy.Context{})
		if got := [3]uint64{s.SoftLimit / mib, s.HardLimit / mib, uint64(s.ShutdownWait.Seconds())}; got != want {
			t.Errorf("%s gets %v, want %v", name, got, want)
		}
	}
	for _, reason := range []string{"100 MiB more an hour", "70% of its share of its MemoryMax", "BackupJob, took at least 3m20s", "Ask again in 40m", "too little room"} {
		if !strings.Contains(text, reason) {
			t.Errorf("no %q in:\n%s", reason, text)
		}
	}
}
