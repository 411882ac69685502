//go:build guest

package scenarios

import (
	"fmt"
	"io"
	"net"
	"os"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/test/vm/rig"
)

func installCluster(s *rig.Scenario, app *rig.App) (program string) {
	return s.WriteFile(app.Dir+"/bin/sidekiq-cluster", deploymentFile(s, "sidekiq-cluster"))
}

// writeRunitService writes a service below the scenario's folder "service".
func writeRunitService(s *rig.Scenario, name string, lines ...string) {
	s.WriteFile("service/"+name+"/run", "#!/bin/sh\n"+strings.Join(lines, "\n")+"\n")
}

func runitPID(s *rig.Scenario, name string) (pid int) {
	s.WaitFor("runit to start "+name, func() bool {
		text, _ := os.ReadFile(s.Dir + "/service/" + name + "/supervise/pid")
		_, err := fmt.Sscan(string(text), &pid)
		return err == nil
	})
	return pid
}

// cgroupOfProcess returns the path of a process's cgroup.
func cgroupOfProcess(s *rig.Scenario, pid int) string {
	return strings.TrimSpace(strings.TrimPrefix(s.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid)), "0::"))
}

func TestLongGitLabFromSourceDrainsTheWholeCluster(t *testing.T) {
	s := rig.New(t)
	app := s.NewApp(rig.Options{Name: "gitlab-sidekiq", BootMiB: 20, Initializer: fmt.Sprintf("ENV['REDIS_URL'] = %q", s.Redis().URL)})
	s.WriteFile(app.Dir+"/config/resque.yml", "production:\n  url: unix:/absent.sock\n")
	s.WriteFile(app.Dir+"/config/redis.queues.yml", "production:\n  url: unix:"+s.Redis().Socket+"\n")
	unit := s.NewUnit("gitlab-sidekiq", "Type=simple", "User=app", "WorkingDirectory="+app.Dir, "Restart=on-failure", "RestartSec=1",
		"Environment=SIDEKIQ_MEMORY_KILLER_MAX_RSS=2000000", "StandardOutput=append:"+s.Dir+"/sidekiq.log", fmt.Sprintf("ExecStart=%s %s spare", installCluster(s, app), app.Queue))
	unit.Systemctl("start")
	first := app.WaitReady()
	second := app.WaitReady(first)
	const limit = 95 * rig.MiB
	if sum := rig.RSS(first) + rig.RSS(second); sum <= limit {
		t.Fatalf("the workers should be over the limit together, and have %d bytes", sum)
	}
	agent := s.StartAgent("hard_limit: 95MiB", "shutdown_wait: 10m")
	agent.Wait("warning", "message~GITLAB_MEMORY_WATCHDOG_ENABLED=false")
	waitRegistered(s, 2)
	agent.Never(eventlog.LimitExceeded)

	leaking := app.Enqueue("LeakJob", rig.Grow(64), rig.Block)
	event := agent.Wait("limit_exceeded", fmt.Sprint("pid=", leaking.Wait("start").PID), "worker_id=sidekiq_0")
	expectRunning(t, event, leaking)
	app.WaitQuiet(first)
	app.WaitQuiet(second)
	expectUndisturbed(t, unit.MainPID())
	leaking.Release()
	agent.Wait("restarted")
	leaking.WaitDoneOnce()
	app.WaitReady(first, second, app.WaitReady(first, second))
	if events, restarts := agent.Events("limit_exceeded"), agent.Events("restarted"); len(events) != 1 || len(restarts) != 1 {
		t.Errorf("%d events and %d restarts, want one of each", len(events), len(restarts))
	}
	agent.Never(eventlog.Signal, "memwd_signal=KILL")
}

// GitLab's watchdog has no limit of its own, so the built-in rule does not make way for it.
func TestLongGitLabFromSourceWithNoLimitIsGuarded(t *testing.T) {
	s := rig.Exclusive(t)
	worker := s.StartWorker(rig.Options{Unit: []string{"Environment=ENABLE_SIDEKIQ_CLUSTER=1"}})
	agent := s.StartAgentWith(rig.AgentOptions{Policy: "defaults: {hard_limit: 80MiB}"})

	bloat(worker)
	if event := agent.Wait("limit_exceeded"); !event.Has("dry_run=false") {
		t.Fatal(event.Message)
	}
	agent.Wait("restarted")
}

