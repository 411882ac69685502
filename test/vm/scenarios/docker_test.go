//go:build guest

package scenarios

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/test/vm/rig"
)

// hold has a job run until it is released.
func hold(app *rig.App, class string) *rig.Job {
	job := app.Enqueue(class, rig.Block)
	job.Wait("blocked")
	return job
}

// startCompose lays a project out as Mastodon does: tini, "restart: always", a health check, and Redis on an internal network.
func startCompose(s *rig.Scenario, o rig.Options, labels ...string) (docker *rig.Engine, app *rig.App, compose func(...string) string) {
	docker, redis := s.Docker("com.docker.compose.project="+s.Name, "com.docker.compose.service=worker"), s.RedisInContainer()
	app = s.NewApp(o)
	s.WriteFile(".env.production", "REDIS_HOST=redis\nREDIS_PORT=6379\nREDIS_URL=redis://redis:6379/0\n")
	compose = docker.Compose(`
services:
  redis: {image: {image}, volumes: {mounts}, command: {redis}, networks: [internal_network], stop_grace_period: 1s}
  worker:
    image: {image}
    volumes: {mounts}
    entrypoint: [/usr/bin/tini, "--"]
    command: {command}
    working_dir: {dir}
    user: app
    env_file: .env.production
    restart: always
    mem_limit: 250m
    labels: {labels}
    depends_on: [redis]
    networks: [external_network, internal_network]
    healthcheck: {test: [CMD-SHELL, "ps aux | grep '[s]idekiq' || false"], interval: 20s}
networks:
  external_network:
  internal_network: {internal: true}
`, map[string]any{"redis": redis, "command": app.Command, "dir": app.Dir, "labels": append([]string{}, labels...)})
	compose("up", "--detach")
	s.WaitForRedis()
	return docker, app, compose
}

func TestComposeWorkerIsKeptFromItsMemoryLimit(t *testing.T) {
	s := rig.New(t)
	docker, app, _ := startCompose(s, rig.Options{}, "memkiller.grace_tim=5m")
	name := s.Name + "-worker-1"
	agent := s.StartAgentForContainers()
	agent.Wait("discovered", "container="+name, "unit=docker-"+docker.Inspect(name, "{{.Id}}")+".scope", "message~restarted by docker", "kill_after_s=27")
	agent.Wait("warning", "container="+name, "message~did you mean memkiller.grace_time?")
	agent.Wait("warning", "container="+name, "message~stop_grace_period: 30s")

	expectLeakOfAppCostsNoJob(t, s, agent, app)
	exceeded := agent.Events("limit_exceeded")[0]
	s.Contains(exceeded.Message, "left of the memory limit of 250 MiB")
	s.Contains(exceeded.Fields["running_jobs_source"], "log+redis")
	s.Contains(agent.Run("history", name), name, "3 requeued")
}

func TestLongNoPolicyAndThreeLabelsCostTheJobsNothing(t *testing.T) {
	s := rig.Exclusive(t)
	docker, app, compose := startCompose(s, rig.Options{Args: "-t 5"}, "memkiller.soft_limit=80MiB", "memkiller.grace_time=1s", "memkiller.standby=auto")
	name := s.Name + "-worker-1"
	agent := s.InstallPackage()
	agent.Wait("discovered", "container="+name)
	long := app.Enqueue("BackupJob", rig.Sleep(90*time.Second))
	old := long.Wait("start").Host
	app.Enqueue("LeakJob", rig.Grow(64))

	agent.Wait("discovered", "container=memkiller-standby1-"+name)
	if listed := docker.Containers("label=com.docker.compose.project=" + s.Name); len(listed) != 2 || strings.Contains(compose("up", "--detach"), "standby") {
		t.Errorf("Compose takes the copy for its own: %v", listed)
	}
	timeNewJobsUntilCopyStops(t, agent, app)
	if long.WaitDoneOnce().Host != old {
		t.Error("the long job has not finished where it began")
	}
	// oom_guard may begin the drain while the leaking job still runs, so the restart has one job or two.
	agent.Wait("restarted", "message~ finished")
	waitRecorded(s, agent, fmt.Sprintf(`{"jid":%q,"worker_class":"BackupJob","fate":"finished"}`, long.JID))
	s.WaitFor("the copy to be removed", func() bool { return len(docker.Containers()) == 2 })
}

