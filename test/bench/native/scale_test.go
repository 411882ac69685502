//go:build bench

package native

import (
	"fmt"
	"testing"
	"time"

	"github.com/memkiller/memkiller/test/bench"
)

func TestScale(t *testing.T) {
	table := bench.Table{Name: "scale-native", Columns: bench.ScaleColumns}
	for _, count := range bench.ScaleSizes {
		subject := fmt.Sprint(count, " units")
		t.Run(subject, func(t *testing.T) { table.Add(subject, measureScale(t, count)...) })
	}
	save(t, table)
}

func measureScale(t *testing.T, count int) []float64 {
	program := bench.InstallStandin(t, t.TempDir())
	enterUnit := func(i int) { t.Setenv(unitVariable, fmt.Sprint("unit", i)) }
	workers := make([]*bench.Standin, count)
	for i := range workers {
		enterUnit(i)
		workers[i] = bench.LaunchStandin(t, program, bench.LeakArguments...)
	}
	for _, worker := range workers {
		bench.AwaitReady(t, worker.PID)
	}

	began := time.Now()
	agent := startAgent(t, hardLimit)
	bench.Await(t, "the agent to find every unit", func() bool { return agent.count(t, "discovered") >= count })
	startUp := time.Since(began)
	time.Sleep(bench.Settle)

	meter := bench.NewMeter(t, agent.pid)
	time.Sleep(bench.ScaleWindow)
	cpu, wakeUps := meter.Read(t)
	_, anonymous := bench.Memory(t, agent.pid)

	watch := bench.StartStopwatch(t)
	var reactions []float64
	for i, worker := range workers[:bench.ScaleTrials] {
		reactions = append(reactions, watch.Reactions(t, watch.Leak(t, worker.PID))...)
		worker.Stop()
		enterUnit(i)
		agent.startWorker(t, bench.LeakArguments...)
	}
	return []float64{startUp.Seconds(), float64(anonymous) / bench.MiB, cpu, wakeUps, bench.Median(reactions)}
}
