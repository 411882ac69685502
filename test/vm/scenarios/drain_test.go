//go:build guest

package scenarios

import (
	"testing"
	"time"

	"github.com/memkiller/memkiller/test/vm/rig"
)

// A plain `systemctl restart` would cut these jobs off after Sidekiq's timeout and run them again.
func TestCoreHardLimitLetsLongJobsFinish(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Args: "-t 1"})
	agent := s.StartAgent("hard_limit: 80MiB", "shutdown_wait: 10m")
	old := worker.WaitReady()

	steady := worker.Enqueue("ReportJob", rig.Block, rig.Sleep(5*time.Second))
	steady.Wait("blocked")
	leaking := worker.Enqueue("LeakJob", rig.Grow(64), rig.Block, rig.Sleep(5*time.Second))
	agent.Wait("limit_exceeded", "unit="+worker.Name, "reason=rss_memory_hard_limit")
	worker.WaitQuiet(old)
	steady.Release()
	leaking.Release()

	agent.Wait("restarted")
	for _, job := range []*rig.Job{steady, leaking} {
		if pid := job.WaitDoneOnce().PID; pid != old {
			t.Errorf("%s finished in %d, not in the drained worker %d", job.Class, pid, old)
		}
	}
	if pid := worker.Enqueue("LaterJob").WaitDoneOnce().PID; pid == old || rig.Alive(old) {
		t.Errorf("the next job ran in %d; the old worker %d is alive: %t", pid, old, rig.Alive(old))
	}
	agent.Never("signal", "memwd_signal=KILL")
}
