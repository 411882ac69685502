//go:build guest

package scenarios

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/state"
	"github.com/memkiller/memkiller/test/vm/rig"
)

func TestSoftRestartsQueueLargestFirst(t *testing.T) {
	s := rig.New(t)
	workers := startFleet(s, "small", "large", "medium")
	agent := s.StartAgent("soft_limit: 70MiB", "grace_time: 1s")
	agent.Run("pause", "--for", "1h")
	for i, mib := range []float64{45, 75, 60} {
		workers[i].Enqueue("LeakJob", rig.Grow(mib)).Wait("done")
		agent.Wait("queued", "unit="+workers[i].Name)
	}

	agent.Run("resume")
	for range workers {
		agent.Wait("restarted")
	}
	expectStory(t, lifeStory(s)[len(workers):], "quiet large", "boot large", "quiet medium", "boot medium", "quiet small", "boot small")
}

func TestMaxConcurrentBoundsOnlySoftRestarts(t *testing.T) {
	s := rig.New(t)
	workers := startFleet(s, "first", "second", "third")
	third := workers[2]
	agent := s.StartAgent("soft_limit: 80MiB", "hard_limit: 140MiB", "grace_time: 1s", "shutdown_wait: 1h", "max_concurrent: 2")
	beginDrain(workers[0])
	beginDrain(workers[1])

	bloat(third)
	agent.Wait("waiting", "unit="+third.Name, "waiting_for="+string(restart.ForSlot))
	expectState(t, agent, third, "queued")

	bloat(third)
	agent.Wait("restarted", "unit="+third.Name, "reason=rss_memory_hard_limit")
	expectState(t, agent, workers[0], "quiet")
	expectState(t, agent, workers[1], "quiet")
}

func TestReplacementThatCrashesHaltsSoftRestarts(t *testing.T) {
	s := rig.New(t)
	haltsSoftRestarts(t, s, rig.Options{Unit: []string{"ExecStartPre=/usr/bin/test ! -e " + s.Dir + "/boot-gate"}})
}

func TestLongReplacementThatHangsHaltsSoftRestarts(t *testing.T) {
	s := rig.New(t)
	s.Deadline += restart.StartTimeout
	haltsSoftRestarts(t, s, rig.Options{Initializer: waitForBootGate})
}

// haltsSoftRestarts takes a worker that does not come up while boots are held.
func haltsSoftRestarts(t *testing.T, s *rig.Scenario, fragile rig.Options) {
	broken, next := s.NewWorker(fragile), s.NewWorker(rig.Options{Name: "next"})
	startTogether(s, broken, next)
	// There is a slot for the second worker, so only the failure holds it back.
	agent := s.StartAgent("soft_limit: 80MiB", "grace_time: 1s", "max_concurrent: 2")
	repair := holdBoots(s)
	bloat(broken)
	agent.Wait("restart_failed", "unit="+broken.Name, "severity=ERROR", "message~halted")

	bloat(next)
	agent.Wait("waiting", "unit="+next.Name, "severity=ERROR", "waiting_for="+string(restart.ForReplacement))
	repair()
	agent.Wait("restarted", "unit="+next.Name)
	expectStory(t, lifeStory(s)[2:], "quiet jobs", "boot jobs", "quiet next", "boot next")
}

func TestMaxAgeRestartsThroughTheQueue(t *testing.T) {
	const maxAge = 10 * time.Minute
	s := rig.New(t)
	workers := startFleet(s, "one", "two")
	jobs := map[string]*rig.Job{}
	for _, worker := range workers {
		jobs[worker.Name] = occupy(worker, "ReportJob")
	}
	agent := s.StartAgent("max_age: 10m", "shutdown_wait: 1h")
	stored := state.Open(agent.RuntimeDir).Load().Units
	if len(stored) != 2 || stored[0].Machine.Workers[0].Jitter == stored[1].Machine.Workers[0].Jitter {
		t.Errorf("want two workers, each with its own jitter")
	}

	// Both are due within seconds, whatever time they took to boot.
	var started time.Time
	for _, worker := range workers {
		if at := expectState(t, agent, worker, "watching").Workers[0].Started; started.IsZero() || at.Before(started) {
			started = at
		}
	}
	age := min(time.Since(started).Round(time.Second)+8*time.Second, maxAge)
	agent.Reload(s.Policy(fmt.Sprintf("max_age: %.0fs", age.Seconds()), "shutdown_wait: 1h"))
	first := agent.Wait("restart_requested", "reason=max_age")
	second := agent.Wait("waiting", "waiting_for="+string(restart.ForSlot))
	if lived := first.Time.Sub(started); lived < age {
		t.Errorf("a worker was restarted at the age of %v, before %v", lived, age)
	}

	jobs[first.Fields["unit"]].Release()
	agent.Wait("restart_requested", "reason=max_age", "unit="+second.Fields["unit"])
	jobs[second.Fields["unit"]].Release()
	agent.Wait("restarted", "unit="+second.Fields["unit"])
	for _, job := range jobs {
		job.WaitDoneOnce()
	}
	story := lifeStory(s)[2:6]
	if name := strings.TrimPrefix(story[0], "quiet "); !slices.Equal(story[:2], []string{"quiet " + name, "boot " + name}) {
		t.Errorf("the restarts overlapped: %v", story)
	}
}

func TestProtectedJobsPutOffSoftRestarts(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{})
	policy := func(maxDelay string) string {
		return s.Policy("soft_limit: 80MiB", "hard_limit: 140MiB", "grace_time: 1s", "shutdown_wait: 1h", "protect: {classes: [BackupJob], max_delay: "+maxDelay+"}")
	}
	agent := s.StartAgentWith(rig.AgentOptions{Policy: policy("1h")})
	putOff := func() (backup *rig.Job, pid int, queued rig.Line) {
		pid, backup = worker.WaitReady(), occupy(worker, "BackupJob")
		bloat(worker)
		queued = agent.Wait("queued")
		agent.Wait("waiting", "waiting_for="+string(restart.ForJob))
		return backup, pid, queued
	}
	finish := func(job *rig.Job, pid int, reason string) {
		worker.WaitQuiet(pid)
		job.Release()
		agent.Wait("restarted", "reason="+reason)
		expectFinishedIn(t, job, pid)
	}

	// The worker takes jobs while it waits, and those of other classes put nothing off.
	backup, pid, _ := putOff()
	other := occupy(worker, "ReportJob")
	expectState(t, agent, worker, "queued")
	backup.Release()
	finish(other, pid, "rss_memory_soft_limit")

	backup, pid, _ = putOff()
	bloat(worker)
	finish(backup, pid, "rss_memory_hard_limit")

	backup, pid, queued := putOff()
	agent.Reload(policy("8s"))
	// The line is stamped a moment after the delay has begun.
	if delay := worker.WaitQuiet(pid).Time().Sub(queued.Time); delay < 7*time.Second {
		t.Errorf("the restart was put off for only %v", delay)
	}
	finish(backup, pid, "rss_memory_soft_limit")
}
