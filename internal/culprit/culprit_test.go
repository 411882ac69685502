package culprit

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/rubystack"
	"github.com/memkiller/memkiller/internal/workload"
)

const mib = 1 << 20

func TestOnlyAJobThatExplainsTheSizeStandsOut(t *testing.T) {
	for name, c := range map[string]struct {
		size   int64
		age    time.Duration
		takers []taker
		want   bool
	}{
		"a spike":                         {400, 2 * time.Second, []taker{{own: 250, workerBefore: 140}, {own: 9}}, true},
		"a subprocess":                    {100, time.Second, []taker{{subprocess: 300}}, true},
		"a spike on top of an old leak":   {2000, time.Second, []taker{{own: 300, workerBefore: 1700}}, true},
		"Ruby objects among busy threads": {338, 6 * time.Second, []taker{{own: 145, workerBefore: 97}, {own: 26}}, true},
		"two at once":                     {400, time.Second, []taker{{own: 200, workerBefore: 140}, {own: 70}}, false},
		"a long job beside a quick leak":  {300, time.Minute, []taker{{own: 60, workerBefore: 100}}, false},
		"the busiest during a slow leak":  {900, time.Hour, []taker{{own: 700, workerBefore: 150}}, false},
		"the last straw":                  {2000, time.Second, []taker{{own: 60, workerBefore: 1940}}, false},
		"no job":                          {400, time.Second, nil, false},
	} {
		r := reading{at: c.age, size: c.size * mib}
		for _, in := range c.takers {
			r.takers = append(r.takers, taker{own: in.own * mib, subprocess: in.subprocess * mib, workerBefore: in.workerBefore * mib})
		}
		if r.sorted().standsOut() != c.want {
			t.Errorf("%s: want %v", name, c.want)
		}
	}
}

func TestAThreadWhoseJobIsNotKnownCountsAgainstTheOthers(t *testing.T) {
	r := reading{at: time.Second, size: 200 * mib, takers: []taker{{tid: 1, own: 70 * mib, workerBefore: 107 * mib}}}
	if !r.with([]taker{{tid: 1, own: 60 * mib}, {tid: 2, own: mib}}).sorted().standsOut() {
		t.Error("a job counts against itself")
	}
	if r.with([]taker{{tid: 2, own: 29 * mib}}).sorted().standsOut() {
		t.Error("one of two has been named")
	}
}

func TestTheLineIsWhereMostWasTakenAndNotWhereTheJobWasLast(t *testing.T) {
	at := func(line int) []rubystack.Frame {
		return []rubystack.Frame{{Path: "/usr/lib/ruby/3.3.0/csv.rb", Line: 1, Method: "<<"}, {Path: "app/jobs/a_job.rb", Line: line, Method: "perform"}}
	}
	seen := places{}
	seen.add(at(14), 60*mib)
	seen.add(at(14), 60*mib)
	seen.add(at(20), 70*mib)
	if best, _ := seen.heaviest(); placeOf(best.frames) != "app/jobs/a_job.rb:14" {
		t.Errorf("got %v", best)
	}
}

func TestADeepStackKeepsTheAppsFrames(t *testing.T) {
	stack := slices.Repeat([]rubystack.Frame{{Path: "/usr/lib/ruby/3.3.0/csv.rb", Line: 1, Method: "<<"}}, 2*maxFrames)
	stack = append(stack, rubystack.Frame{Path: "app/jobs/a_job.rb", Line: 3, Method: "take"}, rubystack.Frame{Path: "app/jobs/base.rb", Line: 7, Method: "perform"})
	if got := textOf(stack)[maxFrames:]; !slices.Equal(got, []string{"app/jobs/a_job.rb:3 in take", "app/jobs/base.rb:7 in perform"}) {
		t.Error(got)
	}
}

func TestCodeNamesAJobOnlyIfOneRunsIt(t *testing.T) {
	code := &workload.Culprit{Frames: []string{"app/jobs/orders/csv_export_job.rb:3 in perform"}}
	export, other := workload.Job{JID: "a", Class: "Orders::CSVExportJob"}, workload.Job{JID: "b", Class: "ExportJob"}
	if got := WithJob(code, []workload.Job{other, export}); got.JID != "a" {
		t.Errorf("got %+v", got)
	}
	if got := WithJob(code, []workload.Job{export, {JID: "c", Class: export.Class}}); got.JID != "" {
		t.Errorf("one of two has been named: %+v", got)
	}
}

func TestAdviceSuitsTheSupervisor(t *testing.T) {
	for want, target := range map[string]*workload.Target{
		`"systemctl --user edit a.service", and add the lines "[Service]" and "Environment=MALLOC_ARENA_MAX=2"`: {Name: "a.service", Journal: true, User: true},
		`add "ENV LD_PRELOAD=libjemalloc.so.2 MALLOC_CONF=narenas:2" to its Dockerfile`:                         {Container: &workload.Container{}},
		`add MALLOC_ARENA_MAX="2" to "environment="`:                                                            {Supervisor: "supervisord"},
	} {
		if got := ArenaAdvice(target); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
