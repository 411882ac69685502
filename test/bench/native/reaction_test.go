//go:build bench

package native

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/memkiller/memkiller/test/bench"
)

var hardLimit = fmt.Sprintf("hard_limit: %dB", bench.Limit)

func TestReaction(t *testing.T) {
	table := bench.Table{Name: "reaction-native", Columns: bench.ReactionColumns}
	watch := bench.StartStopwatch(t)
	t.Run("memkiller", func(t *testing.T) {
		agent := startAgent(t, hardLimit)
		var reactions []float64
		for range bench.Trials {
			worker := agent.startWorker(t, bench.LeakArguments...)
			reactions = append(reactions, watch.Reactions(t, watch.Leak(t, worker.PID))...)
			worker.Stop()
		}
		table.Add("memkiller", bench.Summary(reactions)...)
	})
	table.Add(bench.Poller, bench.Summary(bench.PollerReactions(t, watch, bench.InstallStandin(t, t.TempDir())))...)
	save(t, table)
}

// Nothing is traced here, since that would slow the worker down.
func TestOvershoot(t *testing.T) {
	room := fmt.Sprint(bench.Meminfo(t, "MemAvailable") / 2 / bench.MiB)
	// A stand-in stops growing at TSTP, so its size afterwards is its size at the signal.
	overshoot := func(t *testing.T, worker *bench.Standin) float64 {
		defer worker.Stop()
		bench.Must(t, unix.Kill(worker.PID, unix.SIGUSR1))
		bench.AwaitQuiet(t, worker.PID)
		rss, _ := bench.Memory(t, worker.PID)
		return float64(rss-bench.Limit) / bench.MiB
	}

	table := bench.Table{Name: "overshoot", Columns: []string{"Trials", "Median, MiB", "Worst, MiB"}}
	t.Run("memkiller", func(t *testing.T) {
		agent := startAgent(t, hardLimit)
		var sizes []float64
		for range bench.Trials {
			sizes = append(sizes, overshoot(t, agent.startWorker(t, "stubborn", room)))
		}
		table.Add("memkiller", bench.Summary(sizes)...)
	})

	// Each trial takes gigabytes, so there are few, spread evenly over the poller's interval.
	const trials = 5
	program := bench.InstallStandin(t, t.TempDir())
	var sizes []float64
	for i := range time.Duration(trials) {
		worker := bench.StartStandin(t, program, "stubborn", room)
		bench.Poll(t, bench.Limit, bench.Quiet, worker.PID)
		time.Sleep((2*i + 1) * bench.PollInterval / (2 * trials))
		sizes = append(sizes, overshoot(t, worker))
	}
	table.Add(bench.Poller, bench.Summary(sizes)...)
	save(t, table)
}
