//go:build guest

package soak

import (
	"fmt"

	"github.com/memkiller/memkiller/test/vm/rig"
)

// units are the workers under systemd. The first word of a name is its rule. The first two have Restart=always.
var units = []struct {
	name      string
	lines     []string
	inJournal bool
}{
	{name: "hard-always", lines: []string{"Restart=always"}},
	{name: "soft-always", lines: []string{"Restart=always"}, inJournal: true},
	{name: "hard-notify", lines: []string{"Type=notify", "Restart=on-failure"}},
	// Its stop timeout is shorter than Sidekiq's, so a busy worker gets its TERM from the agent, and nothing else starts it again.
	{name: "hard-hasty", lines: []string{"Restart=no", "TimeoutStopSec=20"}},
	{name: "soft-hasty", lines: []string{"Restart=no", "TimeoutStopSec=20"}},
	{name: "guard-capped", lines: []string{"Restart=always", "MemoryMax=250M"}},
	{name: "standby-plain"},
}

// skipCleanup avoids a crash of Sidekiq's own, which a control run shows. For it, Redis must be away in a worker's first
// 15 s. That is rare in production, but most workers here are that young.
const skipCleanup = `require "sidekiq/scheduled"; Sidekiq::Scheduled::Poller.prepend(Module.new { def cleanup = 0 })`

func (s *soak) policy() string {
	return "rules:\n" +
		s.Rule("hard", "hard-*", "hard_limit: 56MiB", "shutdown_wait: 1s") +
		s.Rule("soft", "soft-*", "soft_limit: 56MiB", "hard_limit: 200MiB", "grace_time: 500ms", "max_concurrent: 2", "lease: {slots: 2}") +
		s.Rule("guard", "guard-*") +
		s.Rule("standby", "standby-*", "soft_limit: 100MiB", "grace_time: 500ms", "standby: auto") +
		fmt.Sprintf("  - {name: docker, containers: [%q], hard_limit: 100MiB}\n", s.Name+"-*")
}

func (s *soak) startWorkers() {
	start := func(o rig.Options, inJournal bool) *rig.Worker {
		if !inJournal {
			o.Unit = append([]string{"StandardOutput=append:" + s.WriteFile(o.Name+".log", "")}, o.Unit...)
		}
		o.Initializer = skipCleanup
		worker := s.NewWorker(o)
		worker.Systemctl("start", "--no-block")
		s.apps = append(s.apps, worker.App)
		return worker
	}
	for _, unit := range units {
		s.workers = append(s.workers, start(rig.Options{Name: unit.name, Queue: queue, Unit: unit.lines}, unit.inJournal))
	}
	s.bursting = start(rig.Options{Name: "guard-bursting", Args: "-c 5", Unit: []string{"MemoryMax=160M", "MemorySwapMax=0"}}, true)
	s.victim = start(rig.Options{Name: "guard-victim", Unit: []string{"Restart=always"}}, false)

	s.WriteFile("/etc/docker/daemon.json", `{"live-restore": true}`)
	s.Cleanup(func() { s.Run("sh", "-c", "rm /etc/docker/daemon.json; systemctl stop docker.service docker.socket") })
	// With the host's pids, its records name it as the history does.
	boxed := s.NewApp(rig.Options{Name: "docker", Queue: queue, Initializer: skipCleanup})
	s.Docker().StartApp("docker", boxed, "--restart", "unless-stopped", "--memory", "400m", "--network", "none", "--pid", "host")
	s.apps = append(s.apps, boxed)

	for _, app := range s.apps {
		app.WaitReady()
	}
}
