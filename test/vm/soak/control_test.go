//go:build guest

package soak

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/test/vm/rig"
)

// The soak avoids some faults. These control runs have no agent, and so show that the faults are Sidekiq's own.

func TestControlSidekiqCrashesAtTSTPIfRedisWasAwayAtItsFirstCleanup(t *testing.T) {
	s := rig.Exclusive(t)
	worker := s.StartWorker(rig.Options{})
	pid := worker.WaitReady()
	s.WaitOften("the scheduler to start", func() bool { return hasScheduler(pid) })
	s.Redis().Systemctl("kill", "--signal=KILL")
	s.WaitFor("the scheduler to die", func() bool { return !hasScheduler(pid) })
	s.Redis().Systemctl("start")
	s.WaitFor("Redis to answer", s.Redis().Answers)
	job := worker.Enqueue("ReportJob", rig.Block)
	job.Wait("blocked")

	s.Must(syscall.Kill(pid, syscall.SIGTSTP))
	s.WaitFor("the worker to crash", func() bool { return !rig.Alive(pid) })
	if queued := s.Redis().Do("LLEN", "queue:"+worker.Queue); queued != int64(0) || job.Count("start") != 1 {
		t.Errorf("the job has not been lost: %d are queued", queued)
	}
}

func hasScheduler(pid int) bool {
	threads, _ := process.Threads(pid) // A thread that ends meanwhile is only left out.
	return slices.ContainsFunc(threads, func(thread process.Info) bool { return strings.HasPrefix(thread.Name, "sidekiq.sched") })
}

func TestControlSidekiqLosesQueuedJobsWhenRedisStalls(t *testing.T) {
	s := rig.Exclusive(t)
	expectJobsToVanish(t, s, func(_ *rig.Worker, enqueue func()) {
		enqueue()
		suspend(s.Redis().Unit, stall)
	})
}

func TestControlSidekiqLosesNewJobsWhenTheClockIsSetBack(t *testing.T) {
	s := rig.Exclusive(t)
	expectJobsToVanish(t, s, func(worker *rig.Worker, enqueue func()) {
		defer s.SetClockBack(clockJump)()
		// Sidekiq leaves the connection of a fetch that it has given up open for a second.
		worker.WaitLine("message~Error fetching job")
		enqueue()
	})
}

// expectJobsToVanish repeats a fault until a job has left the queue and has never started.
func expectJobsToVanish(t *testing.T, s *rig.Scenario, inject func(worker *rig.Worker, enqueue func())) {
	t.Helper()
	worker := s.StartWorker(rig.Options{Args: "-c 10", Initializer: skipCleanup})
	worker.WaitReady()
	for round := 1; round <= 5; round++ {
		var jobs []*rig.Job
		inject(worker, func() {
			for range 40 {
				jobs = append(jobs, worker.Enqueue("MailJob", rig.Sleep(time.Second)))
			}
		})
		// Jobs start in order, so those that are missing after this one never will.
		worker.Enqueue("LastJob", rig.Sleep(staleFetches)).Wait("done")
		if lost := slices.DeleteFunc(jobs, func(job *rig.Job) bool { return job.Count("start") > 0 }); len(lost) > 0 {
			t.Logf("round %d has lost %d jobs", round, len(lost))
			return
		}
	}
	t.Error("no job has been lost")
}