// The worker has its jobs on a socket, so its only server on Redis's port is the cache.
func TestLongRulesRedisIsNotMistakenForAContainersCache(t *testing.T) {
	s := rig.New(t)
	docker := s.Docker()
	start := func(name string, command ...string) (address string) {
		return docker.Inspect(docker.Start(name, nil, command...), "{{.NetworkSettings.Networks.bridge.IPAddress}}")
	}
	cache, jobs := start("cache", "redis-server", "--protected-mode", "no", "--save", ""), start("redis", s.RedisInContainer()...)
	s.WaitForRedis()
	app := s.NewApp(rig.Options{Initializer: fmt.Sprintf("require 'socket'\nsleep 0.1 until ($cache = TCPSocket.new(%q, 6379) rescue nil)", cache)})
	docker.StartApp("jobs", app, "--restart", "always", "--memory", "250m", "--memory-swap", "250m")
	agent := s.StartAgentForContainers("redis_url: redis://" + jobs + ":6379")
	agent.Wait("discovered")

	expectLeakOfAppCostsNoJob(t, s, agent, app)
	s.Contains(agent.Events("limit_exceeded")[0].Fields["running_jobs_source"], "redis")
}

func TestLongEachRestartPolicyOfDocker(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"always", "unless-stopped", "on-failure", "no"} {
		t.Run(policy, func(t *testing.T) {
			s := rig.New(t)
			docker, app := s.Docker(), s.NewApp(rig.Options{})
			name := docker.StartApp("jobs", app, "--restart", policy, "--network", "none")
			// The rule goes by the scope, as it had to before containers had names.
			agent := s.StartAgentWith(rig.AgentOptions{Policy: fmt.Sprintf(
				"rules:\n  - {name: old, units: [docker-%.12s*.scope], hard_limit: 80MiB, shutdown_wait: 10m}\n", docker.Inspect(name, "{{.Id}}"))})
			agent.Wait("discovered", "container="+name)
			leakAndDrain(t, agent, app)
			if kills := docker.Run("events", "--since=1", "--until=0s", "--filter=container="+name, "--filter=event=kill"); kills != "" {
				t.Errorf("a signal has gone through the engine: %s", kills)
			}
		})
	}
}

