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
	appLimit     = 150 * bench.MiB
	longestJob   = 3 * time.Minute
	feedInterval = 500 * time.Millisecond
)

// leakIfMarked takes 4 MiB a second at feedInterval. It spares a replacement, which gets the jobs that have piled up.
var leakIfMarked = rig.Ruby("App.grow(2) if $leaks")

// A lane is one real Sidekiq under one guard. It has three long jobs in flight, and gets a short one that
// leaks every feedInterval until it has been replaced.
type lane struct {
	subject    string
	options    rig.Options
	inDocker   bool
	guard      func(*lane) // starts the guard; nil if the kernel's limit is all there is to it
	guardsLate bool        // the guard starts only with the leak
	leakAt     time.Duration

	app      *rig.App
	pid      int
	enqueued map[string]time.Time // by jid
	over     bool
	peer     *rig.Unit // ends with the lane, since it could harm or slow another
}

func (l *lane) start(s *rig.Scenario, docker *rig.Engine) {
	l.options.Args += " -c 6"
	if l.inDocker {
		// With the host's pids, its records name it as they do a unit's worker.
		l.app = s.NewApp(l.options)
		docker.StartApp(l.options.Name, l.app, "--restart", "always", "--memory", fmt.Sprint(appLimit), "--network", "none", "--pid", "host")
		return
	}
	l.options.Unit = append(l.options.Unit, "Restart=always")
	worker := s.NewWorker(l.options)
	worker.Systemctl("start")
	l.app = worker.App
}

func TestOutcome(t *testing.T) {
	s := rig.Exclusive(t)
	all, docker := lanes(t, s), s.Docker()
	for _, l := range all {
		l.start(s, docker)
	}
	for _, l := range all {
		l.pid = l.app.WaitReady()
		l.app.Enqueue("MarkJob", rig.Ruby("$leaks = true")).Wait("done")
		if l.guard != nil && !l.guardsLate {
			l.guard(l)
		}
	}

	began := time.Now()
	for ticks := time.Tick(feedInterval); slices.ContainsFunc(all, func(l *lane) bool { return !l.over }); <-ticks {
		for _, l := range all {
			switch {
			case l.over:
			case l.enqueued != nil:
				l.feed()
			case time.Since(began) >= l.leakAt:
				l.leak()
			}
			if !l.over && time.Since(began) > 3*longestJob {
				t.Fatalf("%s never replaced its worker", l.subject)
			}
		}
	}

	table := bench.Table{Name: "outcome", Columns: []string{"Jobs lost", "Jobs cut short", "Longest wait, s"}}
	for _, l := range all {
		// Jobs that were pushed back go to the front of the queue, so they have all started before this one.
		l.enqueue().Wait("done")
		table.Add(l.subject, l.outcome(s.Records())...)
	}
	save(t, table)
}

func (l *lane) enqueue(steps ...rig.Step) *rig.Job {
	now := time.Now()
	job := l.app.Enqueue("BenchJob", steps...)
	l.enqueued[job.JID] = now
	return job
}

func (l *lane) feed() {
	l.enqueue(leakIfMarked)
	l.over = !rig.Alive(l.pid) && len(l.app.PIDs()) > 0
	if l.over && l.peer != nil {
		l.peer.Systemctl("stop")
	}
}

func (l *lane) leak() {
	if l.guardsLate {
		l.guard(l)
	}
	l.enqueued = map[string]time.Time{}
	for _, length := range []time.Duration{longestJob, 100 * time.Second, 40 * time.Second} {
		l.enqueue(rig.Sleep(length))
	}
}

// outcome judges each job by the app's own records. One that was cut short is lost unless it was run again.
func (l *lane) outcome(records []rig.Record) []float64 {
	starts, done := map[string][]rig.Record{}, map[string]bool{}
	for _, record := range records {
		switch record.Stage {
		case "start":
			starts[record.JID] = append(starts[record.JID], record)
		case "done":
			done[record.JID] = true
		}
	}
	var lost, cutShort float64
	var longestWait time.Duration
	for jid, enqueued := range l.enqueued {
		runs := starts[jid]
		if len(runs) == 0 {
			lost++
			continue
		}
		isLost := !done[jid] && !rig.Alive(runs[len(runs)-1].PID)
		if isLost {
			lost++
		}
		if isLost || len(runs) > 1 {
			cutShort++
		}
		longestWait = max(longestWait, runs[0].Time().Sub(enqueued))
	}
	return []float64{lost, cutShort, longestWait.Seconds()}
}
