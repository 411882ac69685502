//go:build guest

package scenarios

import (
	"fmt"
	"strings"
	"testing"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/test/vm/rig"
)

// A fork keeps its worker's title, and the handler that makes it deaf to systemd's TERM.
func TestCoreForksOfAJobAreNoWorkersAndEndWithTheirs(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Args: "-t 5", Unit: []string{"TimeoutStopSec=1h"}})
	old := worker.WaitReady()
	job := worker.Enqueue("ForkJob", rig.Ruby(`unless File.exist?("#{App::DIR}/release-#{jid}")
		Thread.new { Process.wait(fork { fork { sleep }; exit! }) }.join
		record("spawned", child: 2.times.map { fork { sleep } }.first)
	end`), rig.Block)
	fork := job.Wait("spawned").Child
	// Its first scan sees the forks.
	agent := s.StartAgent("hard_limit: 80MiB", "shutdown_wait: 1s")
	if workers := expectState(t, agent, worker, "watching").Workers; len(workers) != 1 {
		t.Fatalf("the workers are %+v", workers)
	}

	bloat(worker)
	agent.Wait("signal", "memwd_signal=TERM")
	agent.Wait("drained")
	job.Release()
	if ready := agent.Wait("restarted").Int("pid"); ready != worker.WaitReady(old) || rig.Alive(fork) {
		t.Errorf("worker %d was taken for the replacement; fork %d is alive: %t", ready, fork, rig.Alive(fork))
	}
}

func TestLongSwarmChildIsRestartedAlone(t *testing.T) {
	s := rig.New(t)
	app := s.NewApp(rig.Options{Args: "-t 40"})
	s.WriteFile(app.Dir+"/bin/sidekiqswarm", deploymentFile(s, "sidekiqswarm"))
	unit := s.NewUnit("swarm", "User=app", "WorkingDirectory="+app.Dir, "Environment=SIDEKIQ_COUNT=2 "+strings.Join(app.Environment, " "),
		"ExecStart="+strings.Replace(app.Command, "bin/sidekiq", "bin/sidekiqswarm", 1))
	unit.Systemctl("start")
	first := app.WaitReady()
	second, parent := app.WaitReady(first), unit.MainPID()
	agent := s.StartAgent("hard_limit: 80MiB", "shutdown_wait: 10m")
	if found := agent.Wait("discovered"); !found.Has("memwd_handler_class=signal", "kill_after_s=42") {
		t.Fatalf("%s, with a kill_after of %s s", found.Message, found.Fields["kill_after_s"])
	}

	sibling := first + second - leakAndDrain(t, agent, app).Int("pid")
	expectUndisturbed(t, parent, sibling)
	app.WaitReady(first, second)
	agent.Never(eventlog.Warning)
}

// Ruby cuts a title to 1,023 bytes, so this one lacks its counts and never shows that the worker is idle.
func TestLongTitleDoesNotHideAWorker(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Args: "-g queues:" + strings.Repeat("cronjob:expire_artifacts,", 400)})
	agent := s.StartAgent("hard_limit: 80MiB", "shutdown_wait: 6s")
	agent.Wait("discovered", fmt.Sprint("pid=", worker.WaitReady()))

	worker.Enqueue("LeakJob", rig.Grow(64)).WaitDoneOnce()
	agent.Wait("signal", "memwd_signal=TERM", "message~end of shutdown_wait")
	agent.Wait("restarted")
}

// With M:N threads, Ruby gives the kernel no names for its threads.
func TestLongWorkerWithMNThreadsFinishesItsJob(t *testing.T) {
	s := rig.New(t)
	agent := s.StartAgent("hard_limit: 80MiB", "shutdown_wait: 10m")
	worker := s.StartWorker(rig.Options{Unit: []string{"Environment=RUBY_MN_THREADS=1"}})

	leakAndDrain(t, agent, worker.App)
}

// A time namespace stands in for a suspend: it moves the boot clock, on which /proc gives start times, and no other.
func TestLongWorkerIsKnownAfterASuspend(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{})
	job := occupy(worker, "ReportJob")
	agent := s.NewAgent(rig.AgentOptions{Policy: s.Policy("max_age: 1m", "shutdown_wait: 10m")})
	s.WriteFile("/run/systemd/system/"+agent.Name+".d/suspended.conf",
		"[Service]\nExecStart=\nExecStart=+/usr/bin/unshare --time --boottime 28800 "+strings.Join(agent.Command("run"), " "))
	agent.Systemctl("start")

	s.Contains(agent.Wait("restart_requested", "reason=max_age").Fields["running_jobs"], job.JID)
	job.Release()
	agent.Wait("restarted")
}
