//go:build guest

package scenarios

import (
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/report"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/test/vm/rig"
)

func TestLongReplacementThatCrashesHaltsSoftRestarts(t *testing.T) {
	s := rig.New(t)
	fragile := rig.Options{Unit: []string{"ExecStartPre=/usr/bin/test ! -e " + s.Dir + "/boot-gate"}}
	broken, next := s.NewWorker(fragile), s.NewWorker(rig.Options{Name: "next"})
	startTogether(s, broken, next)
	// There is a slot for the second worker, so only the failure holds it back.
	agent := s.StartAgent("soft_limit: 80MiB", "grace_time: 1s", "max_concurrent: 2")
	repair := holdBoots(s)
	bloat(broken)
	agent.Wait("restart_failed", "unit="+broken.Name, "severity=ERROR", "message~halted")

	bloat(next)
	agent.Wait("waiting", "unit="+next.Name, "severity=ERROR", "waiting_for="+report.WaitWords(restart.ForReplacement))
	repair()
	agent.Wait("restarted", "unit="+next.Name)
	expectSequence(t, bootsAndQuiets(s)[2:], "quiet jobs", "boot jobs", "quiet next", "boot next")
}

func TestLongProtectedJobsPutOffSoftRestarts(t *testing.T) {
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
		agent.Wait("waiting", "waiting_for="+report.WaitWords(restart.ForJob))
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
