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

// These scenarios have a worker whose exit reaches something that is not the agent's.

// expectOnlyReported leaks past a hard limit of 80 MiB.
func expectOnlyReported(s *rig.Scenario, agent *rig.Agent, app *rig.App, why string) {
	s.T().Helper()
	agent.Wait("discovered")
	app.Enqueue("LeakJob", rig.Grow(64))
	if exceeded := agent.Wait("limit_exceeded"); !exceeded.Has("message~NOT restarted") {
		s.T().Fatalf("it is restarted: %s", exceeded.Message)
	}
	s.Contains(agent.Wait("unguarded", "gap=only_reported").Message, why)
	agent.Never(eventlog.Signal)
}

func TestLongComposeThatEndsAllAtOneExitIsOnlyReported(t *testing.T) {
	s := rig.New(t)
	docker, app := s.Docker(), s.NewApp(rig.Options{})
	docker.Compose(`
services:
  web: {image: {image}, volumes: {mounts}, command: [sleep, infinity], network_mode: none, stop_grace_period: 1s}
  worker: {image: {image}, volumes: {mounts}, command: {command}, user: app, network_mode: none, environment: {REDIS_URL: {redis}}}
`, map[string]any{"command": app.Command, "redis": "unix://" + s.Redis().Socket})
	s.NewUnit("compose", "WorkingDirectory="+s.Dir, "ExecStart=/usr/bin/docker compose up --abort-on-container-exit").Systemctl("start")

	expectOnlyReported(s, s.StartAgentForContainers("hard_limit: 80MiB"), app, "--abort-on-container-exit")
}

func TestLongSupervisordWithAListenerForExitsIsOnlyReported(t *testing.T) {
	s := rig.New(t)
	app := s.NewApp(rig.Options{})
	config := writeSupervisord(s, map[string]string{"jobs": programOf(s, app, "80MiB") + `
[eventlistener:quit]
events=PROCESS_STATE_EXITED,PROCESS_STATE_FATAL
command=sh -c "echo READY; read line; kill $PPID"`})
	s.NewUnit("supervisor", "ExecStart=/usr/bin/supervisord -c "+config).Systemctl("start")

	expectOnlyReported(s, s.StartAgent(), app, "the event listener quit")
}

func TestLongContainerThatAUnitRunsIsRestartedThroughIt(t *testing.T) {
	t.Parallel()
	for name, variant := range map[string]struct{ option, restart string }{"always": {"", "always"}, "rm": {"--rm", "no"}} {
		t.Run(name, func(t *testing.T) {
			s := rig.New(t)
			docker, app, container := s.Docker(), s.NewApp(rig.Options{}), s.Name+"-w"
			unit := s.NewUnit("jobs", "Restart="+variant.restart, "RestartSec=20", "ExecStartPre=-/usr/bin/docker rm -f "+container, fmt.Sprintf(
				"ExecStart=/usr/bin/docker run %s --name %s --network none --volume %s %s %s %s",
				variant.option, container, strings.Join(docker.Mounts(), " --volume "), strings.Join(app.ContainerOptions(), " "), docker.Image, app.Command))
			unit.Systemctl("start")
			agent := s.StartAgentForContainers("hard_limit: 80MiB", "shutdown_wait: 10m")
			if found := agent.Wait("discovered", "container="+container); !found.Has("message~restarted by systemd") {
				t.Fatal(found.Message)
			}
			invocation := unit.Property("InvocationID")

			leakAndDrain(t, agent, app)
			if unit.Property("InvocationID") == invocation || len(agent.Events("restarted", "message~1 job finished")) != 1 {
				t.Error("the unit was not started again, or the fate of its job is not known")
			}
		})
	}
}

func TestLongKillModeProcessKeepsWhatAJobHasLeft(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Unit: []string{"KillMode=process"}})
	agent := s.StartAgent("hard_limit: 80MiB", "shutdown_wait: 10m")
	daemon := leaveDaemon(worker.App)

	leakAndDrain(t, agent, worker.App)
	expectUndisturbed(t, daemon)
	leakAndDrain(t, agent, worker.App)
	expectUndisturbed(t, daemon)
}

func TestLongCopyFollowsTheOperatorsSignalsToItsUnit(t *testing.T) {
	t.Parallel()
	for _, when := range []string{"drain", "later", "tstp"} {
		t.Run(when, func(t *testing.T) {
			s := rig.New(t)
			worker := s.StartWorker(rig.Options{Args: "-t 2"})
			agent := s.StartAgent("hard_limit: 80MiB", "shutdown_wait: 1h", "standby: auto")
			agent.Wait("discovered")
			report := worker.Enqueue("ReportJob", rig.Grow(64), rig.Block)
			copied := agent.Wait("discovered", "unit="+copyOf(s, worker.Name).Name).Int("pid")
			backup := hold(worker.App, "BackupJob")
			if when == "later" {
				report.Release()
				agent.Wait("restarted")
				worker.WaitQuiet(copied)
			}

			s.Deadline = time.Minute
			if when == "tstp" {
				worker.Systemctl("kill", "--signal=TSTP")
				worker.WaitQuiet(copied)
				return
			}
			worker.Systemctl("stop", "--no-block")
			agent.Wait("standby", "message~has been stopped", "jobs~"+backup.JID, "message~requeued")
			waitRecorded(s, agent, backup.JID)
		})
	}
}
