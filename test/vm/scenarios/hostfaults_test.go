//go:build guest

package scenarios

import (
	"regexp"
	"syscall"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/test/vm/rig"
)

// One scenario has all the faults that disturb the whole guest, since every other one waits for it.
func TestLongDrainsOutlastClockJumpsAndRestartsOfSystemd(t *testing.T) {
	s := rig.Exclusive(t)
	workers := startFleet(s, "kept", "dropped")
	kept, dropped := workers[0], workers[1]
	s.Run("systemctl", "start", "dbus.service")
	agent := s.StartAgent("soft_limit: 80MiB", "grace_time: 3s", "shutdown_wait: 1h", "max_concurrent: 2")
	agentPID, old := agent.MainPID(), kept.WaitReady()

	// By the wall clock this grace would take two hours more, and then shutdown_wait none at all.
	keptJob := occupy(kept, "ReportJob")
	bloat(kept)
	agent.Wait("grace_started")
	restoreClock := s.SetClockBack(2 * time.Hour)
	droppedJob, _ := beginDrain(dropped)
	kept.WaitQuiet(old)
	restoreClock()

	s.Run("systemctl", "daemon-reload")
	s.Run("systemctl", "daemon-reexec")
	s.Run("systemctl", "restart", "dbus.service")
	// logind never reconnects, and later scenarios need it.
	t.Cleanup(func() { s.Run("systemctl", "restart", "systemd-logind.service") })
	expectState(t, agent, kept, "quiet")
	expectState(t, agent, dropped, "quiet")

	// The agent can still both command systemd and hear from it.
	dropped.Systemctl("stop", "--no-block")
	droppedJob.Release()
	keptJob.Release()
	agent.Wait("restart_abandoned", "unit="+dropped.Name, "outcome=stopped")
	agent.Wait("restarted", "unit="+kept.Name)
	expectFinishedIn(t, keptJob, old)
	agent.Never(eventlog.Signal, "memwd_explanation~has not begun to stop")
	if pid := agent.MainPID(); pid != agentPID {
		t.Errorf("agent %d was replaced by %d", agentPID, pid)
	}
}

func TestLongFullRingLosesNoCrossingAndNoWorker(t *testing.T) {
	s := rig.New(t)
	leaking, late := s.StartWorker(rig.Options{Name: "jobs-leaking"}), s.NewWorker(rig.Options{Name: "jobs-late"})
	decoys := s.StartDecoys()
	agent := s.StartAgentWith(rig.AgentOptions{Policy: "rules:\n" + s.Rule("jobs", "jobs-*", "hard_limit: 80MiB"), Unit: []string{"WatchdogSec=0"}})

	decoys.WaitHeldBy(agent)
	thaw := agent.Freeze()
	decoys.FillRing()
	decoys.Systemctl("stop")
	leaking.Enqueue("LeakJob", rig.Grow(64)).Wait("done")
	startTogether(s, late)
	thaw()

	agent.Wait("discovered", "unit="+late.Name)
	agent.Wait("restarted", "unit="+leaking.Name)
	if dropped := agentStatus(t, agent, "").DroppedEvents; dropped == 0 {
		t.Error("no record was dropped, so the ring was never full")
	}
}

func TestLongReusedPIDIsNotSignalled(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(patientWorker)
	agent := s.StartAgentWith(rig.AgentOptions{Policy: s.Policy("hard_limit: 80MiB", "shutdown_wait: 1h"), Unit: []string{"WatchdogSec=0"}})
	_, old := beginDrain(worker)

	// The agent wakes up believing in a quiet worker that has no job threads left, which is its cue for TERM.
	thaw := agent.Freeze()
	s.Must(syscall.Kill(old, syscall.SIGKILL))
	s.ReusePID(old)
	thaw()

	agent.Wait("restarted")
	expectUnsignalled(t, old)
}

func TestLongHostNearlyOutOfMemory(t *testing.T) {
	s := rig.Exclusive(t)
	worker := s.StartWorker(patientWorker)
	standby := s.NewWorker(rig.Options{Name: "spare", Queue: worker.Queue})
	keys := []string{"soft_limit: 80MiB", "shutdown_wait: 1h", "standby: " + standby.Name}
	agent := s.StartAgent(append(keys, "grace_time: 1h")...)
	old, agentPID := worker.WaitReady(), agent.MainPID()
	job := occupy(worker, "ReportJob")
	worker.Enqueue("LeakJob", rig.Grow(64)).Wait("done")

	s.TakeHostMemory(120 * rig.MiB)
	agent.Reload(s.Policy(append(keys, "grace_time: 1s")...))
	agent.Wait("standby", "message~without its standby", "message~of memory to spare")
	// Memory that is short but flat is no reason to cut the job.
	worker.WaitQuiet(old)
	if status := agent.Run("status"); !regexp.MustCompile(`TERM within (1h|59m[^,]*)\n`).MatchString(status) {
		t.Errorf("it should have an hour, and no standby:\n%s", status)
	}
	job.Release()

	agent.Wait("restarted")
	expectFinishedIn(t, job, old)
	expectSequence(t, bootsAndQuiets(s), "boot jobs", "quiet jobs", "boot jobs")
	if pid := agent.MainPID(); pid != agentPID {
		t.Errorf("agent %d was replaced by %d", agentPID, pid)
	}
}

func TestLongCoreDrainThatNearsMemoryMaxCutsNoJobUntilTheMemoryIsOut(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Args: patientWorker.Args, Unit: append([]string{"MemoryMax=160M", "MemorySwapMax=0"}, patientWorker.Unit...)})
	agent := s.StartAgent("hard_limit: 80MiB", "shutdown_wait: 1h")
	nearing := worker.Enqueue("NearingJob", rig.Block, growTo(140))
	nearing.Wait("blocked")
	fatal := worker.Enqueue("FatalJob", rig.Block, rig.Once(rig.Grow(64)))
	fatal.Wait("blocked")
	old := worker.WaitReady()
	bloat(worker)
	agent.Wait("signal", "memwd_signal=TSTP")
	expectState(t, agent, worker, "quiet")

	nearing.Release()
	expectFinishedIn(t, nearing, old)
	agent.Never(eventlog.Signal, "memwd_signal=TERM")

	fatal.Release()
	agent.Wait("out_of_memory", "message~MemoryMax of 160 MiB")
	fatal.Wait("done")
	agent.Never(eventlog.OOMKill)
	agent.Wait("restarted")
	worker.WaitReady(old)
}