// Omnibus's limits, log and Redis are found at their real paths, so the rule names none of them.
func TestOmnibusIsPlacedAndReplacedByRunit(t *testing.T) {
	s := rig.New(t)
	const variables, working, logs = "/opt/gitlab/etc/gitlab-rails/env", "/var/opt/gitlab/gitlab-rails/working", "/var/log/gitlab/sidekiq"
	removeGitLab := func() { s.Run("rm", "-rf", "/opt/gitlab", "/var/opt/gitlab", "/var/log/gitlab") }
	removeGitLab()
	t.Cleanup(removeGitLab)
	s.Run("mkdir", "-p", working, logs, "/var/opt/gitlab/redis")
	s.Must(os.Symlink(s.Redis().Socket, "/var/opt/gitlab/redis/redis.socket"))
	s.WriteFile(variables+"/GITLAB_MEMORY_WATCHDOG_ENABLED", "false")
	// A worker passes this only if what it allocated before it was placed is counted.
	s.WriteFile(variables+"/SIDEKIQ_MEMORY_KILLER_HARD_LIMIT_RSS", "112640")

	app := s.NewApp(rig.Options{BootMiB: 40, Initializer: fmt.Sprintf("ENV['REDIS_URL'] = %q\n%s", s.Redis().URL, deploymentFile(s, "gitlab_log.rb"))})
	writeRunitService(s, "sidekiq", "cd "+working, "exec 2>&1",
		fmt.Sprintf("exec chpst -e %s -P -U app:app -u app:app \\\n  %s --timeout 25 %s", variables, installCluster(s, app), app.Queue))
	writeRunitService(s, "sidekiq/log", "exec svlogd "+logs)
	writeRunitService(s, "postgresql", "exec chpst -P -u app sleep infinity")
	unit := s.NewUnit("gitlab-runsvdir", "ExecStart=/usr/bin/runsvdir -P "+s.Dir+"/service", "Restart=always", "TasksMax=4915", "Delegate=memory cpu")
	unit.Systemctl("start")
	worker, database, origin := app.WaitReady(), runitPID(s, "postgresql"), unit.Property("ControlGroup")
	agent := s.StartAgent("measure: anon", "shutdown_wait: 10m")
	agent.Wait("warning", "message~kind: puma")

	for range 2 {
		agent.Wait("placed")
		scope := cgroupOfProcess(s, worker)
		if path.Ext(scope) != ".scope" || path.Dir(scope) != path.Dir(origin) || cgroupOfProcess(s, runitPID(s, "sidekiq")) != scope {
			t.Fatalf("the worker of %s is in %s", origin, scope)
		}
		s.Contains(s.Run("systemctl", "show", "-pBindsTo", "-pTasksMax", path.Base(scope)), "BindsTo="+unit.Name, "TasksMax=4915")
		daemon := leaveDaemon(app)
		leakAndDrain(t, agent, app)
		s.WaitFor("the job's daemon to be gone", func() bool { return !rig.Alive(daemon) })
		worker = app.WaitReady(worker)
	}
	if runitPID(s, "postgresql") != database || cgroupOfProcess(s, database) != origin {
		t.Error("the database was restarted or moved")
	}
	agent.Never(eventlog.Warning, "message~timeout")
	expectUnrevealed(t, agent, unit.Name, "secret-argument")

	agent.Wait("placed")
	unit.Systemctl("stop")
	s.WaitFor("the placed worker to end with its unit", func() bool { return !rig.Alive(worker) })
}

// This worker also has no log, and a Redis that never answers.
func TestLongSharedUnitWithALimitIsSignalledInPlace(t *testing.T) {
	s := rig.New(t)
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	s.Must(err)
	defer silent.Close()
	gaveUp := make(chan time.Time, 64)
	go func() {
		for conn, err := silent.Accept(); err == nil; conn, err = silent.Accept() {
			_, _ = io.Copy(io.Discard, conn)
			gaveUp <- time.Now()
			conn.Close()
		}
	}()

	app := s.NewApp(rig.Options{})
	writeRunitService(s, "sidekiq", "cd "+app.Dir, "exec chpst -u app "+app.Command+" >/dev/null")
	writeRunitService(s, "database", "exec chpst -u app sleep infinity")
	unit := s.NewUnit("runsvdir", "ExecStart=/usr/bin/runsvdir -P "+s.Dir+"/service", "MemoryMax=1G", "Environment="+strings.Join(app.Environment, " "))
	unit.Systemctl("start")
	old, database := app.WaitReady(), runitPID(s, "database")
	agent := s.StartAgent("hard_limit: 80MiB", "shutdown_wait: 10m", "redis_url: redis://"+silent.Addr().String())

	s.WaitFor("the agent's first try of Redis to end", func() bool { return len(gaveUp) > 0 })
	<-gaveUp
	child := app.Enqueue("SpawnJob", rig.Spawn("setsid", "sleep", "infinity")).Wait("spawned").Child
	leaking := app.Enqueue("LeakJob", rig.Grow(64), rig.Block)
	quieted := agent.Wait("signal", "memwd_signal=TSTP")
	agent.Wait("limit_exceeded", "running_jobs=null")
	agent.Wait("warning", "message~set log_file", "message~no answer in time")
	s.WaitFor("the agent to give up on Redis", func() bool { return len(gaveUp) > 0 })
	if at := <-gaveUp; !quieted.Time.Before(at) {
		t.Errorf("TSTP came at %v, after the wait for Redis ended at %v", quieted.Time, at)
	}
	expectUndisturbed(t, child)
	leaking.Release()
	agent.Wait("restarted")
	s.WaitFor("the subprocess to be gone", func() bool { return !rig.Alive(child) })

	if group := cgroupOfProcess(s, app.WaitReady(old)); group != unit.Property("ControlGroup") || runitPID(s, "database") != database {
		t.Errorf("the worker is in %s, or the database was restarted", group)
	}
	agent.Never(eventlog.Placed)
	agent.Never(eventlog.Warning, "message~timeout")
}
