//go:build bench

package guest

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/memkiller/memkiller/test/bench"
	"github.com/memkiller/memkiller/test/vm/rig"
)

const (
	ceiling = 150 * bench.MiB
	// peerLimit leaves the peers as much of the ceiling as the job that fits does.
	peerLimit = ceiling * 85 / 100
	// patientTimeout outlasts every job. It suits the peers that begin with TERM.
	patientTimeout = "-t 60"
)

// A guard is one way to run a worker under the ceiling.
type guard struct {
	subject string
	options rig.Options
	// start runs once the worker is ready, and returns a unit that has to end with the lane. It may be nil.
	start func(*lane) *rig.Unit
	// alone says that it goes by the host's memory, which the other lanes would disturb.
	alone bool
}

func guards(s *rig.Scenario) []guard {
	// A rule with no keys stands for no policy, which would also cover the peers' workers.
	agent := func(keys ...string) func(*lane) *rig.Unit {
		return func(l *lane) *rig.Unit {
			agent := s.StartAgentWith(rig.AgentOptions{Name: l.name + "-guard", Policy: "rules:\n" + s.Rule("bench", l.name+".service", keys...)})
			agent.Wait("discovered", "rule=bench")
			return agent.Unit
		}
	}
	monit := func(l *lane) *rig.Unit {
		return startMonit(s, l.name+"-guard", peerLimit, "/usr/bin/systemctl restart --no-block "+l.worker.Name, l.pid)
	}
	gitLab := func(l *lane) *rig.Unit {
		bench.Poll(s.T(), peerLimit, func(worker *os.Process) {
			bench.Quiet(worker)
			time.AfterFunc(30*time.Second, func() { _ = worker.Signal(unix.SIGTERM) })
		}, l.pid)
		return nil
	}
	// It is told what will be free when this worker is at the limit, and the unit's OOMScoreAdjust makes the worker its choice.
	earlyoom := func(l *lane) *rig.Unit {
		// Its percentages are of available plus anonymous memory. It would convert a size by another total.
		available := bench.Meminfo(s.T(), "MemAvailable")
		threshold := float64(available-int64(peerLimit-rig.RSS(l.pid))) / float64(available+bench.Meminfo(s.T(), "AnonPages"))
		return startEarlyoom(s, "-m", fmt.Sprintf("%.2f", 100*threshold))
	}
	s.Run("install", rig.Uploaded("package/usr/bin/memkiller"), s.Dir)
	wrapped := fmt.Sprintf("%s/memkiller exec --stop-timeout %s -- {}", s.Dir, shortStop)
	return []guard{
		{subject: "earlyoom", options: rig.Options{Args: patientTimeout, Unit: []string{"OOMScoreAdjust=1000"}}, start: earlyoom, alone: true},
		{subject: bench.NoPolicy, start: agent()},
		{subject: "`standby: auto`", start: agent("standby: auto")},
		{subject: "`exec`", options: rig.Options{ExecStart: wrapped, Unit: []string{"OOMPolicy=continue", "KillMode=mixed"}}},
		{subject: bench.NoGuard},
		{subject: "monit", options: rig.Options{Args: patientTimeout}, start: monit},
		{subject: "poller", start: gitLab},
	}
}

const shortStop = 10 * time.Second

// An incident is what befalls a worker that is running three long jobs.
type incident struct {
	subject string
	// fills says that the worker boots nearer to its ceiling, which spares the wait for the first part of a slow leak.
	fills bool
	// begin is followed by feed for each short job.
	begin func(*lane)
	feed  []rig.Step
	// lasts is the least time from begin until the lane ends.
	lasts time.Duration
}

// Each job that cannot fit grows only on its first run, so that a guard which saves it has it finish.
var incidents = []incident{
	{subject: bench.SlowLeak, fills: true, lasts: 100 * time.Second, feed: []rig.Step{rig.Ruby("App.grow(0.5) if $leaks")}, begin: func(l *lane) {
		l.enqueue(rig.Ruby("$leaks = true"))
		l.longJobsRecur = true
	}},
	{subject: "A burst", begin: func(l *lane) { l.enqueue(rig.Once(rig.Grow(400))) }},
	{subject: "A fast export", begin: func(l *lane) { l.enqueue(rig.Once(rig.GrowSteadily(20))) }},
	{subject: "A subprocess", begin: func(l *lane) {
		l.enqueue(rig.Once(rig.Ruby(`system("perl", "-e", 'for (1..100) { push @a, "x" x 4e6; select(undef, undef, undef, 0.1) }')`)))
	}},
	{subject: "A large job that fits", begin: func(l *lane) { l.enqueue(rig.Grow(76), rig.Sleep(longJob), rig.Step{"free"}) }},
	{subject: "A deploy with a short stop timeout", begin: func(l *lane) { l.worker.Systemctl("restart", "--no-block") }},
}
