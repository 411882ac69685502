//go:build guest

package scenarios

import (
	"embed"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/test/vm/rig"
)

//go:embed testdata/deployments
var deploymentFiles embed.FS

func deploymentFile(s *rig.Scenario, name string) string {
	text, err := deploymentFiles.ReadFile("testdata/deployments/" + name)
	s.Must(err)
	return string(text)
}

// expectRunning checks an event's running_jobs, in any order, and that both sources were read.
func expectRunning(t *testing.T, event rig.Line, jobs ...*rig.Job) {
	t.Helper()
	const source = "log+redis"
	var listed []map[string]string
	if err := json.Unmarshal([]byte(event.Fields["running_jobs"]), &listed); err != nil {
		t.Errorf("running_jobs: %v in %v", err, event.Fields)
	}
	var got, want []string
	for _, job := range listed {
		got = append(got, fmt.Sprint(job))
	}
	for _, job := range jobs {
		want = append(want, fmt.Sprint(map[string]string{"jid": job.JID, "worker_class": job.Class}))
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) || event.Fields["running_jobs_source"] != source {
		t.Errorf("running_jobs is %v from %q, want %v from %q", got, event.Fields["running_jobs_source"], want, source)
	}
}

// expectUnrevealed searches all that the agent has logged or will show.
func expectUnrevealed(t *testing.T, agent *rig.Agent, unit string, secrets ...string) {
	t.Helper()
	output := fmt.Sprint(agent.Lines(), agent.Run("status", "--json", unit), agent.Run("history", "--json"))
	for _, secret := range secrets {
		if at := strings.Index(output, secret); at >= 0 {
			t.Errorf("the agent revealed %q", output[max(0, at-100):at+len(secret)])
		}
	}
}

// leakAndDrain has a job pass a hard limit, and checks that the job is named and then finishes undisturbed.
func leakAndDrain(t *testing.T, agent *rig.Agent, app *rig.App) (event rig.Line) {
	t.Helper()
	leaking := app.Enqueue("LeakJob", rig.Ruby("'secret-argument'"), rig.Grow(64), rig.Block)
	event = agent.Wait("limit_exceeded", "reason=rss_memory_hard_limit")
	expectRunning(t, event, leaking)
	app.WaitQuiet(leaking.Wait("blocked").PID)
	leaking.Release()
	leaking.WaitDoneOnce()
	agent.Wait("restarted", "correlation_id="+event.Fields["correlation_id"])
	app.Enqueue("LaterJob").WaitDoneOnce()
	agent.Never(eventlog.Signal, "memwd_signal=KILL")
	return event
}

// expectNoEarlyKill is for a worker that sits out its timeout. Whether it then exits within the two seconds
// that are left depends on the machine's speed, so a KILL is allowed, but only on time.
func expectNoEarlyKill(t *testing.T, agent *rig.Agent, unit string, killAfter time.Duration) {
	t.Helper()
	term := agent.Events("signal", "unit="+unit, "memwd_signal=TERM")[0]
	for _, kill := range agent.Events("signal", "unit="+unit, "memwd_signal=KILL") {
		expectApart(t, term, kill, killAfter)
	}
}

// waitHeartbeat waits until a worker has told Redis that it runs the jobs.
func waitHeartbeat(s *rig.Scenario, jobs ...*rig.Job) {
	s.WaitFor("a heartbeat with the jobs", func() bool {
		var work string
		for _, key := range s.Redis().Do("KEYS", "*:work*").([]any) {
			work += fmt.Sprint(s.Redis().Do("HVALS", key))
		}
		return !slices.ContainsFunc(jobs, func(job *rig.Job) bool { return !strings.Contains(work, job.JID) })
	})
}

// waitRegistered waits for the first heartbeat of a number of workers, which comes just after they are ready.
func waitRegistered(s *rig.Scenario, workers int64) {
	s.WaitFor("the workers to appear in Redis", func() bool { return s.Redis().Do("SCARD", "processes").(int64) >= workers })
}

