//go:build bench

package guest

import (
	"testing"
	"time"

	"github.com/memkiller/memkiller/test/bench"
	"github.com/memkiller/memkiller/test/vm/rig"
)

// All the guards are measured in the same three minutes.
func TestIdle(t *testing.T) {
	const window = 3 * time.Minute
	s := rig.Exclusive(t)
	program := bench.InstallStandin(t, s.Dir)
	idle := newFleet(s, "idle", program, "idle").growTo(3)
	busy := newFleet(s, "busy", program, "busy").growTo(3)

	guards := []struct {
		subject string
		unit    *rig.Unit
	}{
		{"memkiller, idle workers", idle.startAgent("agent-idle").Unit},
		{"memkiller, busy workers", busy.startAgent("agent-busy").Unit},
		{"earlyoom", startEarlyoom(s)},
		{"monit at 1 s", startMonit(s, "monit", bench.Limit, "/bin/true", busy.pids()...)},
	}
	time.Sleep(bench.Settle)

	meters := make([]bench.Meter, len(guards))
	for i, guard := range guards {
		meters[i] = bench.NewMeter(t, guard.unit.MainPID())
	}
	time.Sleep(window)
	table := bench.Table{Name: "idle", Columns: []string{"CPU, ms", "Wake-ups"}}
	for i, guard := range guards {
		cpu, wakeUps := meters[i].Read(t)
		table.Add(guard.subject, cpu, wakeUps)
	}
	save(t, table)
}
