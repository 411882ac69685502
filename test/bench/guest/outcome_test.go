//go:build bench

package guest

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/memkiller/memkiller/test/bench"
	"github.com/memkiller/memkiller/test/vm/rig"
)

const (
	appLimit     = 100 * bench.MiB
	leakMiB      = 192
	longestJob   = 5 * time.Minute
	feedInterval = 500 * time.Millisecond
)

// A lane is one real Sidekiq under one guard. It has jobs of 1 s to 5 min in flight when it leaks, and gets an
// empty job every feedInterval until it has been replaced.
type lane struct {
	subject string
	options rig.Options
	guard   func(*lane) // starts the guard; nil if the unit's options are all there is to it
	leakAt  time.Duration

	worker   *rig.Worker
	pid      int
	enqueued map[string]time.Time // by jid
	over     bool
	peer     *rig.Unit // ends with the lane, since it could harm or slow another
}

// lanes spaces the leaks so that no two replacements boot at once, which would lengthen both waits.
func lanes(t *testing.T, s *rig.Scenario) []*lane {
	agent := func(keys ...string) func(*lane) {
		return func(l *lane) {
			policy := "rules:\n" + s.Rule("bench", l.options.Name+".service", keys...)
			s.StartAgentWith(rig.AgentOptions{Name: l.options.Name + "-guard", Policy: policy}).Wait("discovered", "rule=bench")
		}
	}
	monit := func(l *lane) {
		l.peer = startMonit(s, l.options.Name+"-guard", appLimit, "/usr/bin/systemctl restart --no-block "+l.worker.Name, l.pid)
	}
	gitLab := func(l *lane) {
		bench.Poll(t, appLimit, func(worker *os.Process) {
			bench.Quiet(worker)
			time.AfterFunc(30*time.Second, func() { _ = worker.Signal(unix.SIGTERM) })
		}, l.pid)
	}
	// earlyoom knows only the host's free memory. It is told that half of the leak is too much, and the
	// unit's OOMScoreAdjust makes this worker its choice.
	earlyoom := func(l *lane) {
		// Its percentages are of available plus anonymous memory. It would convert a size by another total.
		available := bench.Meminfo(t, "MemAvailable")
		threshold := float64(available-leakMiB*bench.MiB/2) / float64(available+bench.Meminfo(t, "AnonPages"))
		l.peer = startEarlyoom(s, "-m", fmt.Sprintf("%.2f", 100*threshold))
	}
	limit := fmt.Sprint(appLimit, "B")

	return []*lane{{
		subject: "memkiller, `standby: auto`", options: rig.Options{Name: "patient"},
		guard: agent("soft_limit: "+limit, "grace_time: 1s", "standby: auto"),
	}, {
		subject: "monit, Sidekiq's `-t 360`", leakAt: 5 * time.Second,
		options: rig.Options{Name: "patient-monit", Args: "-t 360", Unit: []string{"TimeoutStopSec=7min"}}, guard: monit,
	}, {
		subject: "memkiller, defaults", leakAt: 12 * time.Second,
		options: rig.Options{Name: "defaults"}, guard: agent("hard_limit: " + limit),
	}, {
		subject: bench.Poller + ", GitLab's signals", leakAt: 20 * time.Second,
		options: rig.Options{Name: "polled"}, guard: gitLab,
	}, {
		subject: "monit", leakAt: 27 * time.Second, options: rig.Options{Name: "monit"}, guard: monit,
	}, {
		subject: "`MemoryMax=`", leakAt: 36 * time.Second,
		options: rig.Options{Name: "capped", Unit: []string{fmt.Sprint("MemoryMax=", appLimit)}},
	}, {
		subject: "earlyoom", leakAt: 84 * time.Second,
		options: rig.Options{Name: "early", Unit: []string{"OOMScoreAdjust=1000"}}, guard: earlyoom,
	}}
}

func TestOutcome(t *testing.T) {
	s := rig.Exclusive(t)
	all := lanes(t, s)
	for _, l := range all {
		l.options.Args += " -c 6"
		l.options.Unit = append(l.options.Unit, "Restart=always")
		l.worker = s.NewWorker(l.options)
		l.worker.Systemctl("start")
	}
	for _, l := range all {
		l.pid = l.worker.WaitReady()
	}

	began := time.Now()
	for slices.ContainsFunc(all, func(l *lane) bool { return !l.over }) {
		for _, l := range all {
			switch {
			case l.over:
			case l.enqueued != nil:
				l.feed()
			case time.Since(began) >= l.leakAt:
				l.leak()
			}
			if !l.over && time.Since(began) > 2*longestJob {
				t.Fatalf("%s never replaced its worker", l.subject)
			}
		}
		time.Sleep(feedInterval)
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
	job := l.worker.Enqueue("BenchJob", steps...)
	l.enqueued[job.JID] = now
	return job
}

func (l *lane) feed() {
	l.enqueue()
	l.over = !rig.Alive(l.pid) && len(l.worker.PIDs()) > 0
	if l.over && l.peer != nil {
		l.peer.Systemctl("stop")
	}
}

func (l *lane) leak() {
	if l.guard != nil {
		l.guard(l)
	}
	l.enqueued = map[string]time.Time{}
	for _, length := range []time.Duration{longestJob, time.Minute, 10 * time.Second} {
		l.enqueue(rig.Sleep(length)).Wait("start")
	}
	l.enqueue(rig.Grow(leakMiB), rig.Sleep(time.Second))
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
