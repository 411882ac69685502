//go:build guest

package scenarios

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/test/vm/rig"
)

// expectNotLost waits for the end of a drain that a blocked job outlasts. The job must be back in Redis by then.
func expectNotLost(t *testing.T, s *rig.Scenario, agent *rig.Agent, job *rig.Job) {
	t.Helper()
	agent.Wait("restarted")
	s.Deadline = time.Minute
	job.Release()
	job.Wait("done")
}

// Capistrano removes old releases, and with them the config file that a running worker has read.
func TestLongJobKeepsItsTimeoutWhenItsReleaseIsRemoved(t *testing.T) {
	s := rig.New(t)
	current := s.Dir + "/current"
	for _, release := range []string{"1", "2"} {
		s.WriteFile("releases/"+release+"/config/sidekiq.yml", ":timeout: 45\n")
	}
	s.Must(os.Symlink("releases/1", current))
	worker := s.StartWorker(rig.Options{Args: "-C config/sidekiq.yml", Unit: []string{"WorkingDirectory=" + current}})
	agent := s.StartAgent("hard_limit: 80MiB", "shutdown_wait: 6s")
	agent.Wait("discovered", "kill_after_s=47")

	s.Run("ln", "-sfn", "releases/2", current)
	s.Run("rm", "-r", s.Dir+"/releases/1")
	agent.Reload(s.Policy("hard_limit: 80MiB", "shutdown_wait: 6s"))
	agent.Systemctl("restart")
	job, _ := beginDrain(worker)

	if term := agent.Wait("signal", "memwd_signal=TERM"); !term.Has("memwd_wait_time=47") {
		t.Errorf("the timeout was forgotten: %s", term.Message)
	}
	expectNotLost(t, s, agent, job)
}

func TestJobKeepsItsPipeAndItsSubprocessAfterTERM(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Args: "-t 600", ExecStart: "/bin/bash -c '{} 2>&1 | logger -t jobs'", Unit: []string{"TimeoutStopSec=1h"}})
	agent := s.StartAgent("hard_limit: 80MiB", "shutdown_wait: 1s")
	old := worker.WaitReady()
	job := worker.Enqueue("PrintJob", rig.Spawn("sleep", "infinity"), rig.Block, rig.Ruby("3.times { puts 'progress'; sleep 0.5 }"))
	subprocess := job.Wait("spawned").Child
	bloat(worker)

	agent.Wait("signal", "memwd_signal=TERM")
	s.WaitFor("Sidekiq to act on its TERM", func() bool {
		return !rig.Alive(old) || slices.ContainsFunc(s.Records(), func(r rig.Record) bool { return r.Stage == "shutdown" })
	})
	expectUndisturbed(t, subprocess)
	job.Release()
	expectFinishedIn(t, job, old)
	agent.Wait("restarted")
	if rig.Alive(subprocess) {
		t.Errorf("subprocess %d outlived the restart", subprocess)
	}
}

func TestLongJobWaitsForItsRedis(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Args: "-t 2"})
	agent := s.StartAgent("hard_limit: 80MiB", "shutdown_wait: 6s")
	old, redis := worker.WaitReady(), s.Redis().MainPID()
	job := worker.Enqueue("LeakJob", rig.Ruby(`sleep 0.2 until File.exist?("#{App::DIR}/leak")`), rig.Grow(64), rig.Block)
	waitHeartbeat(s, job)
	// Without Redis, the scheduler dies in its first cleanup, and then any signal crashes Sidekiq. This job comes after that.
	s.Redis().Do("ZADD", "schedule", 0, `{"class":"LaterJob","args":[],"queue":"nowhere"}`)
	s.WaitFor("Sidekiq's scheduler to poll", func() bool { return s.Redis().Do("ZCARD", "schedule") == int64(0) })

	s.Must(syscall.Kill(redis, syscall.SIGSTOP))
	s.WriteFile("leak", "")
	worker.WaitQuiet(old)
	time.Sleep(37 * time.Second) // the length of the outage
	resumed := time.Now()
	s.Must(syscall.Kill(redis, syscall.SIGCONT))

	if term := agent.Wait("signal", "memwd_signal=TERM"); term.Time.Before(resumed) {
		t.Fatalf("TERM came %v before Redis was back", resumed.Sub(term.Time))
	}
	agent.Wait("term_put_off", "message~Redis")
	agent.Wait("drained")
	agent.Reload(s.Policy("soft_limit: 0"))
	s.WaitFor("the replacement to take the job from Redis", func() bool { return job.Count("start") == 2 })
}