// Sidekiq's example unit, behind a shell that stays the main process.
func TestLongExampleUnitNamesItsRunningJobs(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{
		ExecStart: "/bin/bash -c 'env -u WATCHDOG_PID {}; exit'",
		// The example has ten seconds, which an emulated worker can miss.
		Unit: []string{"Type=notify", "NotifyAccess=all", "TimeoutStartSec=300", "WatchdogSec=60", "Restart=always", "RestartSec=1"},
	})
	agent := s.StartAgent("hard_limit: 80MiB", "shutdown_wait: 10m")
	old, shell := worker.WaitReady(), worker.MainPID()

	// An ActiveJob that logs nothing, like one whose start has long left the log's tail.
	ancient := &rig.Job{JID: "0123456789abcdef01234567", Class: "Reports::AnnualJob"}
	s.Redis().Do("LPUSH", "queue:"+worker.Queue, fmt.Sprintf(
		`{"class":"AdapterJob","wrapped":%q,"jid":%q,"log_level":"error","args":[["ruby","'secret-argument'"],["block"]]}`, ancient.Class, ancient.JID))
	ended := worker.Enqueue("EndedJob", rig.Block)
	waitHeartbeat(s, ancient, ended)
	ended.Release()
	worker.WaitLine("message~"+ended.JID, "message~done")
	young := worker.Enqueue("LeakJob", rig.Grow(64), rig.Block)

	expectRunning(t, agent.Wait("limit_exceeded"), ancient, young)
	young.Release()
	s.WriteFile("release-"+ancient.JID, "")
	agent.Wait("restarted")
	young.WaitDoneOnce()
	if worker.WaitReady(old); worker.MainPID() == shell {
		t.Error("the wrapper was not restarted")
	}
	expectUnrevealed(t, agent, worker.Name, "secret-argument")
}

// Mastodon's unit would have systemd kill the worker ten seconds before Sidekiq pushes its jobs back.
func TestLongMastodonLosesNoJobToItsStopTimeout(t *testing.T) {
	s := rig.New(t)
	app := s.NewApp(rig.Options{Name: "mastodon-sidekiq", Initializer: fmt.Sprintf("ENV['REDIS_URL'] = %q", s.Redis().URL)})
	s.WriteFile(app.Dir+"/.env.production", fmt.Sprintf("# Redis\r\nREDIS_HOST=127.0.0.1\r\nREDIS_PORT=%d\r\nREDIS_PASSWORD=\r\n"+
		"SIDEKIQ_MEMORY_KILLER_HARD_LIMIT_RSS=\"81920\"\r\nSIDEKIQ_MEMORY_KILLER_SHUTDOWN_WAIT=1 # seconds\r\n", s.Redis().Port))
	unit := s.NewUnit("mastodon-sidekiq", "Type=simple", "User=app", "WorkingDirectory="+app.Dir, "Environment=RAILS_ENV=production",
		"ExecStart="+app.Command, "TimeoutSec=15", "Restart=always", "PrivateTmp=true", "NoNewPrivileges=true")
	unit.Systemctl("start")
	app.WaitReady()
	// The worker's own variable beats the agent's.
	agent := s.StartAgentWith(rig.AgentOptions{Policy: s.Policy(), Environment: []string{"SIDEKIQ_MEMORY_KILLER_HARD_LIMIT_RSS=9000000"}})

	long := app.Enqueue("FiveMinuteJob", rig.Sleep(5*time.Minute))
	long.Wait("start")
	leaking := app.Enqueue("LeakJob", rig.Grow(64), rig.Block)
	expectRunning(t, agent.Wait("limit_exceeded", fmt.Sprint("memwd_max_rss_bytes=", 80*rig.MiB)), long, leaking)
	leaking.Release()
	agent.Wait("signal", "memwd_signal=TERM", "memwd_wait_time=27")
	agent.Wait("restarted")
	s.WaitFor("the replacement to take the job from Redis", func() bool { return long.Count("start") == 2 })
	expectNoEarlyKill(t, agent, unit.Name, 27*time.Second)
	for _, warning := range agent.Events("warning") {
		s.Contains(warning.Message, "a deploy or a reboot loses long jobs")
	}
}