func TestLongStopsAndDeploysOfAContainerAreRespected(t *testing.T) {
	t.Parallel()
	for name, withoutAgent := range map[string]bool{"seen": false, "missed": true} {
		t.Run(name, func(t *testing.T) {
			s := rig.New(t)
			docker, app := s.Docker(), s.NewApp(rig.Options{Args: "-t 1"})
			name := docker.StartApp("jobs", app, "--restart", "unless-stopped", "--network", "none")
			agent := s.StartAgentForContainers("hard_limit: 80MiB", "shutdown_wait: 10m")
			agent.Wait("discovered")
			app.Enqueue("LeakJob", rig.Grow(64), rig.Block)
			agent.Wait("signal", "memwd_signal=TSTP")
			if withoutAgent {
				agent.Freeze()
			}
			docker.Run("stop", "--time", "60", name)
			if withoutAgent {
				agent.Crash()
			}
			agent.Wait("restart_abandoned", "outcome=stopped")
			if state := docker.Inspect(name, "{{.State.Status}}"); state != "exited" {
				t.Errorf("the container is %s", state)
			}
		})
	}
	t.Run("compose", func(t *testing.T) {
		s := rig.New(t)
		docker, app, compose := startCompose(s, rig.Options{Args: "-t 1"})
		name := s.Name + "-worker-1"
		agent := s.StartAgentForContainers("hard_limit: 80MiB", "shutdown_wait: 10m")
		agent.Wait("discovered")
		s.WriteFile("first", "")
		export := app.Enqueue("ExportJob", rig.Ruby(`App.grow(64) if File.exist?("#{App::DIR}/first") && File.delete("#{App::DIR}/first")`), rig.Block)
		agent.Wait("limit_exceeded", "message~ExportJob")
		s.Contains(agent.Run("pause", name), name+" ")

		compose("up", "--detach", "--force-recreate", "--no-deps", "worker")
		agent.Wait("restart_abandoned", "outcome=stopped")
		agent.Wait("discovered", "unit=docker-"+docker.Inspect(name, "{{.Id}}")+".scope", "container="+name)
		export.Release()
		export.Wait("done")
		app.Enqueue("LeakJob", rig.Grow(64))
		agent.Wait("waiting", "message~the end of the pause")
		if units := agentStatus(t, agent, "").Units; len(units) != 1 || len(docker.Containers()) != 2 {
			t.Errorf("after the deploy there are %+v and %v", units, docker.Containers())
		}
	})
}

func TestLongKamalRoleKeepsItsPauseAndItsCopyIsNotKamals(t *testing.T) {
	s := rig.New(t)
	docker, app := s.Docker("service="+s.Name), s.NewApp(rig.Options{})
	role := s.Name + "-job-staging"
	deploy := func(version string) string {
		return docker.StartApp("job-staging-"+version, app, "--restart", "unless-stopped", "--publish", "127.0.0.1::9394", "--log-opt", "max-size=10m", "--memory", "200m",
			"--label", "service="+s.Name, "--label", "role=job", "--label", "destination=staging", "--hostname", "web1-"+version)
	}
	agent := s.StartAgentWith(rig.AgentOptions{Policy: fmt.Sprintf(
		"rules:\n  - {name: jobs, labels: {service: %s, role: j*}, hard_limit: 80MiB, shutdown_wait: 1h, standby: auto, headroom: 100MiB}\n", s.Name)})
	old := deploy("aaa111")
	agent.Wait("discovered", "container="+old, "workload="+role)
	agent.Run("pause", old)
	current := deploy("bbb222")
	agent.Wait("discovered", "container="+current)
	docker.Run("stop", "--time", "30", old)

	report := app.Enqueue("ReportJob", rig.Grow(64), rig.Block)
	agent.Wait("waiting", "container="+current, "message~the end of the pause")
	agent.Run("resume", role)
	copied := "memkiller-standby1-" + current
	agent.Wait("discovered", "container="+copied, "rule=jobs")
	if listed := docker.Containers("label=service=" + s.Name); slices.Contains(listed, copied) {
		t.Errorf("Kamal would take the copy for its own: %v", listed)
	}
	limitOf := func(name string) string { return docker.Inspect(name, "{{.HostConfig.Memory}}") }
	if limitOf(current) != fmt.Sprint(300*rig.MiB) || limitOf(copied) != fmt.Sprint(200*rig.MiB) {
		t.Errorf("the old worker has %s and the copy %s", limitOf(current), limitOf(copied))
	}
	mail := hold(app, "MailJob")
	report.Release()
	agent.Wait("restarted", "container="+current)
	agent.Wait("standby", "message~no longer needed")
	mail.Release()
	agent.Wait("standby", "message~has been stopped", "message~1 job finished")
	s.WaitFor("the copy to be removed", func() bool { return len(docker.Containers()) == 2 })
	report.WaitDoneOnce()
	if mail.WaitDoneOnce(); limitOf(current) != fmt.Sprint(200*rig.MiB) {
		t.Errorf("the replacement has %s", limitOf(current))
	}
	s.Contains(agent.Run("history", role), current, "hard limit")
}

