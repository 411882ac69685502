//go:build guest

package scenarios

import (
	"testing"
	"time"

	"github.com/memkiller/memkiller/test/vm/rig"
)

// slowToBoot spares the first worker the wait, which matters only during the restart.
const slowToBoot = `sleep 15 if File.exist?("#{App::DIR}/slow")`

func TestLongStandbyTakesTheWorkOfASlowWorker(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Initializer: slowToBoot})
	standby := s.NewWorker(rig.Options{Name: "spare", Queue: worker.Queue, Initializer: slowToBoot, Args: "-t 1"})
	s.WriteFile("slow", "")
	agent := s.StartAgent("soft_limit: 80MiB", "grace_time: 1s", "shutdown_wait: 1h", "standby: "+standby.Name)
	old, report := worker.WaitReady(), occupy(worker, "ReportJob")

	// One job after another is timed, from before the restart until after it.
	var longest time.Duration
	var timed int
	timeJobsUntil := func(what string, condition func() bool) {
		s.WaitFor(what, func() bool {
			enqueued := time.Now()
			longest, timed = max(longest, worker.Enqueue("TimedJob").WaitDoneOnce().Time().Sub(enqueued)), timed+1
			return condition()
		})
	}
	bloat(worker)
	timeJobsUntil("the worker to be quiet", func() bool { return len(worker.PIDs()) == 0 })
	standbyPID := standby.WaitReady()
	expectFinishedIn(t, worker.Enqueue("MailJob"), standbyPID)
	export := occupy(worker, "ExportJob")

	report.Release()
	timeJobsUntil("the standby to be quiet", func() bool { return len(standby.PIDs()) == 0 })
	expectState(t, agent, standby, "quiet")
	export.Release()
	timeJobsUntil("the standby to stop", func() bool { return !rig.Alive(standbyPID) })
	agent.Wait("standby", "message~has been stopped")
	standby.WaitProperty("ActiveState", "inactive")

	expectFinishedIn(t, report, old)
	expectFinishedIn(t, export, standbyPID)
	expectSequence(t, bootsAndQuiets(s), "boot jobs", "boot spare", "quiet jobs", "boot jobs", "quiet spare")
	t.Logf("the longest wait of %d new jobs was %v", timed, longest.Round(time.Millisecond))
}

func TestLongStandbyThatFailsIsSkipped(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{})
	standby := s.NewUnit("spare", "ExecStart=/bin/false", "Restart=always", "RestartSec=2", "[Unit]", "StartLimitIntervalSec=0")
	agent := s.StartAgent("soft_limit: 80MiB", "grace_time: 1s", "standby: "+standby.Name)

	bloat(worker)
	agent.Wait("standby", "severity=WARN", "message~without its standby", "message~failed to start; see journalctl -u ")
	agent.Wait("restarted", "unit="+worker.Name)
	s.WaitFor("the standby's attempts to end", func() bool {
		state := standby.Property("ActiveState")
		return state == "inactive" || state == "failed"
	})
}
