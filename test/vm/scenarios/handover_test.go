//go:build guest

package scenarios

import (
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/test/vm/rig"
)

// killAgentWhenQuiet leaves the agent no time to record a drain after its TSTP.
const killAgentWhenQuiet = `
Sidekiq.configure_server do |config|
  config.on(:quiet) { Process.kill("KILL", File.read("#{App::DIR}/agent.pid").to_i) }
end
`

func TestLongCoreKilledAgentGoesOnFromEveryPhase(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{
		Args: patientWorker.Args, Unit: append([]string{"User=root"}, patientWorker.Unit...),
		Initializer: killAgentWhenQuiet + waitForBootGate,
	})
	old := worker.WaitReady()
	agent := s.StartAgentWith(rig.AgentOptions{Policy: s.Policy("soft_limit: 80MiB", "grace_time: 1h"), Unit: staysDown})
	job := occupy(worker, "ReportJob")

	bloat(worker)
	sequence := "correlation_id=" + agent.Wait("grace_started").Fields["correlation_id"]
	graceEnds := expectState(t, agent, worker, "grace").Deadline
	agent.Crash()
	agent.Systemctl("start")
	expectSameInstant(t, "the end of grace", expectState(t, agent, worker, "grace").Deadline, graceEnds)

	agent.Run("pause", "--for", "1h")
	agent.Reload(s.Policy("soft_limit: 80MiB", "grace_time: 1s", "shutdown_wait: 5s"))
	agent.Wait("queued", sequence)
	agent.Crash()
	agent.Systemctl("start")
	expectState(t, agent, worker, "queued")

	s.WriteFile("agent.pid", strconv.Itoa(agent.MainPID()))
	s.Try(agent.Command("resume")...) // The agent may die before it has answered.
	agent.WaitProperty("ActiveState", "failed")
	s.Contains(s.ReadFile(stateFiles(s, agent)[0]), `"version":3`, `"state":"quiet"`)
	agent.Systemctl("start")
	agent.Wait("resumed_drain", "state=quiet", sequence)

	agent.Wait("signal", "memwd_signal=TERM", sequence)
	agent.Crash()
	agent.Systemctl("start")
	agent.Wait("resumed_drain", "state=stopping", sequence)

	// With no agent, the worker exits, nothing starts its unit, and another process gets its pid.
	agent.Crash()
	job.Release()
	worker.WaitProperty("ActiveState", "inactive")
	s.ReusePID(old)
	openGate := holdBoots(s)
	agent.Systemctl("start")
	agent.Wait("unit_start", sequence)

	worker.WaitProperty("ActiveState", "active")
	agent.Crash()
	openGate()
	worker.WaitReady(old)
	agent.Systemctl("start")
	agent.Wait("resumed_drain", "state=starting", sequence)
	agent.Wait("restarted", sequence)

	expectFinishedIn(t, job, old)
	expectUnsignalled(t, old)
	expectSequence(t, bootsAndQuiets(s), "boot jobs", "quiet jobs", "boot jobs")
	if len(agent.Events("limit_exceeded", sequence)) == 0 || len(agent.Events("grace_started")) != 1 {
		t.Errorf("want a limit_exceeded, and one grace_started")
	}
}

// expectSameInstant allows for the error of reading two clocks. A timer that began anew is off by
// the seconds that an agent takes to start.
func expectSameInstant(t *testing.T, what string, got, want time.Time) {
	t.Helper()
	if want.IsZero() || got.Sub(want).Abs() > 500*time.Millisecond {
		t.Errorf("%s moved from %v to %v", what, want, got)
	}
}

func expectUnsignalled(t *testing.T, heir int) {
	t.Helper()
	if state := rig.ProcessStatus(heir, "State"); !strings.HasPrefix(state, "S") {
		t.Errorf("the process that reuses pid %d is in state %q", heir, state)
	}
}

func TestLongRestartedAgentHandsOverAndStoppedAgentFinishes(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Args: "-t 1"})
	// The drain outlasts this stop timeout, so the agent has to ask systemd for more.
	agent := s.StartAgentWith(rig.AgentOptions{Policy: s.Policy("hard_limit: 80MiB", "shutdown_wait: 1h"), Unit: []string{"TimeoutStopSec=20"}})
	job, old := beginDrain(worker)

	agent.Systemctl("restart")
	agent.Wait("resumed_drain", "state=quiet")
	expectState(t, agent, worker, "quiet")
	agent.Never(eventlog.Signal, "memwd_signal=TERM")

	agent.Systemctl("stop")
	if result, state := agent.Property("Result"), worker.Property("ActiveState"); result != "success" || rig.Alive(old) || state != "active" {
		t.Fatalf("the agent stopped with %q; the quiet worker is alive: %t; its unit is %s", result, rig.Alive(old), state)
	}
	job.Release()
	if pid := job.Wait("done").PID; pid == old {
		t.Errorf("the job was to go back to Redis, but finished in the old worker")
	}
}

func TestLongUpgradeAndRemovalDuringADrain(t *testing.T) {
	s := rig.Exclusive(t)
	worker := s.StartWorker(patientWorker)
	agent := s.InstallPackage()
	agent.Reload(s.Policy("hard_limit: 80MiB", "shutdown_wait: 1h"))
	job, old := beginDrain(worker)

	s.Run("dpkg", "--install", rig.Uploaded("memkiller.deb"))
	agent.Wait("resumed_drain", "state=quiet")

	removal := exec.CommandContext(t.Context(), "dpkg", "--remove", "memkiller")
	s.Must(removal.Start())
	agent.Wait("stopping", "message~finishing")
	job.Release()
	s.Must(removal.Wait())

	worker.WaitReady(old)
	expectFinishedIn(t, job, old)
	expectSequence(t, bootsAndQuiets(s), "boot jobs", "quiet jobs", "boot jobs")
	if state := agent.Property("ActiveState"); state != "inactive" {
		t.Errorf("the removed agent is %s", state)
	}
}

func TestLongFullDisksDoNotStopARestart(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{})
	agent := s.NewAgent(rig.AgentOptions{Policy: s.Policy("hard_limit: 80MiB")})
	s.FillDisk(agent.StateDir)
	s.FillDisk(agent.RuntimeDir)
	agent.Systemctl("start")

	job, old := beginDrain(worker)
	job.Release()
	agent.Wait("restarted")
	expectFinishedIn(t, job, old)
	agent.Wait("warning", "message~the state cannot be stored", "message~no space left")
	agent.Wait("warning", "message~missing from the history", "message~no space left")
}

func TestLongAgentKilledWhileItStopsLeavesNoWorkerQuiet(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(patientWorker)
	agent := s.StartAgent("hard_limit: 80MiB", "shutdown_wait: 1h")
	job, old := beginDrain(worker)

	pid := agent.MainPID()
	agent.Systemctl("stop", "--no-block")
	agent.Wait("stopping", "message~finishing")
	s.Must(syscall.Kill(pid, syscall.SIGKILL))
	job.Release()

	expectFinishedIn(t, job, old)
	worker.WaitReady(old)
	s.WaitFor("the agent's unit to stop", func() bool { return agent.Property("ActiveState") != "deactivating" })
}