// herokuish stands in for Dokku's /start, which runs bash as its child, passes signals on to that, and waits.
const herokuish = `
my $bash = fork || exec("bash", "-c", 'exec $(sed -n "s/^$0://p" /app/Procfile)', $ARGV[0]);
$SIG{$_} = sub { kill $_[0], $bash } for qw(TERM INT TSTP);
1 until waitpid($bash, 0) == $bash;
exit($? & 127 ? 255 : $? >> 8);
`

// Dokku has an init, "on-failure:10", a linked Redis, and a variable that keeps Sidekiq from logging the time.
func TestLongDokkuWorkerHasItsJobsProtectedAndRequeued(t *testing.T) {
	s := rig.New(t)
	docker, redis := s.Docker(), s.RedisInContainer()
	app := s.NewApp(rig.Options{Args: "-t 7"})
	database := docker.Start("redis", nil, redis...)
	s.WaitForRedis()
	options := append(app.ContainerOptions(), "--init", "--restart", "on-failure:10", "--memory", "200m", "--memory-swap", "200m",
		"--link", database+":dokku-redis-shop", "--env", "REDIS_URL=redis://dokku-redis-shop:6379", "--env", "DYNO=worker.1",
		"--volume", s.WriteFile("start", "#!/bin/bash\nexec -a /start perl "+s.WriteFile("herokuish.pl", herokuish)+" $1\n")+":/start",
		"--volume", s.WriteFile("Procfile", "web: puma\nworker: "+app.Command+"\n")+":/app/Procfile",
		"--label", "com.dokku.app-name="+s.Name+"-shop", "--label", "com.dokku.dyno=worker.1",
		"--label", "memkiller.requeue=true", "--label", "memkiller.protect=Backup*", "--label", "memkiller.redis_url=redis://elsewhere")
	name := s.Name + "-shop.worker.1"
	agent := s.StartAgentForContainers("soft_limit: 80MiB", "grace_time: 1s", "oom_guard: off")
	upcoming := docker.Start("shop.worker.1.upcoming-4711", options, "/start", "worker")
	if found := agent.Wait("discovered", "container="+name); !found.Has("kill_after_s=9", "message~restarted by docker") {
		t.Fatal(found.Fields)
	}
	agent.Wait("warning", "message~label memkiller.redis_url: is ignored")
	docker.Run("rename", upcoming, name)

	backup := hold(app, "BackupJob")
	app.Enqueue("LeakJob", rig.Grow(64))
	agent.Wait("waiting", "message~a protected job")
	backup.Release()
	agent.Wait("restarted")
	backup.WaitDoneOnce()

	report := hold(app, "ReportJob")
	s.WriteFile("first", "")
	fatal := app.Enqueue("FatalJob", rig.Block, rig.Ruby(`App.grow(400) if File.exist?("#{App::DIR}/first") && File.delete("#{App::DIR}/first")`))
	waitHeartbeat(s, report, fatal)
	agent.Run("pause", name)
	fatal.Release()
	agent.Wait("oom_kill", "message~2 jobs cut short and requeued")
	report.Release()
	report.Wait("done")
	fatal.Wait("done")
}

func TestLongContainerWithOtherProgramsIsOnlyReported(t *testing.T) {
	s := rig.New(t)
	docker, app := s.Docker(), s.NewApp(rig.Options{})
	docker.Start("all", append(app.ContainerOptions(), "--restart", "always", "--network", "none", "--label", "memkiller.restart=unit"),
		"sh", "-c", "sleep infinity & exec "+app.Command)
	agent := s.StartAgentForContainers("hard_limit: 80MiB")
	agent.Wait("warning", "message~only be reported", `message~the container also holds "sleep"`)
	app.Enqueue("LeakJob", rig.Grow(64))
	agent.Wait("limit_exceeded", "message~NOT restarted")
	agent.Never(eventlog.Signal)
}

