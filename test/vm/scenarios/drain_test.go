//go:build guest

package scenarios

import (
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/test/vm/rig"
)

// A plain `systemctl restart` would cut these jobs off after Sidekiq's timeout and run them again.
func TestLongCoreHardLimitLetsLongJobsFinish(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Args: "-t 1"})
	agent := s.StartAgent("hard_limit: 80MiB", "shutdown_wait: 10m", "kill_after: 80s")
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
	agent.Never(eventlog.Signal, "memwd_signal=KILL")
}

// With shutdown_wait longer than the scenario's deadline, only seeing that the worker is idle
// can end the drain, and only an event from the kernel can begin it.
func TestCoreHardLimitIsPushedAndAnIdleWorkerDoesNotWait(t *testing.T) {
	s := rig.New(t)
	agent := s.StartAgent("hard_limit: 80MiB", "check_interval: 1h", "shutdown_wait: 1h")
	worker := s.StartWorker(rig.Options{})
	old := worker.WaitReady()
	agent.Wait("discovered", "unit="+worker.Name)

	worker.Enqueue("LeakJob", rig.Grow(64)).WaitDoneOnce()

	agent.Wait("signal", "memwd_signal=TERM", "memwd_explanation~jobs are done")
	if ready := agent.Wait("restarted").Int("pid"); ready != worker.WaitReady(old) {
		t.Errorf("the agent took %d for the replacement, which is %d", ready, worker.WaitReady(old))
	}
	agent.Never(eventlog.Polling)
}

func TestLongCoreJobLongerThanTheDrainGoesBackToRedis(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Args: "-t 1"})
	agent := s.StartAgent("soft_limit: 0")
	old := worker.WaitReady()
	endless := worker.Enqueue("EndlessJob", rig.Block)
	endless.Wait("blocked")
	worker.Enqueue("LeakJob", rig.Grow(64)).WaitDoneOnce()

	agent.Reload(s.Policy("hard_limit: 80MiB", "shutdown_wait: 4s", "kill_after: 80s"))

	quiet, term := agent.Wait("signal", "memwd_signal=TSTP"), agent.Wait("signal", "memwd_signal=TERM")
	expectApart(t, quiet, term, 4*time.Second)
	agent.Wait("restarted")
	expectRunAgain(t, endless, worker.WaitReady(old))
	agent.Never(eventlog.Signal, "memwd_signal=KILL")
}

// A suspended worker stands for one that is starved, or deep in a native call, when its TERM comes.
func TestLongWorkerThatIsLateToActOnTERMLosesNoJob(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Args: "-t 1 -c 1"})
	agent := s.StartAgent("soft_limit: 0")
	old := worker.WaitReady()
	worker.Enqueue("LeakJob", rig.Grow(64)).WaitDoneOnce()
	endless := worker.Enqueue("EndlessJob", rig.Block)
	endless.Wait("blocked")
	s.Must(syscall.Kill(old, syscall.SIGSTOP))

	// Not Reload, which may return only when the drain is over.
	s.WriteFile(agent.PolicyFile, s.Policy("hard_limit: 80MiB", "shutdown_wait: 0s"))
	s.Must(syscall.Kill(agent.MainPID(), syscall.SIGHUP))
	s.WaitFor("TERM to be pending", func() bool {
		pending, _ := strconv.ParseUint(rig.ProcessStatus(old, "ShdPnd"), 16, 64)
		return pending&(1<<(syscall.SIGTERM-1)) != 0
	})
	time.Sleep(3 * time.Second) // how late it is: the whole of kill_after
	s.Must(syscall.Kill(old, syscall.SIGCONT))

	agent.Wait("kill_put_off")
	agent.Wait("restarted")
	expectRunAgain(t, endless, worker.WaitReady(old))
}

