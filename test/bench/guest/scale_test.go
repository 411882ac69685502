//go:build bench

package guest

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/test/bench"
	"github.com/memkiller/memkiller/test/vm/rig"
)

func TestScale(t *testing.T) {
	s := rig.Exclusive(t)
	s.Deadline = 10 * time.Minute
	workers := newFleet(s, "leaky", bench.InstallStandin(t, s.Dir), bench.LeakArguments...)

	table := bench.Table{Name: "scale-guest", Columns: append(slices.Clone(bench.ScaleColumns), "First hard limit served, s")}
	for _, count := range bench.ScaleSizes {
		last := workers.growTo(count).units[count-1]
		quieted := leakBeforehand(t, last.MainPID())
		agent := workers.startAgent(fmt.Sprint("agent", count))
		started, err := time.ParseDuration(agent.Property("ExecMainStartTimestampMonotonic") + "us")
		s.Must(err)
		startUp := agent.Events("discovered")[count-1].Monotonic - started
		agent.Wait("restarted", "unit="+last.Name)
		pid := agent.MainPID()
		time.Sleep(bench.Settle)

		meter := bench.NewMeter(t, pid)
		time.Sleep(bench.ScaleWindow)
		cpu, wakeUps := meter.Read(t)
		_, anonymous := bench.Memory(t, pid)
		reaction := bench.Median(workers.reactions(t, agent, bench.ScaleTrials))
		table.Add(fmt.Sprint(count, " units"), startUp.Seconds(), float64(anonymous)/bench.MiB, cpu, wakeUps, reaction, (<-quieted - started).Seconds())
		save(t, table) // The largest size takes many minutes under emulation, and may be given up.
		agent.Systemctl("stop")
	}
}

// leakBeforehand takes a worker past its limit while no agent runs. The channel gives the time by which it had been quieted.
func leakBeforehand(t *testing.T, pid int) <-chan time.Duration {
	bench.AwaitReady(t, pid)
	bench.Must(t, unix.Kill(pid, unix.SIGUSR1))
	bench.Await(t, "the leak", func() bool { return rig.RSS(pid) > bench.Limit })
	quieted := make(chan time.Duration, 1)
	go func() {
		for !bench.IsQuiet(pid) {
			time.Sleep(50 * time.Millisecond)
		}
		quieted <- process.Now()
	}()
	return quieted
}
