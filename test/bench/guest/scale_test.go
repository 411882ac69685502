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
	const (
		trials = 10
		window = time.Minute // holds one ping of systemd's watchdog
	)
	s := rig.Exclusive(t)
	s.Deadline = 10 * time.Minute
	workers := newFleet(s, "leaky", bench.InstallStandin(t, s.Dir), bench.LeakArguments...)

	table := bench.Table{Name: "scale", Columns: []string{"Start-up, s", "Anonymous, MiB", "Idle CPU, ms", "Median reaction, ms"}}
	for _, count := range []int{10, 100, 1000} {
		agent := workers.growTo(count).startAgent(fmt.Sprint("agent", count))
		startUp := startUpTime(s, agent)
		pid := agent.MainPID()
		time.Sleep(settleTime)

		meter := bench.NewMeter(t, pid)
		time.Sleep(window)
		cpu, _ := meter.Read(t)
		_, anonymous := bench.Memory(t, pid)
		reaction := bench.Median(workers.reactions(t, agent, trials))
		table.Add(fmt.Sprint(count, " units"), startUp.Seconds(), float64(anonymous)/bench.MiB, cpu, reaction)
		agent.Systemctl("stop")
	}
	save(t, table)
}

// startUpTime runs from the agent's exec until it guards the last of its units.
func startUpTime(s *rig.Scenario, agent *rig.Agent) time.Duration {
	started, err := time.ParseDuration(agent.Property("ExecMainStartTimestampMonotonic") + "us")
	s.Must(err)
	found := agent.Events("discovered")
	return found[len(found)-1].Monotonic - started
}
