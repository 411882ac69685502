//go:build guest

package scenarios

import (
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/test/vm/rig"
)

// startOversized starts an agent, and then a worker that boots to a size over its hard limit.
func startOversized(s *rig.Scenario) (*rig.Agent, *rig.Worker) {
	return s.StartAgent("hard_limit: 80MiB"), s.StartWorker(rig.Options{BootMiB: 64})
}

func TestLimitTooLowBacksOff(t *testing.T) {
	s := rig.New(t)
	agent, worker := startOversized(s)
	backoff := agent.Wait("backoff", "unit="+worker.Name, "backoff_s=60", "severity=ERROR")
	size := backoff.Int("memwd_rss_bytes")
	if size <= 80*rig.MiB {
		t.Errorf("the size at boot is given as %d", size)
	}
	s.Contains(backoff.Message, "limit too low", policy.FormatSize(uint64(size)), "80 MiB")
	agent.Wait("waiting", "waiting_for="+string(restart.ForBackoff))
	until := expectState(t, agent, worker, "queued").BackoffUntil

	// The packaged unit brings a killed agent back by itself.
	agent.Crash()
	agent.WaitProperty("ActiveState", "active")
	expectSameInstant(t, "the end of the back-off", expectState(t, agent, worker, "queued").BackoffUntil, until)
	agent.Never(eventlog.Signal)
}

func TestLongBackoffDoubles(t *testing.T) {
	s := rig.New(t)
	s.Deadline += 2 * time.Minute
	agent, _ := startOversized(s)
	for _, seconds := range []string{"60", "120"} {
		backoff := agent.Wait("backoff", "backoff_s="+seconds)
		// The line is stamped a moment after the back-off has begun.
		if waited := agent.Wait("limit_exceeded").Since(backoff); waited < time.Duration(backoff.Int("backoff_s")-1)*time.Second {
			t.Errorf("a back-off of %s s ended after %v", seconds, waited)
		}
	}
	agent.Wait("backoff", "backoff_s=240")
}

// The job goes back to Redis at each restart, so each replacement passes its limit within moments of booting.
func TestFastLeakIsAlwaysRestartedAndItsJobReportedAsPoison(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Args: "-t 1"})
	// A quiet thread waits in Redis for up to 2 s more, and would take the job that is handed back with it.
	agent := s.StartAgent("hard_limit: 80MiB", "shutdown_wait: 3s")
	job := worker.Enqueue("PoisonJob", rig.Grow(64), rig.Block)

	for range restart.PoisonAfter {
		agent.Wait("limit_exceeded", "running_jobs~"+job.JID)
	}
	job.Release()
	report := agent.Wait("poison_job", "severity=ERROR")
	if !report.Has("jid="+job.JID, "worker_class=PoisonJob", "restarts=3") {
		t.Errorf("the first report is %q", report.Message)
	}
	for range restart.PoisonAfter {
		agent.Wait("restarted")
	}
	job.Wait("done")
	agent.Never(eventlog.Backoff)
}
