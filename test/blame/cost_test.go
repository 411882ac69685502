//go:build native && bench

package blame_test

import (
	"flag"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/memkiller/memkiller/internal/blame"
	"github.com/memkiller/memkiller/test/bench"
	"github.com/memkiller/memkiller/test/local"
)

var rounds = flag.Int("rounds", 40, "how many rounds of three turns TestCost takes")

const (
	// turnLength is short so that the turns of a round meet the same machine.
	turnLength = time.Second
	// leadIn comes before every turn. It keeps out a session's start, which
	// reads the end of the log and is paid once, not every second.
	leadIn = 500 * time.Millisecond
)

// turn is what a worker got done in one stretch of time.
type turn struct {
	from, to                int64 // offsets in its log
	wall, workerCPU, ownCPU time.Duration
	jobs                    float64
}

// TestCost measures a worker that is bound by its CPU, the worst case. Each
// round has one turn with a session and two without, in random order. Comparing
// the two without shows what the machine's noise alone looks like.
func TestCost(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	busy := []habit{{class: "MailJob", share: 1, kib: 256}}
	w := startWorker(t, local.Plain, func(queue io.Writer) {
		// One leak makes the worker large enough for a sweep to read its full share of samples.
		writeQueue(queue, local.Plain, random, []habit{{class: leaker, share: 1, kib: 400 << 10}}, 1)
		writeQueue(queue, local.Plain, random, busy, 10000**rounds)
	}, "LEAK=strings")
	w.AwaitJobs(t, 2000)

	all := make([][3]turn, *rounds)
	for i := range all {
		for _, arm := range random.Perm(3) {
			all[i][arm] = w.takeTurn(t, arm == 0)
		}
	}
	log := w.Log(t)
	var rate, own []float64
	for i := range all {
		for arm := range all[i] {
			k := &all[i][arm]
			if k.jobs = float64(local.FinishedJobs(log[k.from:k.to])); k.jobs == 0 {
				t.Fatal("the worker ran out of jobs")
			}
		}
		rate = append(rate, all[i][1].jobs/all[i][1].wall.Seconds())
		own = append(own, 100*float64(all[i][0].ownCPU)/float64(all[i][0].wall))
	}
	fmt.Printf("jobs a second without a session: %s\n", median(rate))
	for _, measure := range []struct {
		name string
		of   func(turn) float64
	}{
		{"jobs a second", func(k turn) float64 { return k.jobs / k.wall.Seconds() }},
		{"jobs a second of the worker's CPU", func(k turn) float64 { return k.jobs / k.workerCPU.Seconds() }},
	} {
		var effect, noise []float64
		for _, round := range all {
			with, without, again := measure.of(round[0]), measure.of(round[1]), measure.of(round[2])
			effect, noise = append(effect, 100*(with/math.Sqrt(without*again)-1)), append(noise, 100*(again/without-1))
		}
		fmt.Printf("%s, change in %%: with a session %s; between two turns without %s\n", measure.name, median(effect), median(noise))
	}
	fmt.Printf("the session's own CPU, in %% of a core: %s\n", median(own))
}

func (w worker) takeTurn(t *testing.T, watched bool) turn {
	t.Helper()
	// The kernel names a process's CPU clock by its pid; see clock_getcpuclockid(3).
	workerClock := int32(^w.PID<<3 | 2)
	report := func() blame.Report { return blame.Report{} }
	if watched {
		session := w.watch(t)
		defer session.Close()
		report = session.Report
	}
	time.Sleep(leadIn)
	k := turn{from: w.LogSize(t), workerCPU: -cpuTime(t, workerClock), ownCPU: -cpuTime(t, unix.CLOCK_PROCESS_CPUTIME_ID)}
	began := time.Now()
	time.Sleep(turnLength)
	if r := report(); r.Ended {
		t.Fatal(r.Problems)
	}
	k.to, k.wall = w.LogSize(t), time.Since(began)
	k.workerCPU += cpuTime(t, workerClock)
	k.ownCPU += cpuTime(t, unix.CLOCK_PROCESS_CPUTIME_ID)
	return k
}

func cpuTime(t *testing.T, clock int32) time.Duration {
	t.Helper()
	var now unix.Timespec
	if err := unix.ClockGettime(clock, &now); err != nil {
		t.Fatal(err)
	}
	return time.Duration(now.Nano())
}

func median(values []float64) string {
	low, high := bench.MedianInterval(values)
	return fmt.Sprintf("%.1f (%.1f to %.1f)", bench.Median(values), low, high)
}