func TestLongChatwoot(t *testing.T) {
	s := rig.New(t)
	worker := s.NewWorker(rig.Options{
		Name: "chatwoot-worker.1",
		Initializer: `ENV["REDIS_URL"] = ENV["REDIS_URL"].sub("//", "//:secret-password@")
Sidekiq.logger.formatter = Sidekiq::Logger::Formatters::JSON.new`,
		ExecStart: "/bin/bash -lc '{}'",
		Unit:      []string{"Restart=always", "RestartSec=1", "TimeoutStopSec=30", "KillMode=mixed", "StandardInput=null", "MemoryMax=400M"},
	})
	s.WriteFile(worker.Dir+"/.env", "REDIS_PASSWORD=secret-password\n")
	s.Redis().Do("CONFIG", "SET", "requirepass", "secret-password")
	worker.Systemctl("start")
	worker.WaitReady()
	agent := s.StartAgent("hard_limit: 20%", "shutdown_wait: 10m")

	if limit := leakAndDrain(t, agent, worker.App).Int("memwd_max_rss_bytes"); limit != 80*rig.MiB {
		t.Errorf("a fifth of MemoryMax came to %d bytes", limit)
	}
	expectUnrevealed(t, agent, worker.Name, "secret-password", "secret-argument")
}

// Two instances of Foreman's template: what is wrong with one, or done to it, leaves the other alone.
func TestLongForemanInstancesAndTheirSubprocesses(t *testing.T) {
	s := rig.New(t)
	leaky, other := s.NewApp(rig.Options{Name: "leaky"}), s.NewApp(rig.Options{Name: "other"})
	s.WriteFile("other.env", "SIDEKIQ_MEMORY_KILLER_HARD_LIMIT_RSS=plenty\n")
	s.NewUnit("dynflow-sidekiq@", "Type=notify", "User=app", "WorkingDirectory="+s.Dir+"/%i", "Restart=on-failure",
		"TimeoutStartSec=300", "TimeoutStopSec=20", "ExecReload=/bin/kill -TSTP $MAINPID", "EnvironmentFile=-"+s.Dir+"/%i.env",
		"Environment=REDIS_PROVIDER=DYNFLOW_REDIS_URL DYNFLOW_REDIS_URL="+s.Redis().URL,
		"ExecStart=/usr/bin/env "+strings.ReplaceAll(leaky.Command, "leaky", "%i"))
	leakyUnit, otherUnit := s.Unit(s.UnitName("dynflow-sidekiq@leaky")), s.Unit(s.UnitName("dynflow-sidekiq@other"))
	s.Run("systemctl", "start", leakyUnit.Name, otherUnit.Name)
	otherPID := other.WaitReady()
	agent := s.StartAgentWith(rig.AgentOptions{
		Policy: s.Policy("shutdown_wait: 10m"), Environment: []string{"SIDEKIQ_MEMORY_KILLER_HARD_LIMIT_RSS=81920"},
	})
	agent.Wait("warning", "unit="+otherUnit.Name, "message~SIDEKIQ_MEMORY_KILLER_HARD_LIMIT_RSS", "message~other.env")
	agent.Wait("warning", "unit="+leakyUnit.Name, "message~TimeoutStopSec=")

	others := other.Enqueue("SpawnJob", rig.Spawn("sleep", "infinity")).Wait("spawned").Child
	child := leaky.Enqueue("SpawnJob", rig.Spawn("sleep", "infinity")).Wait("spawned").Child
	daemon := leaveDaemon(leaky)
	leaking := leaky.Enqueue("LeakJob", rig.Grow(64), rig.Block)
	expectRunning(t, agent.Wait("limit_exceeded", "unit="+leakyUnit.Name), leaking)
	leaky.WaitQuiet(leaking.Wait("blocked").PID)
	expectUndisturbed(t, child, daemon)
	leaking.Release()
	agent.Wait("restarted")
	s.WaitFor("the subprocesses to be gone", func() bool { return !rig.Alive(child) && !rig.Alive(daemon) })
	expectUndisturbed(t, others)

	otherUnit.Systemctl("reload")
	agent.Wait("foreign_quiet", "unit="+otherUnit.Name)
	agent.Never(eventlog.Signal, "unit="+otherUnit.Name)
	agent.Never(eventlog.Warning, "unit="+leakyUnit.Name, "message~SIDEKIQ_MEMORY_KILLER")
	if otherUnit.MainPID() != otherPID {
		t.Error("the other instance was restarted")
	}
}

