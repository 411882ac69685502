//go:build bench

package native

import (
	"fmt"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/memkiller/memkiller/test/bench"
)

var hardLimit = fmt.Sprintf("hard_limit: %dB", bench.Limit)

func TestReaction(t *testing.T) {
	const trials = 100
	table := bench.Table{Name: "reaction-native", Columns: append(slices.Clone(bench.ReactionColumns), "99th percentile, ms")}
	add := func(subject string, reactions []float64) {
		table.Add(subject, append(bench.Summary(reactions), bench.Percentile(reactions, 99))...)
	}
	watch := bench.StartStopwatch(t)
	for spinnersPerCore, subject := range []string{"memkiller", "memkiller, every core busy"} {
		t.Run(subject, func(t *testing.T) {
			agent := startAgent(t, hardLimit)
			keepBusy(t, spinnersPerCore*runtime.NumCPU())
			var reactions []float64
			for range trials {
				worker := agent.startWorker(t, bench.LeakArguments...)
				reactions = append(reactions, watch.Reactions(t, watch.Leak(t, worker.PID))...)
				worker.Stop()
			}
			add(subject, reactions)
		})
	}
	add(bench.Poller, bench.PollerReactions(t, watch, bench.InstallStandin(t, t.TempDir())))
	save(t, table)
}

// keepBusy has processes spin until the test ends.
func keepBusy(t *testing.T, count int) {
	for range count {
		spinner := exec.CommandContext(t.Context(), "sh", "-c", "while :; do :; done")
		spinner.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		bench.Must(t, spinner.Start())
		t.Cleanup(func() { _ = spinner.Wait() }) // It was killed, so there is always an error.
	}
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
