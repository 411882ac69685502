//go:build guest

package scenarios

import (
	"fmt"
	"path"
	"strings"
	"testing"

	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/test/vm/rig"
)

func TestLongDependentUnitsAreUpAfterARestart(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Args: "-t 5", Unit: []string{"TimeoutStopSec=3"}})
	agent := s.StartAgent("hard_limit: 80MiB", "shutdown_wait: 1s")
	// They start after the agent has inspected the worker's unit.
	dependent := func(name, setting, on string) *rig.Unit {
		unit := s.NewUnit(name, "ExecStart=/bin/sleep infinity", "[Unit]", setting+"="+on, "After="+on)
		unit.Systemctl("start")
		return unit
	}
	bound, web, part := dependent("bound", "BindsTo", worker.Name), dependent("web", "Requires", worker.Name), dependent("part", "PartOf", worker.Name)
	indirect, stopped := dependent("indirect", "Requires", bound.Name), dependent("stopped", "BindsTo", worker.Name)
	report, _ := s.Try(agent.Command("doctor")...)
	s.Contains(report, bound.Name, web.Name, part.Name, indirect.Name)
	stopped.Systemctl("stop")
	untouched := []int{web.MainPID(), part.MainPID()}

	expectUp := func() {
		t.Helper()
		agent.Wait("restarted")
		bound.WaitProperty("ActiveState", "active")
		indirect.WaitProperty("ActiveState", "active")
		expectUndisturbed(t, untouched...)
		if state := stopped.Property("ActiveState"); state != "inactive" {
			t.Errorf("the unit that its operator had stopped is %s", state)
		}
	}
	job, _ := beginDrain(worker)
	expectUp()
	job.Release()
	job.Wait("done")
	agent.Reload(s.Policy("hard_limit: 80MiB", "shutdown_wait: 10m"))
	bloat(worker)
	expectUp()
}

func TestCorePlacementKeepsTheOOMPolicyAndTheStopSignal(t *testing.T) {
	s := rig.New(t)
	app := s.NewApp(rig.Options{})
	writeRunitService(s, "sidekiq", "cd "+app.Dir, "exec chpst -u app "+app.Command)
	writeRunitService(s, "database", "exec chpst -u app sleep infinity")
	unit := s.NewUnit("runsvdir", "ExecStart=/usr/bin/runsvdir -P "+s.Dir+"/service", "Delegate=memory", "KillSignal=SIGINT", "SendSIGHUP=yes",
		"Environment="+strings.Join(app.Environment, " "))
	unit.Systemctl("start")
	worker := app.WaitReady()
	s.StartAgent("hard_limit: 1GiB").Wait("placed")

	settings := s.Run("systemctl", "show", "-pOOMPolicy", "-pKillSignal", "-pSendSIGHUP", path.Base(cgroupOfProcess(s, worker)))
	s.Contains(settings, "KillSignal=2", "SendSIGHUP=yes")
	// An older systemd has no OOM policy for a scope, and lets it go on.
	if strings.Contains(settings, "OOMPolicy=") {
		s.Contains(settings, "OOMPolicy=continue")
	}
}

// systemd's restart would send this unit KILL, which skips the app's own shutdown.
func TestLongIdleWorkerGetsTERMWhateverItsRestartKillSignal(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Unit: []string{"RestartKillSignal=SIGKILL"}})
	agent := s.StartAgent("hard_limit: 80MiB", "shutdown_wait: 10m")

	bloat(worker)
	agent.Wait("restarted")
	s.Contains(s.ReadFile(s.Dir+"/records"), `"stage":"shutdown"`)
}

func TestLongRunningServiceNamedAsStandbyIsLeftRunning(t *testing.T) {
	s := rig.New(t)
	s.Deadline += restart.StartTimeout
	worker := s.StartWorker(rig.Options{})
	database := s.NewUnit("database", "ExecStart=/bin/sleep infinity")
	database.Systemctl("start")
	pid := database.MainPID()
	agent := s.StartAgent("soft_limit: 80MiB", "grace_time: 1s", "standby: "+database.Name)

	bloat(worker)
	agent.Wait("restarted")
	// An agent that is stopped first does all that it still means to do.
	agent.Systemctl("stop")
	expectUndisturbed(t, pid)
}

// su moves the worker into a session's scope, which has a new name each time.
func TestLongWorkerInASessionIsReplacedOnlyByItsOwnSuccessor(t *testing.T) {
	s := rig.Exclusive(t)
	inSession := func(name string) *rig.Worker {
		app := s.NewApp(rig.Options{Name: name, Initializer: `sleep 0.25 while App::NAME == "jobs" && File.exist?("#{App::DIR}/boot-gate")`})
		command := fmt.Sprintf(`ExecStart=/bin/su - app -c "cd %s && %s %s"`, app.Dir, strings.Join(app.Environment, " "), app.Command)
		return &rig.Worker{App: app, Unit: s.NewUnit(name, command, "Restart=always")}
	}
	worker, unrelated := inSession("jobs"), inSession("unrelated")
	t.Cleanup(func() { s.Try("pkill", "-KILL", "-u", "app") })
	worker.Systemctl("start")
	old := worker.WaitReady()
	agent := s.StartAgentWith(rig.AgentOptions{Policy: `rules: [{name: sessions, units: ["session-*.scope"], restart: signal, hard_limit: 80MiB}]`})
	agent.Wait("discovered", fmt.Sprint("pid=", old))

	open := holdBoots(s)
	bloat(worker)
	agent.Wait("drained")
	unrelated.Systemctl("start")
	agent.Wait("discovered", fmt.Sprint("pid=", unrelated.WaitReady()))
	open()

	replacement := worker.WaitReady(old)
	if restarted := agent.Wait("restarted"); restarted.Int("pid") != replacement || restarted.Int("memwd_rss_bytes") < 20*rig.MiB {
		t.Errorf("want the size of worker %d, got pid %d: %s", replacement, restarted.Int("pid"), restarted.Message)
	}
}
