//go:build bench

package guest

import (
	"fmt"
	"testing"
	"time"

	"github.com/memkiller/memkiller/test/bench"
	"github.com/memkiller/memkiller/test/vm/rig"
)

func TestScale(t *testing.T) {
	s := rig.Exclusive(t)
	s.Deadline = 10 * time.Minute
	workers := newFleet(s, "leaky", bench.InstallStandin(t, s.Dir), bench.LeakArguments...)

	table := bench.Table{Name: "scale-guest", Columns: bench.ScaleColumns}
	for _, count := range bench.ScaleSizes {
		agent := workers.growTo(count).startAgent(fmt.Sprint("agent", count))
		startUp := startUpTime(s, agent)
		pid := agent.MainPID()
		time.Sleep(bench.Settle)

		meter := bench.NewMeter(t, pid)
		time.Sleep(bench.ScaleWindow)
		cpu, _ := meter.Read(t)
		_, anonymous := bench.Memory(t, pid)
		reaction := bench.Median(workers.reactions(t, agent, bench.ScaleTrials))
		table.Add(fmt.Sprint(count, " units"), startUp.Seconds(), float64(anonymous)/bench.MiB, cpu, reaction)
		save(t, table) // The largest size takes many minutes under emulation, and may be given up.
		agent.Systemctl("stop")
	}
}

// startUpTime runs from the agent's exec until it guards the last of its units.
func startUpTime(s *rig.Scenario, agent *rig.Agent) time.Duration {
	started, err := time.ParseDuration(agent.Property("ExecMainStartTimestampMonotonic") + "us")
	s.Must(err)
	found := agent.Events("discovered")
	return found[len(found)-1].Monotonic - started
}
