//go:build bench

package native

import (
	"bytes"
	"io"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/memkiller/memkiller/internal/confined"
	"github.com/memkiller/memkiller/internal/kind/sidekiq"
	"github.com/memkiller/memkiller/internal/probe"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/workload"
	"github.com/memkiller/memkiller/test/bench"
	"github.com/memkiller/memkiller/test/local"
)

const jobsInABurst = 4

// No cgroup is made here, so the benchmark sets the probe's mark and takes the agent's steps itself.
func TestEdge(t *testing.T) {
	table := bench.Table{Name: "edge", Columns: []string{
		"Bursts", "Jobs lost", "Median overshoot, MiB", "Worst overshoot, MiB", "Median suspension, s", "Worst suspension, s",
	}}
	for _, row := range []struct {
		subject, class string
		mark           int64
		bursts         int
	}{
		{"300 MiB of large strings", "StringsJob", 300 << 20, 25},
		{"300 MiB of small hashes with JSON", "RowsJob", 300 << 20, 25},
		{"2 GiB of large strings", "StringsJob", 2 << 30, 5},
		{"2 GiB of small hashes with JSON", "RowsJob", 2 << 30, 5},
	} {
		var overshoots, suspensions []float64
		lost := jobsInABurst * row.bursts
		for range row.bursts {
			t.Run(row.subject, func(t *testing.T) {
				overshoot, suspension, queued := burst(t, row.class, row.mark)
				overshoots, suspensions = append(overshoots, float64(overshoot)/bench.MiB), append(suspensions, suspension.Seconds())
				lost -= queued
			})
		}
		table.Add(row.subject, float64(row.bursts), float64(lost),
			bench.Median(overshoots), bench.Percentile(overshoots, 100), bench.Median(suspensions), bench.Percentile(suspensions, 100))
	}
	save(t, table)
}

// burst returns how many of the jobs are back in their queue afterwards, byte for byte.
func burst(t *testing.T, class string, mark int64) (overshoot int64, suspension time.Duration, queued int) {
	var commands bytes.Buffer
	for serial := range jobsInABurst - 1 {
		local.Burst.Enqueue(&commands, "MailJob", serial, 0, 600)
	}
	local.Burst.Enqueue(&commands, class, jobsInABurst, 0, 0.5)
	p, err := probe.Load(sidekiq.Kind.Threads)
	bench.Must(t, err)
	defer p.Close()
	worker := local.Burst.Start(t, func(queue io.Writer) { _, _ = queue.Write(commands.Bytes()) })
	guard(t, p, worker.PID)
	p.Mark("", probe.Counts{Allocated: probe.Never, Grown: mark})

	_, err = unix.Wait4(worker.PID, nil, unix.WUNTRACED, nil)
	bench.Must(t, err)
	suspendedAt := time.Now()
	info, err := process.Stat(worker.PID)
	bench.Must(t, err)
	access := confined.Self()
	access.PID = worker.PID
	jobs := sidekiq.Locate(sidekiq.Worker{
		Access: access, ID: info.ID, Started: worker.Started, Concurrency: 10, RedisURL: worker.RedisURL, Requeue: workload.RequeueAuto,
	})
	saved := jobs.Save(t.Context(), workload.SaveRequest{Suspended: true})
	if suspension = time.Since(suspendedAt); !saved.Safe {
		t.Errorf("the jobs are not safe: %v", saved.Problems)
	}
	_, anonymous := bench.Memory(t, worker.PID)

	bench.Must(t, unix.Kill(worker.PID, unix.SIGKILL))
	bench.Must(t, unix.Waitid(unix.P_PID, worker.PID, nil, unix.WEXITED|unix.WNOWAIT, nil))
	jobs.Account(t.Context(), workload.Ending{Exited: time.Now(), Killed: true, OutOfMemory: true, Saved: []workload.SavedJobs{saved.Jobs}})
	queue, err := exec.CommandContext(t.Context(), "redis-cli", "-s", strings.TrimPrefix(worker.RedisURL, "unix://"), "lrange", "queue:default", "0", "-1").Output()
	bench.Must(t, err)
	for command := range strings.Lines(commands.String()) {
		if bytes.Contains(queue, []byte(strings.Split(command, "'")[1])) {
			queued++
		}
	}
	return anonymous - mark, suspension, queued
}
