//go:build guest

package scenarios

import (
	"encoding/json"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/doctor"
	"github.com/memkiller/memkiller/test/vm/rig"
)

// Chatwoot logs no jobs. The database is set in Ruby, so the agent does not find the heartbeat either.
func TestLongJobsThatCannotBeNamedAreNotCalledNone(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Args: "-t 1", Unit: []string{"Restart=always", "Environment=REDIS_URL=" + strings.TrimSuffix(s.Redis().URL, "0") + "5"}, Initializer: fmt.Sprintf(
		`Sidekiq.configure_server { |config| config[:skip_default_job_logging] = true; config.redis = {url: %q} }`, s.Redis().URL)})
	agent := s.StartAgent("shutdown_wait: 1s")
	agent.Wait("discovered")
	old := hold(worker.App, "ReportJob").Wait("start").PID
	hold(worker.App, "BackupJob")
	s.WaitFor("its title to count them", func() bool { return strings.Contains(rig.Title(old), "[2 of 3 busy]") })
	doctor, _ := s.Try(agent.Command("doctor")...)
	s.Contains(doctor, "skip_default_job_logging")
	s.Contains(agent.Run("status", worker.Name), "a job that the agent cannot name")

	s.Contains(agent.Run("restart", worker.Name), "2 jobs cut short and requeued")
	next := worker.WaitReady(old)
	s.WaitFor("both to run again", func() bool { return strings.Contains(rig.Title(next), "[2 of 3 busy]") })
	s.Must(syscall.Kill(next, syscall.SIGKILL))
	s.Contains(agent.Wait("worker_ended").Message, "which jobs were running is unknown")
	s.Deadline = 30 * time.Second
	waitRecorded(s, agent, `"outcome":"died"`)
	s.Contains(agent.Run("history"), "2 requeued, none known to be lost")
}

func TestLongDoctorSeesThatTERMStopsAtAShell(t *testing.T) {
	s := rig.New(t)
	docker, app := s.Docker(), s.NewApp(rig.Options{Args: "-t 5"})
	start := s.WriteFile("start", "#!/bin/sh\n"+app.Command+"\n")
	name := docker.Start("jobs", append(app.ContainerOptions(), "--network", "none", "--stop-timeout", "15"), "sh", "-c", "echo migrated && "+start)
	app.Enqueue("FirstJob").WaitDoneOnce()

	out, _ := s.Try(s.StartAgentForContainers().Command("doctor", "--json")...)
	var report doctor.Report
	s.Must(json.Unmarshal([]byte(out), &report))
	var about []string
	for _, f := range report.Findings {
		if f.Container == name && strings.HasPrefix(f.Check, "stop_") {
			about = append(about, fmt.Sprint(f.Level, " ", f.Check, ": ", f.Message, "; ", f.Fix))
		}
	}
	if len(about) != 1 || !strings.HasPrefix(about[0], "warning stop_signal") || !strings.Contains(about[0], "exec") {
		t.Errorf("doctor says %q", about)
	}
}

func TestLongSystemdsOwnReasonsToEndAWorkerAreNamed(t *testing.T) {
	s := rig.New(t)
	agent := s.StartAgent()
	aged := s.StartWorker(rig.Options{Name: "aged", Unit: []string{"RuntimeMaxSec=70"}})
	stuck := s.StartWorker(rig.Options{Name: "stuck", Unit: []string{"Type=notify", "WatchdogSec=20", "WatchdogSignal=KILL"}})
	agent.Wait("discovered", "unit="+stuck.Name)
	stuck.Freeze()

	s.Contains(agent.Wait("worker_ended", "unit="+stuck.Name).Message, "WatchdogSec=")
	s.Contains(agent.Wait("worker_ended", "unit="+aged.Name).Message, "RuntimeMaxSec=")
}

func TestLongRestartOfDockerIsNotTakenForAnOperatorsStop(t *testing.T) {
	s := rig.Exclusive(t)
	docker, app := s.Docker(), s.NewApp(rig.Options{Args: "-t 1"})
	docker.StartApp("jobs", app, "--restart", "always", "--network", "none")
	agent := s.StartAgentForContainers("hard_limit: 80MiB", "shutdown_wait: 10m")
	agent.Wait("discovered")
	app.Enqueue("ReportJob", rig.Once(rig.Grow(64)), rig.Block)
	agent.Wait("limit_exceeded")

	s.Run("systemctl", "restart", "docker.service")
	if closing := agent.WaitLine("message~requeued", "outcome~e"); !closing.Has("event=restarted") {
		t.Error(closing.Message)
	}
}
