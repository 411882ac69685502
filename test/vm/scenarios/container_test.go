//go:build guest

package scenarios

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/test/vm/rig"
)

// containerCommand runs a command as pid 1, with its own host name and network. Redis is reached through its socket.
func containerCommand(s *rig.Scenario, app *rig.App, command string) string {
	root := s.Dir + "/root"
	s.WriteFile(root+"/etc/passwd", s.ReadFile("/etc/passwd"))
	s.WriteFile(root+"/etc/group", s.ReadFile("/etc/group"))
	s.Must(os.Mkdir(root+"/usr", 0o755))
	for _, name := range []string{"bin", "sbin", "lib", "lib64"} {
		s.Must(os.Symlink("usr/"+name, root+"/"+name))
	}
	return fmt.Sprintf("systemd-nspawn --quiet --keep-unit --register=no --console=pipe --directory=%s --machine=%s --hostname=c0ffee "+
		"--private-network --bind-ro=/usr --bind-ro=/opt --bind=/var/tmp --bind=%s --chdir=%s --setenv=REDIS_URL=unix://%s env -u NOTIFY_SOCKET %s",
		root, s.Name[:strings.LastIndexByte(s.Name, '-')], s.Dir, app.Dir, s.Redis().Socket, command)
}

// startContainer runs a command as Docker would with "restart: always": in a scope that an engine outside starts again.
func startContainer(s *rig.Scenario, app *rig.App, command string) (scope string) {
	scope = s.Name + "-docker-c0ffee.scope"
	s.NewUnit("engine", "ExecStart="+s.WriteFile("engine", fmt.Sprintf(`#!/bin/sh
while :; do
	systemd-run --quiet --scope --collect --property=Delegate=yes --unit=%s %s
	sleep 1
done
`, scope, containerCommand(s, app, command)))).Systemctl("start")
	waitRegistered(s, 1)
	return scope
}

// startContainerAsService runs a command in a container that lies inside a service, as those of Quadlet do.
func startContainerAsService(s *rig.Scenario, app *rig.App, command string) (service string) {
	unit := s.NewUnit("container", "Delegate=yes", "ExecStart="+containerCommand(s, app, command))
	unit.Systemctl("start")
	waitRegistered(s, 1)
	return unit.Name
}

func TestLongContainerWithRunitInside(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*rig.Scenario, *rig.App, string) string{
		"scope": startContainer,
		// Nothing is ever moved out of a scope, so only this one shows that the container itself is respected.
		"service": startContainerAsService,
	} {
		t.Run(name, func(t *testing.T) {
			s := rig.New(t)
			app := s.NewApp(rig.Options{})
			writeRunitService(s, "sidekiq", "cd "+app.Dir, "exec chpst -u app "+app.Command)
			writeRunitService(s, "database", "exec chpst -u app sleep infinity")
			unit := s.Unit(start(s, app, "runsvdir -P "+s.Dir+"/service"))
			invocation, database := unit.Property("InvocationID"), runitPID(s, "database")
			agent := s.StartAgent("hard_limit: 80MiB", "shutdown_wait: 10m")

			leakAndDrain(t, agent, app)
			if unit.Property("InvocationID") != invocation || runitPID(s, "database") != database {
				t.Error("the container or its database was restarted")
			}
			agent.Never(eventlog.Placed)
			agent.Never(eventlog.Warning, "message~place the workers of")
		})
	}
}

func TestLongContainerWithSidekiqAsPID1(t *testing.T) {
	s := rig.New(t)
	app := s.NewApp(rig.Options{})
	startContainer(s, app, "chpst -u app "+app.Command)
	agent := s.StartAgent("hard_limit: 80MiB", "shutdown_wait: 10m")
	agent.Wait("warning", "message~only be reported", "message~restart: signal")
	agent.Reload(s.Policy("hard_limit: 80MiB", "shutdown_wait: 10m", "restart: signal"))

	if pid := app.Enqueue("FirstJob").WaitDoneOnce().PID; pid != 1 {
		t.Fatalf("Sidekiq is pid %d in its container", pid)
	}
	if pid := leakAndDrain(t, agent, app).Int("pid"); pid == 1 || rig.Alive(pid) {
		t.Errorf("the event names pid %d, which should be the old worker's on the host", pid)
	}
}
