//go:build guest

package scenarios

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/test/vm/rig"
)

// The work of every kind notes its start, takes 300 MiB once it may, waits to be released, and notes its end.
const (
	pythonWork = `
import os, time
def note(word):
    with open("notes", "a") as notes: notes.write(word + "\n")
def wait_for(name):
    while not os.path.exists(name): time.sleep(0.2)
def work(seconds=0):
    note("start")
    wait_for("grow")
    held = b"x" * (300 << 20)
    time.sleep(seconds)
    wait_for("release")
    note("done")
    return len(held)
def wsgi(environment, respond):
    body = str(work()).encode()
    respond("200 OK", [])
    return [body]
`
	rubyWork = `
module Work
  def self.wait_for(name) = (sleep 0.2 until File.exist?(name))
  def self.perform
    File.write("notes", "start\n", mode: "a")
    wait_for("grow")
    held = "x" * (300 << 20)
    wait_for("release")
    File.write("notes", "done\n", mode: "a")
    held.size
  end
end
`
)

// startProgram runs a command as the app's service, which nothing but the agent starts again.
func startProgram(s *rig.Scenario, command string, lines ...string) *rig.Unit {
	s.WriteFile("work.py", pythonWork)
	s.WriteFile("work.rb", rubyWork)
	unit := s.NewUnit("app", append(lines, "User=app", "WorkingDirectory="+s.Dir, "Environment=PYTHONPATH="+s.Dir, "ExecStart="+command)...)
	unit.Systemctl("start")
	return unit
}

func notesOf(s *rig.Scenario) string {
	text, _ := os.ReadFile(filepath.Join(s.Dir, "notes"))
	return strings.Join(strings.Fields(string(text)), " ")
}

// expectWorkOutlastsItsRestart follows work that has been asked for. Meanwhile runs between the signal and the work's end.
func expectWorkOutlastsItsRestart(s *rig.Scenario, agent *rig.Agent, signal string, meanwhile func()) {
	s.T().Helper()
	s.WaitFor("the work to start", func() bool { return notesOf(s) == "start" })
	agent.Wait("discovered")
	s.WriteFile("grow", "")
	agent.Wait("signal", "memwd_signal="+signal)
	if meanwhile != nil {
		meanwhile()
	}
	s.WriteFile("release", "")
	agent.Wait("restarted")
	if notes, signals := notesOf(s), agent.Events("signal"); notes != "start done" || len(signals) != 1 {
		s.T().Errorf("the work has noted %q, after %d signals", notes, len(signals))
	}
	agent.Never(eventlog.OOMKill)
}

func TestLongCeleryTaskThatGrowsInAPoolChildFinishes(t *testing.T) {
	s := rig.New(t)
	s.WriteFile("tasks.py", fmt.Sprintf("import celery, work\napp = celery.Celery(broker=%q)\nrun = app.task(name='run')(work.work)\n", s.Redis().URL))
	agent := s.StartAgent("kind: celery", "hard_limit: 250MiB")
	app := startProgram(s, "/usr/bin/celery -A tasks worker --concurrency 2")
	s.Run("env", "-C", s.Dir, "python3", "-B", "-c", "import tasks; tasks.run.delay(45)")
	first := app.MainPID()

	expectWorkOutlastsItsRestart(s, agent, "TERM", nil)
	s.Contains(agent.Events("signal")[0].Message, fmt.Sprintf("TERM to pid %d: Celery finishes its tasks on TERM; waiting for as long as they take", first))
	if found := agent.Events("discovered"); len(found) != 2 || app.MainPID() == first {
		t.Errorf("want one worker and its replacement, got %v", found)
	}
	s.Contains(agent.Run("history"), app.Name, "hard limit")
}

// request returns a function that waits for the answer.
func request(s *rig.Scenario, port int) (answer func() string) {
	answers := make(chan string, 1)
	go func() {
		text, _ := s.Try("curl", "-s", "--retry", "180", "--retry-delay", "1", "--retry-connrefused", fmt.Sprint("http://127.0.0.1:", port))
		answers <- text
	}()
	return func() string { return <-answers }
}

func TestGunicornIsNamedWithNoRuleAndGuardedWithTheOneThatIsAdvised(t *testing.T) {
	s := rig.New(t)
	port := rig.FreePort()
	agent := s.StartAgent()
	app := startProgram(s, fmt.Sprintf("/usr/bin/gunicorn --bind 127.0.0.1:%d --timeout 300 work:wsgi", port))
	master, answer := app.MainPID(), request(s, port)

	var advice string
	s.WaitFor("status to name it", func() (named bool) {
		_, advice, named = strings.Cut(agent.Run("status"), app.Name+" (gunicorn) runs a gunicorn worker that no rule guards.\nTo guard it, save this as ")
		return named
	})
	advice, _, _ = strings.Cut(advice, "\n")
	file, rules, _ := strings.Cut(advice, ", and reload: ")
	doctor, _ := s.Try(agent.Command("doctor")...)
	s.Contains(doctor, advice)
	s.WriteFile(file, "defaults: {hard_limit: 250MiB}\n"+rules)
	agent.Systemctl("reload")

	expectWorkOutlastsItsRestart(s, agent, "TERM", nil)
	if got := answer(); got != fmt.Sprint(300<<20) || app.MainPID() != master {
		t.Errorf("the request got %q, and the master went from %d to %d", got, master, app.MainPID())
	}
}

