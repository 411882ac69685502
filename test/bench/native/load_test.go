//go:build bench

package native

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/memkiller/memkiller/test/bench"
)

const window = 10 * time.Second

// load returns how fast a stand-in counts during the window, and the agent's share of a core in percent.
func load(t *testing.T, agent *runningAgent, worker *bench.Standin) (rate, share, wakeUps float64) {
	before, meter, began := worker.Ask(t, unix.SIGUSR2), bench.NewMeter(t, agent.pid), time.Now()
	time.Sleep(window)
	cpu, wakeUps := meter.Read(t)
	count := worker.Ask(t, unix.SIGUSR2) - before
	took := time.Since(began)
	return count / took.Seconds(), 100 * cpu / bench.Milliseconds(took), wakeUps
}

func TestTaxOfNewProcesses(t *testing.T) {
	agent := startAgent(t, hardLimit)
	rate, share, wakeUps := load(t, agent, agent.startWorker(t, "spawn"))
	table := bench.Table{Name: "new-processes", Columns: []string{"Processes a second", "Agent's CPU, %", "Wake-ups"}}
	table.Add("memkiller", rate, share, wakeUps)
	save(t, table)
}

// The right decisions are no restart while every grace is cut short by a dip, and one when the dips end.
func TestHover(t *testing.T) {
	const (
		limitMiB = 32
		grace    = 2 * time.Second
	)
	agent := startAgent(t, fmt.Sprintf("soft_limit: %dMiB", limitMiB), fmt.Sprint("grace_time: ", grace))
	worker := agent.startWorker(t, "hover", fmt.Sprint(limitMiB))
	swings, share, _ := load(t, agent, worker)
	wrongRestarts := agent.count(t, "limit_exceeded")

	began := time.Now()
	bench.Must(t, unix.Kill(worker.PID, unix.SIGUSR1))
	bench.AwaitQuiet(t, worker.PID)

	table := bench.Table{Name: "hover", Columns: []string{"Crossings a second", "Agent's CPU, %", "Restarts while hovering", "Last dip to TSTP, s"}}
	table.Add("memkiller, `grace_time: 2s`", 2*swings, share, float64(wrongRestarts), time.Since(began).Seconds())
	save(t, table)
}
