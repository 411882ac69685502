//go:build guest

package scenarios

import (
	"fmt"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/lease"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/test/vm/rig"
)

// Each agent stands for a host, and guards one worker. Both find the lease's Redis from their worker.
func TestLeaseBoundsRestartsAcrossHosts(t *testing.T) {
	s := rig.New(t)
	workers := startFleet(s, "east", "west")
	east, west := workers[0], workers[1]
	startHost := func(name string) *rig.Agent {
		rule := s.Rule("jobs", name+".service", "soft_limit: 80MiB", "grace_time: 1s", "shutdown_wait: 1h", "lease: {}")
		return s.StartAgentWith(rig.AgentOptions{Name: name + "-agent", Policy: "rules:\n" + rule, Unit: staysDown})
	}
	eastAgent, westAgent := startHost("east"), startHost("west")

	eastJob, _ := beginDrain(east)
	eastAgent.Wait("lease", "held=true")
	westPID := west.WaitReady()
	occupy(west, "ReportJob")
	bloat(west)
	westAgent.Wait("waiting", "waiting_for="+string(restart.ForLease))

	// Only renewal keeps a slot past its expiry.
	waiting := time.Now()
	s.WaitFor("the first slot to outlast its expiry", func() bool {
		expectState(t, westAgent, west, "queued")
		time.Sleep(time.Second)
		return time.Since(waiting) > lease.Expiry+2*time.Second
	})
	eastJob.Release()
	westAgent.Wait("lease", "held=true")
	west.WaitQuiet(westPID)

	// The host that now holds the slot dies.
	bloat(east)
	eastAgent.Wait("restarted")
	eastAgent.Wait("grace_started")
	eastAgent.Wait("grace_started")
	s.WaitFor("the first host to wait in turn", func() bool {
		return agentStatus(t, eastAgent, east.Name).Units[0].Waiting == string(restart.ForLease)
	})
	westAgent.Crash()
	eastAgent.Wait("lease", "held=true")
	eastAgent.Wait("restarted")
	expectStory(t, lifeStory(s)[2:], "quiet east", "boot east", "quiet west", "quiet east", "boot east")
}

func TestUnreachableLeaseFallsBackToTheLocalBound(t *testing.T) {
	s := rig.New(t)
	workers := startFleet(s, "first", "second")
	first, second := workers[0], workers[1]
	agent := s.StartAgent("soft_limit: 80MiB", "grace_time: 1s", "shutdown_wait: 1h", fmt.Sprintf(`lease: {redis_url: "unix://%s/no-redis.sock"}`, s.Dir))
	pid, job := first.WaitReady(), occupy(first, "ReportJob")
	bloat(first)
	waiting := agent.Wait("waiting", "unit="+first.Name, "waiting_for="+string(restart.ForLease))
	bloat(second)
	agent.Wait("waiting", "unit="+second.Name, "waiting_for="+string(restart.ForSlot))

	gaveUp := agent.Wait("lease", "unit="+first.Name, "held=false", "severity=WARN", "message~max_concurrent")
	if waited := gaveUp.Since(waiting); waited < lease.UnreachableWait-2*time.Second {
		t.Errorf("the agent gave up on Redis after %v", waited)
	}
	first.WaitQuiet(pid)
	expectState(t, agent, second, "queued")
	job.Release()
	agent.Wait("restarted", "unit="+first.Name)
	agent.Wait("waiting", "unit="+second.Name, "waiting_for="+string(restart.ForLease))
}