func TestLongCoreWorkerThatHangsAtExitIsKilled(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Args: "-t 3", Unit: []string{"TimeoutStopSec=1h"}})
	agent := s.StartAgent("hard_limit: 80MiB", "shutdown_wait: 10m")
	old := worker.WaitReady()

	worker.Enqueue("LeakJob", rig.HangAtExit, rig.Grow(64)).WaitDoneOnce()

	term, kill := agent.Wait("signal", "memwd_signal=TERM", "memwd_wait_time=5"), agent.Wait("signal", "memwd_signal=KILL")
	expectApart(t, term, kill, 5*time.Second)
	agent.Wait("restarted")
	agent.Never(eventlog.KillPutOff)
	worker.WaitReady(old)
	if rig.Alive(old) {
		t.Errorf("worker %d outlived its KILL", old)
	}
}

// Each unit is restarted twice: idle, by a restart job of systemd, and then busy, by the agent's
// own TERM.
func TestLongRestartWorksWithEveryKindOfUnit(t *testing.T) {
	t.Parallel()
	for _, serviceType := range []string{"simple", "notify"} {
		t.Run(serviceType, func(t *testing.T) {
			s := rig.New(t)
			var workers []*rig.Worker
			for name, lines := range map[string][]string{
				"no":          {"Restart=no"},
				"on-failure":  {"Restart=on-failure"},
				"always":      {"Restart=always"},
				"start-limit": {"Restart=always", "[Unit]", "StartLimitBurst=1", "StartLimitIntervalSec=1h"},
			} {
				lines = append([]string{"Type=" + serviceType, "TimeoutStopSec=100"}, lines...)
				workers = append(workers, s.StartWorker(rig.Options{Name: name, Args: "-t 1", Unit: lines}))
			}
			agent := s.StartAgent("soft_limit: 0")

			restartAll(t, s, agent, workers, "shutdown_wait: 1h")

			agent.Reload(s.Policy("soft_limit: 0"))
			var jobs []*rig.Job
			for _, worker := range workers {
				jobs = append(jobs, worker.Enqueue("EndlessJob", rig.Block))
				jobs[len(jobs)-1].Wait("blocked")
			}
			// Longer than the 2 s for which a quiet thread may still be waiting on Redis: it would
			// take the job that Sidekiq pushes back, and be killed with it.
			restartAll(t, s, agent, workers, "shutdown_wait: 6s")
			for i, job := range jobs {
				expectRunAgain(t, job, workers[i].WaitReady())
			}
			agent.Never(eventlog.RestartFailed)
			agent.Never(eventlog.Signal, "memwd_signal=KILL")
		})
	}
}

// restartAll sets the limit only once the workers have grown, so that no drain cuts a leaking job short.
func restartAll(t *testing.T, s *rig.Scenario, agent *rig.Agent, workers []*rig.Worker, shutdownWait string) {
	t.Helper()
	invocations := map[string]string{}
	for _, worker := range workers {
		invocations[worker.Name] = worker.Property("InvocationID")
		worker.Enqueue("LeakJob", rig.Grow(48)).WaitDoneOnce()
	}
	agent.Reload(s.Policy("hard_limit: 70MiB", "kill_after: 2m", shutdownWait))
	for _, worker := range workers {
		agent.Wait("restarted", "unit="+worker.Name)
		worker.WaitProperty("ActiveState", "active")
		if worker.Property("InvocationID") == invocations[worker.Name] {
			t.Errorf("%s is still in the same invocation", worker.Name)
		}
	}
}

// expectRunAgain lets a blocked job finish, which it must do once, in the replacement.
func expectRunAgain(t *testing.T, job *rig.Job, replacement int) {
	t.Helper()
	job.Release()
	if pid, starts := job.Wait("done").PID, job.Count("start"); pid != replacement || starts != 2 {
		t.Errorf("%s finished in %d after %d starts, want %d and 2", job.Class, pid, starts, replacement)
	}
}

// expectApart checks that a wait was served. A line's time is taken just after the decision that
// it tells of, which on an emulated CPU can be a good part of a second later.
func expectApart(t *testing.T, first, second rig.Line, wait time.Duration) {
	t.Helper()
	if got := second.Since(first); got < wait-time.Second {
		t.Errorf("%q came %v after %q, want %v", second.Message, got, first.Message, wait)
	}
}
