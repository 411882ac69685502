//go:build guest

package scenarios

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/test/vm/rig"
)

func TestOperatorWinsDuringADrain(t *testing.T) {
	for name, c := range map[string]struct {
		command   string
		afterTERM bool
		agentDown bool
		event     []string
	}{
		"stop while quiet":     {command: "stop", event: []string{"restart_abandoned", "outcome=stopped"}},
		"stop after TERM":      {command: "stop", afterTERM: true, event: []string{"restart_abandoned", "outcome=stopped"}},
		"stop with no agent":   {command: "stop", agentDown: true, event: []string{"restart_abandoned", "outcome=stopped"}},
		"deploy while quiet":   {command: "restart", event: []string{"restart_abandoned", "outcome=superseded"}},
		"deploy after TERM":    {command: "restart", afterTERM: true, event: []string{"restarted"}},
		"deploy with no agent": {command: "restart", agentDown: true, event: []string{"restarted"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := rig.New(t)
			worker := s.StartWorker(patientWorker)
			shutdownWait := "shutdown_wait: 1h"
			if c.afterTERM {
				shutdownWait = "shutdown_wait: 1s"
			}
			agent := s.StartAgentWith(rig.AgentOptions{Policy: s.Policy("hard_limit: 80MiB", shutdownWait), Unit: staysDown})
			job, old := beginDrain(worker)
			if c.afterTERM {
				agent.Wait("signal", "memwd_signal=TERM")
			}
			if c.agentDown {
				agent.Crash()
			}

			worker.Systemctl(c.command, "--no-block")
			if slices.Contains(c.event, "outcome=superseded") {
				// A deploy that is over before the agent has heard of it looks like the agent's own restart.
				s.WaitFor("the agent to see the deploy", func() bool {
					return strings.Contains(s.ReadFile(stateFiles(s, agent)[0]), `"superseded":true`)
				})
			}
			job.Release()
			expectFinishedIn(t, job, old)
			if c.agentDown {
				s.WaitFor("the old worker to exit", func() bool { return !rig.Alive(old) })
				agent.Systemctl("start")
			}
			agent.Wait(c.event[0], c.event[1:]...)

			// An agent that is stopped first does all that it still means to do.
			agent.Systemctl("stop")
			story, state := []string{"boot jobs", "quiet jobs"}, "inactive"
			if c.command == "restart" {
				story, state = append(story, "boot jobs"), "active"
			}
			expectStory(t, lifeStory(s), story...)
			if got, starts := worker.Property("ActiveState"), len(worker.Lines("job_type=start", "job_result=done")); got != state || starts != len(story)-1 {
				t.Errorf("the unit is %s after %d starts; want %s after %d", got, starts, state, len(story)-1)
			}
		})
	}
}

func TestWorkerQuietedBySomeoneElseIsOnlyReported(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{})
	agent := s.StartAgent("hard_limit: 80MiB", "shutdown_wait: 1s")
	pid := worker.WaitReady()
	job := worker.Enqueue("LeakJob", rig.Block, rig.Grow(64))
	job.Wait("blocked")

	s.Must(syscall.Kill(pid, syscall.SIGTSTP))
	if report := agent.Wait("foreign_quiet", "unit="+worker.Name, "severity=WARN"); report.Int("pid") != pid {
		t.Errorf("the report names pid %d, not %d", report.Int("pid"), pid)
	}
	job.Release()
	job.Wait("done")

	// Neither this agent nor the next takes it on, though it is now idle and over its hard limit.
	agent.Systemctl("restart")
	if unit := expectState(t, agent, worker, "watching"); unit.Size <= unit.HardLimit || !unit.Workers[0].Quiet {
		t.Errorf("want a quiet worker over its hard limit, got %+v", unit)
	}
	agent.Systemctl("stop")
	agent.Never(eventlog.Signal)
	if !rig.Alive(pid) {
		t.Error("the worker was ended")
	}
}