func TestLongUnicornWorkerGetsQUIT(t *testing.T) {
	s := rig.New(t)
	port := rig.FreePort()
	agent := s.StartAgent("kind: unicorn", "hard_limit: 250MiB")
	s.WriteFile("config.ru", "require './work'\nrun ->(_) { [200, {}, [Work.perform.to_s]] }\n")
	app := startProgram(s, fmt.Sprintf("/usr/bin/unicorn -E none --listen 127.0.0.1:%d", port))
	master, answer := app.MainPID(), request(s, port)

	expectWorkOutlastsItsRestart(s, agent, "QUIT", nil)
	if got := answer(); got != fmt.Sprint(300<<20) || app.MainPID() != master {
		t.Errorf("the request got %q, and the master went from %d to %d", got, master, app.MainPID())
	}
}

func TestLongRQGetsOneTERMThoughTheAgentIsKilled(t *testing.T) {
	s := rig.New(t)
	agent := s.StartAgent("kind: rq", "hard_limit: 250MiB")
	startProgram(s, "/usr/bin/rq worker --url "+s.Redis().URL)
	s.Run("rq", "enqueue", "--url", s.Redis().URL, "--timeout", "900", "work.work")

	expectWorkOutlastsItsRestart(s, agent, "TERM", func() {
		agent.Wait("limit_exceeded")
		agent.Systemctl("kill", "--signal", "KILL")
		s.WaitFor("the next agent to hold the worker", func() bool { return len(agent.Events("started")) == 2 && agent.Property("SubState") == "running" })
	})
}

func TestLongDelayedJobFinishesItsJobWhileACopyStandsBy(t *testing.T) {
	s := rig.New(t)
	s.WriteFile("Rakefile", `
require "active_record"
require "delayed_job_active_record"
require "delayed/tasks"
require "./work"
task(:environment) { ActiveRecord::Base.establish_connection(adapter: "sqlite3", database: "jobs.db", timeout: 60_000) }
task(setup: :environment) do
  ActiveRecord::Base.connection.create_table(:delayed_jobs) do |t|
    t.integer :priority, :attempts, default: 0
    t.text :handler, :last_error, :locked_by, :queue
    t.datetime :run_at, :locked_at, :failed_at
  end
  Delayed::Job.enqueue(Work)
end
`)
	s.WriteFile("work.rb", rubyWork)
	s.Run("runuser", "-u", "app", "--", "env", "-C", s.Dir, "rake", "setup")
	agent := s.StartAgent("kind: delayed_job", "soft_limit: 250MiB", "grace_time: 1s", "standby: auto")
	app := startProgram(s, "/usr/bin/rake jobs:work")
	s.WaitFor("the work to start", func() bool { return notesOf(s) == "start" })
	s.WriteFile("grow", "")

	agent.Wait("discovered", "unit=memkiller-standby1-"+app.Name)
	agent.Wait("signal", "memwd_signal=TERM", "unit="+app.Name)
	s.WriteFile("release", "")
	agent.Wait("restarted", "unit="+app.Name)
	agent.Wait("standby", "message~has been stopped")
	if notes := notesOf(s); notes != "start done" {
		t.Errorf("the work has noted %q", notes)
	}
}

func TestLongDeclaredKindIsQuietedAndKeptFromItsMemoryMax(t *testing.T) {
	s := rig.New(t)
	script := s.WriteFile(s.Name+".py", `
import signal, sys, time, work
signal.signal(signal.SIGUSR1, lambda *_: work.note("quiet"))
signal.signal(signal.SIGINT, lambda *_: (work.note("stop"), sys.exit(0)))
held = []
while "quiet" not in open("notes").read():
    held.append(b"x" * (1 << 20))
    time.sleep(0.3)
while True: time.sleep(1)
`)
	s.Must(os.Chmod(s.WriteFile("notes", ""), 0o666))
	kinds := fmt.Sprintf("kinds:\n  - {name: importer, command: %q, quiet: USR1, stop: INT, timeout: 20s}\n", s.Name+".py --queue *")
	agent := s.StartAgentWith(rig.AgentOptions{Policy: kinds + s.Policy("kind: importer", "shutdown_wait: 2s")})
	app := startProgram(s, "/usr/bin/python3 -u "+script+" --queue a", "MemoryMax=150M", "MemorySwapMax=0")
	agent.Wait("discovered")
	s.Contains(agent.Run("check"), fmt.Sprintf("The kind importer matches pid %d: /usr/bin/python3 -u ", app.MainPID()))

	agent.Wait("restarted")
	agent.Wait("limit_exceeded", "message~left of the MemoryMax of 150 MiB")
	agent.Never(eventlog.OOMKill)
	if notes := notesOf(s); notes != "quiet stop" {
		t.Errorf("the worker has noted %q", notes)
	}
}