func TestLongBlameReadsTheLogOfAContainer(t *testing.T) {
	s := rig.New(t)
	docker, app := s.Docker(), s.NewApp(rig.Options{})
	name := docker.StartApp("jobs", app, "--network", "none", "--tty")
	agent := s.StartAgentForContainers()
	agent.Wait("discovered")
	s.Contains(blameWhileLeaking(t, s, agent, app, name), `"worker_class":"LeakJob"`)
}

// Docker has the cgroupfs driver here, and keeps its containers running while it is away.
func TestLongEngineThatHangsOrRestartsDelaysNoOtherTarget(t *testing.T) {
	s := rig.Exclusive(t)
	s.WriteFile("/etc/docker/daemon.json", `{"exec-opts": ["native.cgroupdriver=cgroupfs"], "live-restore": true}`)
	s.Cleanup(func() { s.Run("sh", "-c", "rm /etc/docker/daemon.json; systemctl stop docker.service docker.socket") })
	s.Run("systemctl", "stop", "docker.service")
	docker, app, daemon := s.Docker(), s.NewApp(rig.Options{Name: "boxed"}), s.Unit("docker.service")
	name := docker.StartApp("jobs", app, "--network", "none")
	worker := s.StartWorker(rig.Options{})
	app.Enqueue("FirstJob").WaitDoneOnce()

	hung := daemon.MainPID()
	s.Must(syscall.Kill(hung, syscall.SIGSTOP))
	s.Cleanup(func() { _ = syscall.Kill(hung, syscall.SIGCONT) })
	agent := s.StartAgentWith(rig.AgentOptions{Policy: "defaults: {hard_limit: 80MiB, shutdown_wait: 10m}"})
	leakAndDrain(t, agent, worker.App)
	agent.Wait("warning", "message~docker does not answer")
	s.Must(syscall.Kill(hung, syscall.SIGCONT))
	s.WaitFor("the container to be named", func() bool { return strings.Contains(agent.Run("status"), name) })

	report := app.Enqueue("ReportJob", rig.Grow(64), rig.Block)
	agent.Wait("signal", "memwd_signal=TSTP", "unit="+name)
	daemon.Systemctl("stop")
	report.Release()
	agent.Wait("drained", "unit="+name)
	doctor, _ := s.Try(agent.Command("doctor")...)
	if state := daemon.Property("ActiveState"); state != "inactive" {
		t.Errorf("Docker was stopped, and is %s:\n%s", state, doctor)
	}
	daemon.Systemctl("start")
	agent.Wait("restarted", "unit="+name)
	report.WaitDoneOnce()
}

func TestLongCopyHasTheFilesThatComposeHasPutIntoItsOriginal(t *testing.T) {
	s := rig.New(t)
	docker, app := s.Docker(), s.NewApp(rig.Options{Initializer: `File.write("/tmp/pid", $$.to_s, mode: "wx") if ENV["HOSTNAME"] != "original"`})
	docker.Compose(`
services:
  worker:
    {image: {image}, volumes: {mounts}, command: {command}, user: app, network_mode: none, hostname: original, environment: {REDIS_URL: {redis}},
     configs: [{source: queues, target: /app/config/queues}]}
configs:
  queues: {content: critical}
`, map[string]any{"command": app.Command, "redis": "unix://" + s.Redis().Socket})("up", "--detach")
	agent := s.StartAgentForContainers("hard_limit: 80MiB", "shutdown_wait: 10m", "standby: auto")
	agent.Wait("discovered")
	app.Enqueue("ReportJob", rig.Ruby(`File.write("/tmp/pid", $$.to_s)`), rig.Grow(64), rig.Block)

	copied := agent.Wait("discovered", "container~memkiller-standby1-").Fields["container"]
	s.Contains(docker.Run("exec", copied, "cat", "/app/config/queues"), "critical")
}