// leaveDaemon has a job leave a process behind that is in a session of its own and no longer the worker's child.
func leaveDaemon(app *rig.App) (pid int) {
	job := app.Enqueue("DaemonJob", rig.Ruby("record('spawned', child: `setsid sleep infinity >/dev/null 2>&1 & echo $!`.to_i)"))
	job.Wait("done")
	return job.Wait("spawned").Child
}

func expectUndisturbed(t *testing.T, pids ...int) {
	t.Helper()
	for _, pid := range pids {
		if state := rig.ProcessStatus(pid, "State"); !rig.Alive(pid) || state[0] == 'T' {
			t.Errorf("process %d is gone or suspended: %q", pid, state)
		}
	}
}

func TestLongLegacyModeChecksAfterEachSuccessfulJob(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Unit: []string{"Environment=SIDEKIQ_DAEMON_MEMORY_KILLER=0 SIDEKIQ_MEMORY_KILLER_MAX_RSS=81920"}})
	agent := s.StartAgent("grace_time: 20s")
	old := worker.WaitReady()

	leaking := worker.Enqueue("LeakJob", rig.Grow(64), rig.Block)
	leaking.Wait("blocked")
	worker.WaitLine("message~"+worker.Enqueue("FailingJob", rig.Fail).JID, "message~fail")
	worker.Enqueue("PauseJob", rig.Sleep(2*time.Second), rig.Fail).Wait("fail")
	agent.Never(eventlog.GraceStarted)
	leaking.Release()
	agent.Wait("grace_started")

	if pid := worker.Enqueue("FreeJob", rig.Free).WaitDoneOnce().PID; pid != old || rig.RSS(old) > 80*rig.MiB {
		t.Fatalf("the job ran in %d during the grace of %d, which has %d bytes", pid, old, rig.RSS(old))
	}
	agent.Wait("limit_exceeded", "reason=rss_memory_soft_limit")
	agent.Wait("restarted")
	agent.Never(eventlog.GraceCancelled)
}

func TestLongTimeoutsLoseNoJob(t *testing.T) {
	s := rig.New(t)
	shortStop := []string{"TimeoutStopSec=15"}
	workers := []*rig.Worker{
		s.NewWorker(rig.Options{Name: "flag", Args: "-t 60", ExecStart: "/bin/bash -c 'exec {}'", Unit: shortStop}),
		s.NewWorker(rig.Options{Name: "config", Args: "-e production", Config: ":timeout: 5\nproduction:\n  :timeout: 60\n", Unit: shortStop}),
		s.NewWorker(rig.Options{Name: "erb", Config: ":timeout: <%= 30 + 30 %>\n"}),
	}
	agent := s.StartAgent("hard_limit: 80MiB", "shutdown_wait: 1s")
	var jobs []*rig.Job
	for _, worker := range workers {
		worker.Systemctl("start")
		jobs = append(jobs, worker.Enqueue("FiveMinuteJob", rig.Sleep(5*time.Minute)))
	}
	for i, worker := range workers {
		jobs[i].Wait("start")
		agent.Wait("discovered", "unit="+worker.Name)
		worker.Enqueue("LeakJob", rig.Grow(64))
	}
	for i, worker := range workers {
		agent.Wait("restarted", "unit="+worker.Name)
		s.WaitFor(worker.Name+" to take its job from Redis again", func() bool { return jobs[i].Count("start") == 2 })
		expectNoEarlyKill(t, agent, worker.Name, 62*time.Second)
	}
	agent.Wait("warning", "unit="+workers[2].Name, "message~ERB", "message~kill_after")
}