// Ruby runs no signal handler while a job keeps the logger's lock.
func TestLongJobThatFloodsTheLogIsNotKilled(t *testing.T) {
	s := rig.New(t)
	// It takes TSTP and TERM at once, so its timeout has to outlast the fetch of its free thread.
	worker := s.StartWorker(rig.Options{Args: "-t 5", Unit: []string{"StandardOutput=null"}})
	agent := s.StartAgent("hard_limit: 80MiB", "shutdown_wait: 3s")
	steady := occupy(worker, "ReportJob")
	// The lock is held outright: how long a flood starves the main thread depends on the machine.
	worker.Enqueue("FloodJob", rig.Ruby(`Sidekiq.logger.instance_variable_get(:@logdev).synchronize do
		App.grow(64) unless File.exist?("#{App::DIR}/flooded")
		File.write("#{App::DIR}/flooded", "")
		stop = Time.now + 40
		until Time.now > stop
			Sidekiq.logger.info("x" * 200)
			sleep 0.05
		end
	end`))

	agent.Wait("kill_put_off")
	expectNotLost(t, s, agent, steady)
}

// foreman kills its programs five seconds after it gets TERM.
func TestLongJobUnderForemanIsNotLost(t *testing.T) {
	s := rig.New(t)
	app, idle := s.NewApp(rig.Options{Args: "-t 15"}), s.NewApp(rig.Options{Name: "idle"})
	s.WriteFile(app.Dir+"/Procfile", fmt.Sprintf("web: sleep infinity\nworker: %s\nmailer: %s\n", app.Command, idle.Command))
	unit := s.NewUnit("foreman", "User=app", "WorkingDirectory="+app.Dir, "Environment="+strings.Join(app.Environment, " "), "ExecStart=/usr/bin/foreman start")
	unit.Systemctl("start")
	worker := &rig.Worker{App: app, Unit: unit}
	idle.WaitReady()
	app.WaitReady()
	agent := s.StartAgent("hard_limit: 80MiB", "shutdown_wait: 6s", "restart: unit")

	if advice, _ := s.Try(agent.Command("doctor")...); strings.Contains(advice, `set "kill_after:" in its rule to that timeout`) {
		t.Errorf("doctor advises an exact kill_after:\n%s", advice)
	}
	job, _ := beginDrain(worker)
	expectNotLost(t, s, agent, job)
}

// The kernel cuts the names of this capsule's job threads to that of Sidekiq's scheduler.
func TestLongJobInACapsuleCalledScheduledFinishes(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Unit: []string{"TimeoutSec=5"}, Initializer: `Sidekiq.configure_server do |config|
		config.capsule("scheduled") { |capsule| capsule.concurrency, capsule.queues = 1, ["nightly"] }
	end`})
	agent := s.StartAgent("hard_limit: 80MiB", "shutdown_wait: 10m")
	old, nightly := worker.WaitReady(), *worker.App
	nightly.Queue = "nightly"
	job := nightly.Enqueue("NightlyJob", rig.Block, rig.Sleep(25*time.Second))
	job.Wait("blocked")

	bloat(worker)
	worker.WaitQuiet(old)
	job.Release()
	term := agent.Wait("signal", "memwd_signal=TERM")
	if job.Count("done") == 0 {
		t.Fatalf("while the job runs: %s", term.Message)
	}
	expectFinishedIn(t, job, old)
	agent.Wait("restarted")
}

// With Type=notify, systemd's stop timeout begins with anybody's TERM.
func TestLongJobIsNotLeftToAShortStopTimeout(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Unit: []string{"Type=notify", "TimeoutStartSec=300", "TimeoutStopSec=3"}})
	agent := s.StartAgent("hard_limit: 80MiB", "shutdown_wait: 1s")
	old := worker.WaitReady()
	job := worker.Enqueue("ReportJob", rig.Grow(64), rig.Sleep(15*time.Second))

	agent.Wait("restarted")
	if job.Count("done") == 0 {
		t.Fatal("the job was lost")
	}
	expectFinishedIn(t, job, old)
	agent.Wait("term_put_off", "message~TimeoutStopSec")
}

