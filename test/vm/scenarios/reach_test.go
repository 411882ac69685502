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

// Discourse has runsv, a launcher script, and a Ruby master that forks Sidekiq again when it has exited.
func TestLongWorkerThatAMasterForksIsAGapWithAFixThatWorks(t *testing.T) {
	s := rig.New(t)
	docker, app := s.Docker(), s.NewApp(rig.Options{})
	program, args, _ := strings.Cut(app.Command, " ")
	master := s.WriteFile("master.rb", fmt.Sprintf(`$0 = "unicorn master -E production"
loop { Process.wait(fork { ARGV.replace(%%w[%s]); load %q }) }`, args, program))
	writeRunitService(s, "unicorn", "cd "+app.Dir, "exec chpst -u app "+s.WriteFile("unicorn_launcher", "#!/bin/bash\nruby "+master+" &\nwhile kill -0 $!; do sleep 1; done\n"))
	start := func(short string, options ...string) string {
		options = append(options, "--network", "none", "--env", "REDIS_URL=unix://"+s.Redis().Socket)
		return docker.Start(short, options, "runsvdir", "-P", s.Dir+"/service")
	}
	name := start("first")
	agent := s.StartAgentForContainers("hard_limit: 80MiB", "shutdown_wait: 10m")
	if warning := agent.Wait("warning", "message~only be reported"); !warning.Has(`message~the label "memkiller.restart: signal"`) {
		t.Fatal(warning.Message)
	}
	agent.Wait("unguarded", "gap=only_reported")

	docker.Run("rm", "--force", name)
	name = start("second", "--label", "memkiller.restart=signal")
	agent.Wait("guarded", "gap=only_reported")
	agent.Wait("discovered", "container="+name)
	leakAndDrain(t, agent, app)
}

func TestLongPumaInSingleModeAndItsSidekiqAreGaps(t *testing.T) {
	s := rig.New(t)
	unit := startPuma(s, fmt.Sprintf(`on_booted do
		require "sidekiq"
		Sidekiq.configure_embed { |config| config.redis = {url: %q} }.run
	end`, s.Redis().URL))
	waitRegistered(s, 1)
	agent := s.StartAgent("kind: puma", "hard_limit: 10MiB")

	s.Deadline = time.Minute
	s.Contains(agent.Wait("unguarded", "gap=only_reported", "unit="+unit.Name).Message, "single mode", "workers 1")
	agent.Wait("unguarded", "gap=embedded_worker", "unit="+unit.Name)
	agent.Wait("limit_exceeded", "message~NOT restarted")
	agent.Never(eventlog.Signal)
}

// foreman's export puts each program into a group.
func TestLongProgramInAGroupOfSupervisordKeepsItsVariables(t *testing.T) {
	s := rig.New(t)
	app := s.NewApp(rig.Options{Initializer: `Process.setproctitle("x" * 1000)`})
	config := writeSupervisord(s, map[string]string{"shop-worker-1": programOf(s, app, "80MiB") + "\n[group:shop]\nprograms=shop-worker-1"})
	s.NewUnit("supervisor", "ExecStart=/usr/bin/supervisord -c "+config).Systemctl("start")
	agent := s.StartAgent()

	if found := agent.Wait("discovered"); !found.Has("hard_limit_bytes=83886080") {
		t.Errorf("its variables were not found: %v", found.Fields)
	}
	s.Contains(agent.Wait("warning", "message~stopwaitsecs").Message, "[program:shop-worker-1]")
}

func TestLongStatusShowsWhatAWorkerHasInSwap(t *testing.T) {
	s := rig.Exclusive(t)
	addSwap(s)
	worker := s.StartWorker(rig.Options{})
	agent := s.StartAgent("soft_limit: 120MiB", "grace_time: 1h")
	for range 3 {
		worker.Enqueue("LeakJob", rig.Grow(48)).WaitDoneOnce()
		s.Try("sh", "-c", "echo 1G >/sys/fs/cgroup"+worker.Property("ControlGroup")+"/memory.reclaim") // It fails once nothing is left.
	}
	s.Contains(agent.Run("status"), "MiB in swap", `"measure: anon"`)

	agent.Reload(s.Policy("soft_limit: 120MiB", "grace_time: 1s", "measure: anon"))
	agent.Wait("restarted")
}
