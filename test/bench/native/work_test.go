//go:build bench

package native

import (
	"io"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/kind/sidekiq"
	"github.com/memkiller/memkiller/internal/probe"
	"github.com/memkiller/memkiller/test/bench"
	"github.com/memkiller/memkiller/test/local"
)

// A compileTurn lasts for one compile, beside which Sidekiq works through its queue.
type compileTurn struct {
	logFrom, logTo int64
	took           time.Duration
}

// Each round has one turn in which the probe watches Sidekiq and two with no probe, in random
// order. The two without show the machine's own noise.
func TestTaxOnRealWork(t *testing.T) {
	const rounds, jobsPerRound = 300, 1500
	worker := local.Plain.Start(t, func(queue io.Writer) {
		for serial := range rounds * jobsPerRound {
			local.Plain.Enqueue(queue, "MailJob", serial, 256, 0)
		}
	})
	worker.AwaitJobs(t, 2000)

	all := make([][3]compileTurn, rounds)
	for i := range all {
		for _, arm := range rand.Perm(3) {
			all[i][arm] = takeCompileTurn(t, worker, arm == 0)
		}
	}

	log := worker.Log(t)
	table := bench.Table{Name: "work", Columns: []string{"Slower by, %", "95% interval from", "to"}}
	add := func(work string, cost func(compileTurn) float64) {
		var tax, noise []float64
		for _, round := range all {
			with, without, again := cost(round[0]), cost(round[1]), cost(round[2])
			tax, noise = append(tax, 100*(with/math.Sqrt(without*again)-1)), append(noise, 100*(again/without-1))
		}
		for i, changes := range [][]float64{tax, noise} {
			low, high := bench.MedianInterval(changes)
			table.Add(work+[]string{", with memkiller", ", with no guard"}[i], bench.Median(changes), low, high)
		}
	}
	add("Sidekiq's jobs", func(k compileTurn) float64 {
		jobs := local.FinishedJobs(log[k.logFrom:k.logTo])
		if jobs == 0 {
			t.Fatal("the worker ran out of jobs")
		}
		return k.took.Seconds() / float64(jobs)
	})
	add("A compile", func(k compileTurn) float64 { return k.took.Seconds() })
	save(t, table)
}

func takeCompileTurn(t *testing.T, worker local.Sidekiq, watched bool) (k compileTurn) {
	// Every turn begins with a load, so that what the kernel has left to do after one weighs on all alike.
	p, err := probe.Load(sidekiq.Kind.Threads)
	bench.Must(t, err)
	if watched {
		guard(t, p, worker.PID)
		defer p.Close()
	} else {
		bench.Must(t, p.Close())
	}
	compile := exec.Command("cc", "-O2", "-pipe", "-c", "-o", os.DevNull, "../standin/standin.c")
	k.logFrom = worker.LogSize(t)
	began := time.Now()
	bench.Must(t, compile.Run())
	k.took, k.logTo = time.Since(began), worker.LogSize(t)
	return k
}