// logstashLog has one line at the end of a job, and none at its start.
const logstashLog = `Sidekiq.logger.formatter = lambda do |_severity, _time, _program, message|
	next "" if message == "start"
	line = {"@timestamp": Time.now.utc.iso8601(3), message: message, pid: Process.pid}
	line.merge!(Sidekiq::Context.current.slice(:class, :jid), job_status: message) if message == "done"
	"#{JSON.generate(line)}\n"
end`

func TestLongJobIsProtectedThoughItsLogShowsNoStarts(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Args: "-t 1", Initializer: "require 'time'\n" + logstashLog})
	agent := s.StartAgent("soft_limit: 80MiB", "hard_limit: 140MiB", "grace_time: 0", "shutdown_wait: 5s", "protect: {classes: [BackupJob]}")
	old := worker.WaitReady()
	// Just after a heartbeat, so that the next one is far off.
	marker := occupy(worker, "MarkerJob")
	waitHeartbeat(s, marker)
	marker.Release()
	marker.Wait("done")

	backup := worker.Enqueue("BackupJob", rig.Grow(64), rig.Block)
	s.WaitFor("a decision", func() bool {
		unit := agentStatus(t, agent, worker.Name).Units[0]
		return unit.Waiting != "" || unit.State == "quiet"
	})
	expectState(t, agent, worker, "queued")
	if advice, _ := s.Try(agent.Command("doctor")...); !strings.Contains(advice, "shows no start of a job") {
		t.Errorf("doctor does not say what the log lacks:\n%s", advice)
	}

	agent.Reload(s.Policy("hard_limit: 140MiB", "shutdown_wait: 10m"))
	young := worker.Enqueue("LeakJob", rig.Grow(64), rig.Block)
	s.Contains(agent.Wait("limit_exceeded").Fields["running_jobs"], backup.JID, young.JID)
	backup.Release()
	young.Release()
	expectFinishedIn(t, backup, old)
}

func TestLongIterableJobIsNotPoison(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Initializer: `require "sidekiq/iterable_job"
	class ImportJob
		include Sidekiq::IterableJob
		def build_enumerator(cursor:) = array_enumerator((1..100_000).to_a, cursor: cursor)
		def each_iteration(_row)
			App.grow(64) if App::LEAK.size < 2 && !File.exist?("#{App::DIR}/enough")
			sleep 1
		end
	end`})
	agent := s.StartAgent("hard_limit: 80MiB", "shutdown_wait: 10m")
	job := worker.Enqueue("ImportJob")

	for range 3 {
		agent.Wait("limit_exceeded", "running_jobs~"+job.JID)
	}
	s.WriteFile("enough", "")
	agent.Never(eventlog.PoisonJob)
}

// Sidekiq 7 and 8 crash at TSTP and at TERM once their scheduler has died, as it does if Redis is away at its first clean-up.
func TestLongJobIsNotLostToAWorkerThatASignalWouldCrash(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Initializer: `require "sidekiq/scheduled"
Sidekiq::Scheduled::Poller.prepend(Module.new do
  def cleanup = File.exist?("#{App::DIR}/mended") ? super : raise(RedisClient::CannotConnectError)
end)`})
	agent := s.StartAgent("shutdown_wait: 20s")
	agent.Wait("discovered")
	worker.WaitLine("message~CannotConnectError")
	s.WriteFile("mended", "")
	worker.Enqueue("MailJob", rig.Sleep(3*time.Second)).WaitDoneOnce()
	fits, long := worker.Enqueue("ReportJob", rig.Sleep(10*time.Second)), hold(worker.App, "BackupJob")

	s.Contains(agent.Run("restart", worker.Name), "1 job cut short and requeued: BackupJob")
	s.Deadline = time.Minute
	fits.WaitDoneOnce()
	long.Release()
	long.Wait("done")
}

func TestLongJobOfAWorkerThatMemoryHighThrottlesIsRequeuedInTime(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Args: "-t 5", Unit: []string{"MemoryHigh=100M"}})
	agent := s.StartAgent("oom_guard: off", "shutdown_wait: 5s")
	agent.Wait("discovered")
	export := worker.Enqueue("ExportJob", rig.Once(rig.Grow(300)))
	s.WaitFor("the kernel to throttle it", func() bool { return worker.CgroupValue("memory.current") > 104*rig.MiB })
	s.Contains(agent.Run("status"), "throttles it", "MemoryHigh=")

	s.Contains(s.Run(bounded(agent.Command("restart", worker.Name))...), "1 job cut short and requeued")
	export.Wait("done")
}
