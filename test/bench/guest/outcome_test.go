//go:build bench

package guest

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/memkiller/memkiller/test/bench"
	"github.com/memkiller/memkiller/test/vm/rig"
)

const (
	longJob      = 28 * time.Second
	feedInterval = time.Second
	// laneGap spaces the incidents, so that no two replacements boot at once and a wait is the guard's and not the CPU's.
	laneGap = 6 * time.Second
	// lostAfter is how long a job may be in no queue and on no worker before it counts as lost.
	lostAfter = 15 * time.Second
	// longestLane ends one whose worker never comes back. What has not finished by then is lost.
	longestLane = 4 * time.Minute
)

// A lane is one real Sidekiq under one guard, in one incident.
type lane struct {
	guard
	name   string
	worker *rig.Worker
	pid    int
	peer   *rig.Unit
	boot   time.Duration

	began, fedLast time.Time
	enqueued       map[string]time.Time // by jid
	longJobsRecur  bool
	// sizes has the size of its worker at each feedInterval.
	sizes []float64
	over  bool
}

func TestOutcome(t *testing.T) {
	outcomes := bench.Table{Name: "outcome", Columns: []string{"Jobs lost", "Jobs cut short", "Longest wait, s", "Boot, s"}}
	timeline := bench.Table{Name: "timeline"}
	for n, incident := range incidents {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			s := rig.Exclusive(t)
			var lanes []*lane
			for i, guard := range guards(s) {
				lanes = append(lanes, startLane(s, guard, incident, fmt.Sprint("lane", i)))
			}
			run(s, incident, lanes)
			for _, l := range lanes {
				outcomes.Add(incident.subject+bench.Beside+l.subject, l.outcome(s.Records())...)
				if incident.subject == bench.SlowLeak && (l.subject == bench.NoGuard || l.subject == bench.NoPolicy) {
					timeline.Add(l.subject, l.sizes...)
				}
			}
		})
	}
	save(t, outcomes)
	save(t, timeline)
}

func startLane(s *rig.Scenario, guard guard, incident incident, name string) *lane {
	options := guard.options
	options.Name, options.Args = name, options.Args+" -c 6"
	options.Unit = append(options.Unit, "Restart=always", fmt.Sprint("MemoryMax=", ceiling), "MemorySwapMax=0")
	if incident.fills {
		options.Initializer = `App.grow(50) unless File.exist?("#{App::DIR}/filled-#{App::NAME}"); File.write("#{App::DIR}/filled-#{App::NAME}", "")`
	}
	if incident.subject == incidents[len(incidents)-1].subject {
		options.Unit = append(options.Unit, fmt.Sprint("TimeoutStopSec=", shortStop))
	}
	l, started := &lane{guard: guard, name: name, worker: s.NewWorker(options), enqueued: map[string]time.Time{}}, time.Now()
	l.worker.Systemctl("start")
	l.pid = l.worker.WaitReady()
	if l.boot = time.Since(started); guard.start != nil && !guard.alone {
		l.peer = guard.start(l)
	}
	return l
}

// run begins the lanes one after the other. One that has to be alone is so for as long as its first worker can grow.
func run(s *rig.Scenario, incident incident, lanes []*lane) {
	next := time.Now()
	for ticks := time.Tick(feedInterval); slices.ContainsFunc(lanes, func(l *lane) bool { return !l.over }); <-ticks {
		records := s.Records()
		for _, l := range lanes {
			switch {
			case l.over:
			case !l.began.IsZero():
				l.feed(incident, records)
			case time.Now().After(next):
				l.begin(incident)
				next = time.Now().Add(laneGap)
			}
			if !l.alone || l.peer == nil || l.began.IsZero() {
				continue
			}
			// It has acted, or the incident has had the time to reach its peak.
			if next = time.Now().Add(feedInterval); len(l.worker.PIDs()) == 0 || time.Since(l.began) > max(incident.lasts, 2*laneGap) {
				l.peer.Systemctl("stop")
				l.peer = nil
			}
		}
	}
}

func (l *lane) enqueue(steps ...rig.Step) *rig.Job {
	now := time.Now()
	job := l.worker.Enqueue("BenchJob", steps...)
	l.enqueued[job.JID] = now
	return job
}

func (l *lane) begin(incident incident) {
	for _, job := range []*rig.Job{l.enqueue(rig.Sleep(longJob)), l.enqueue(rig.Sleep(longJob)), l.enqueue(rig.Sleep(longJob))} {
		job.Wait("start")
	}
	if l.alone {
		l.peer = l.start(l)
	}
	l.began, l.fedLast = time.Now(), time.Now()
	incident.begin(l)
}

// feed goes on until the jobs from the incident have finished or are lost, and a worker takes new ones.
func (l *lane) feed(incident incident, records []rig.Record) {
	age, pids := time.Since(l.began), l.worker.PIDs()
	size := 0
	if rig.Alive(l.pid) {
		size = rig.RSS(l.pid)
	} else if len(pids) > 0 {
		size = rig.RSS(pids[0])
	}
	l.sizes = append(l.sizes, float64(size/bench.MiB))
	// In a slow leak, a job of 20 s runs for two thirds of the time.
	const recurringJob, recurEvery = 20 * time.Second, 30
	if l.longJobsRecur && len(l.sizes)%recurEvery == 0 && rig.Alive(l.pid) {
		l.enqueue(rig.Sleep(recurringJob))
	}
	unsettled := len(pids) == 0 || l.longJobsRecur && rig.Alive(l.pid)
	if age < max(incident.lasts, longJob) || unsettled {
		l.enqueue(incident.feed...)
		l.fedLast = time.Now()
	}
	starts, done := l.runs(records)
	var pending, missing bool
	for jid := range l.enqueued {
		runs := starts[jid]
		pending = pending || !done[jid] && len(runs) > 0 && rig.Alive(runs[len(runs)-1].PID)
		missing = missing || !done[jid]
	}
	settled := !unsettled && !pending && time.Since(l.fedLast) > feedInterval && (!missing || time.Since(l.fedLast) > lostAfter)
	if l.over = settled || age > longestLane; l.over && l.peer != nil {
		l.peer.Systemctl("stop", "--no-block")
	}
}

func (l *lane) runs(records []rig.Record) (starts map[string][]rig.Record, done map[string]bool) {
	starts, done = map[string][]rig.Record{}, map[string]bool{}
	for _, record := range records {
		switch record.Stage {
		case "start":
			starts[record.JID] = append(starts[record.JID], record)
		case "done":
			done[record.JID] = true
		}
	}
	return starts, done
}

// outcome judges each job by the app's own records. One that was cut short is lost unless it has finished since.
func (l *lane) outcome(records []rig.Record) []float64 {
	starts, done := l.runs(records)
	var lost, cutShort float64
	var longestWait time.Duration
	for jid, enqueued := range l.enqueued {
		runs := starts[jid]
		if !done[jid] {
			lost++
		}
		if len(runs) > 1 || len(runs) == 1 && !done[jid] {
			cutShort++
		}
		if len(runs) > 0 {
			longestWait = max(longestWait, runs[0].Time().Sub(enqueued))
		}
	}
	return []float64{lost, cutShort, longestWait.Seconds(), l.boot.Seconds()}
}
