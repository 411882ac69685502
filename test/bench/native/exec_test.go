//go:build bench

package native

import (
	"io"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/memkiller/memkiller/test/bench"
	"github.com/memkiller/memkiller/test/local"
)

func TestExec(t *testing.T) {
	program := filepath.Join(t.TempDir(), "memkiller")
	bench.Must(t, exec.Command("go", "build", "-buildvcs=false", "-o", program, "../../../cmd/memkiller").Run())
	wrapper := []string{program, "exec", "--memory", "512MiB", "--"}
	jobs := func(count int) func(io.Writer) {
		return func(queue io.Writer) {
			for n := range count {
				local.Burst.Enqueue(queue, "MailJob", n, 0, 0)
			}
		}
	}
	table := bench.Table{Name: "exec", Columns: []string{"Figure"}}

	t.Run("at rest", func(t *testing.T) {
		const rest = 30 * time.Second
		worker := local.Burst.StartUnder(t, wrapper, jobs(1))
		worker.AwaitJobs(t, 1)
		time.Sleep(time.Minute) // for which a new worker is looked at each second
		meter := bench.NewMeter(t, worker.PID)
		time.Sleep(rest)
		cpu, _ := meter.Read(t)
		_, anonymous := bench.Memory(t, worker.PID)
		table.Add("CPU at rest, % of a core", 100*cpu/bench.Milliseconds(rest))
		table.Add("Anonymous memory, MiB", float64(anonymous)/bench.MiB)
	})
	rates := map[bool][]float64{}
	for round := range 14 {
		wrapped := round%2 == 0
		t.Run("jobs a second", func(t *testing.T) {
			const turn = 2 * time.Second
			worker := local.Burst.StartUnder(t, map[bool][]string{true: wrapper}[wrapped], jobs(40_000))
			worker.AwaitJobs(t, 1)
			before := local.FinishedJobs(worker.Log(t))
			time.Sleep(turn)
			rates[wrapped] = append(rates[wrapped], float64(local.FinishedJobs(worker.Log(t))-before)/turn.Seconds())
		})
	}
	table.Add("Jobs a second, alone", bench.Median(rates[false]))
	table.Add("Jobs a second, under `exec`", bench.Median(rates[true]))
	save(t, table)
}
