//go:build bench

package guest

import (
	"fmt"
	"strconv"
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
		startUp := timestamp(s, agent, "ActiveEnter") - timestamp(s, agent, "ExecMainStart")
		pid := agent.MainPID()
		time.Sleep(settleTime)

		meter := bench.NewMeter(t, pid)
		time.Sleep(window)
		cpu, _ := meter.Read(t)
		_, anonymous := bench.Memory(t, pid)
		reaction := bench.Median(workers.reactions(t, agent, trials))
		table.Add(fmt.Sprint(count, " units"), startUp, float64(anonymous)/bench.MiB, cpu, reaction)
		agent.Systemctl("stop")
	}
	save(t, table)
}

// timestamp returns the time of a step in the agent's life, in seconds since boot.
func timestamp(s *rig.Scenario, agent *rig.Agent, step string) float64 {
	microseconds, err := strconv.ParseFloat(agent.Property(step+"TimestampMonotonic"), 64)
	s.Must(err)
	return microseconds / 1e6
}
