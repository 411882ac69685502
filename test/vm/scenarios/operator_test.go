//go:build guest

package scenarios

import (
	"slices"
	"strings"
	"testing"

	"github.com/memkiller/memkiller/test/vm/rig"
)

func TestLongOperatorWinsDuringADrain(t *testing.T) {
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
		"deploy with no agent": {command: "restart", agentDown: true, event: []string{"restart_abandoned", "outcome=superseded"}},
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
			if slices.Contains(c.event, "outcome=superseded") && !c.agentDown {
				// If the job ended first, the agent would ask for the restart too, and count it as its own.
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
			sequence, state := []string{"boot jobs", "quiet jobs"}, "inactive"
			if c.command == "restart" {
				sequence, state = append(sequence, "boot jobs"), "active"
			}
			expectSequence(t, bootsAndQuiets(s), sequence...)
			if got, starts := worker.Property("ActiveState"), len(worker.Lines("job_type=start", "job_result=done")); got != state || starts != len(sequence)-1 {
				t.Errorf("the unit is %s after %d starts; want %s after %d", got, starts, state, len(sequence)-1)
			}
		})
	}
}
