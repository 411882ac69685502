//go:build guest

package scenarios

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/test/vm/rig"
)

// The worker starts after an agent that never polls, boots slowly, and is two shells away from
// the main process of a unit that does not count its memory.
func TestLongCoreWorkerIsFoundBehindWrappers(t *testing.T) {
	s := rig.New(t)
	agent := s.StartAgent("hard_limit: 80MiB", "check_interval: 1h", "shutdown_wait: 10m")
	script := s.WriteFile("start", "#!/bin/bash\n\"$@\"\nexit\n")
	worker := s.StartWorker(rig.Options{
		Name: "any-name", BootDelay: 3 * time.Second,
		ExecStart: "/bin/sh -c '" + script + " {}; exit'", Unit: []string{"MemoryAccounting=no"},
	})
	old, wrapper := worker.WaitReady(), worker.MainPID()
	agent.Wait("discovered", "unit="+worker.Name, fmt.Sprint("pid=", old))
	worker.WaitProperty("MemoryAccounting", "true")

	job := worker.Enqueue("LeakJob", rig.Spawn("sleep", "infinity"), rig.Grow(64), rig.Block)
	subprocess := job.Wait("spawned").Child
	event := agent.Wait("limit_exceeded", fmt.Sprint("pid=", old))
	worker.WaitQuiet(old)

	if current := event.Int("memory_current_bytes"); current < 30*rig.MiB {
		t.Errorf("memory_current_bytes is %d", current)
	}
	for _, pid := range []int{wrapper, subprocess} {
		if state := rig.ProcessStatus(pid, "State"); !rig.Alive(pid) || strings.HasPrefix(state, "T") {
			t.Errorf("%q, which is no worker, is in state %q", rig.Title(pid), state)
		}
	}
	job.Release()
	agent.Wait("restarted")
	job.WaitDoneOnce()
	if rig.Alive(wrapper) || rig.Alive(subprocess) {
		t.Errorf("wrapper %d or subprocess %d outlived the restart", wrapper, subprocess)
	}
}

func TestCoreUnitThatHoldsAnotherProgramIsNeverRestarted(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{ExecStart: `/bin/sh -c 'redis-server --port 0 --unixsocket ../database.sock --save "" & {} & wait'`})
	agent := s.StartAgent("hard_limit: 80MiB")
	pid, invocation := worker.WaitReady(), worker.Property("InvocationID")
	agent.Wait("warning", "unit="+worker.Name, "message~never restarted")

	worker.Enqueue("LeakJob", rig.Grow(64)).WaitDoneOnce()

	agent.Wait("limit_exceeded", "message~NOT restarted")
	if got := worker.Enqueue("LaterJob", rig.Sleep(3*time.Second)).WaitDoneOnce().PID; got != pid || worker.Property("InvocationID") != invocation {
		t.Errorf("worker %d was replaced by %d, or its unit restarted", pid, got)
	}
	agent.Never(eventlog.Signal)
}

func TestLongCoreAgentPollsWhereBPFCannotLoad(t *testing.T) {
	s := rig.New(t)
	agent := s.StartAgentWith(rig.AgentOptions{
		Policy: s.Policy("hard_limit: 80MiB", "check_interval: 2s", "shutdown_wait: 10m"),
		Unit:   []string{"CapabilityBoundingSet=~CAP_BPF CAP_PERFMON"},
	})
	agent.Wait("polling", "severity=WARN", "message~CAP_BPF")
	worker := s.StartWorker(rig.Options{})
	old := worker.WaitReady()
	agent.Wait("discovered", "unit="+worker.Name)

	worker.Enqueue("LeakJob", rig.Grow(64)).WaitDoneOnce()

	agent.Wait("limit_exceeded", "reason=rss_memory_hard_limit")
	agent.Wait("restarted")
	worker.WaitReady(old)
}
