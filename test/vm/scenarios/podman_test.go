//go:build guest

package scenarios

import (
	"os"
	"strings"
	"testing"

	"github.com/memkiller/memkiller/test/vm/rig"
)

func rootPodman(s *rig.Scenario) *rig.Engine {
	s.Run("systemctl", "start", "podman.socket")
	return s.Engine([]string{"podman"})
}

func TestLongPodmanRestartsCopiesAndRespectsAStop(t *testing.T) {
	s := rig.New(t)
	podman, redis := rootPodman(s), s.RedisInContainer()
	app := s.NewApp(rig.Options{Args: "-t 1"})
	podman.Run("network", "create", "--internal", s.Name)
	// Once another scenario has started Docker, the firewall drops what crosses any bridge but Docker's.
	s.Run("iptables", "--wait", "--append", "FORWARD", "--in-interface", "podman+", "--out-interface", "podman+", "--jump", "ACCEPT")
	podman.Start("cache", []string{"--network", s.Name, "--network-alias", "redis"}, redis...)
	s.WaitForRedis()
	name := podman.StartApp("jobs", app, "--restart", "always", "--network", s.Name, "--env", "REDIS_URL=redis://redis", "--memory", "200m")
	agent := s.StartAgentForContainers("hard_limit: 80MiB", "standby: auto", "headroom: 50MiB")
	agent.Wait("discovered", "container="+name, "message~restarted by podman")

	report := app.Enqueue("ReportJob", rig.Grow(64), rig.Block)
	agent.Wait("limit_exceeded", "running_jobs_source=log+redis")
	agent.Wait("discovered", "container=memkiller-standby1-"+name)
	app.Enqueue("MailJob").WaitDoneOnce()
	report.Release()
	agent.Wait("restarted", "message~1 job finished")
	agent.Wait("standby", "message~has been stopped")
	s.WaitFor("the copy to be removed", func() bool { return len(podman.Containers()) == 2 })
	s.Contains(podman.Inspect(name, "{{.HostConfig.RestartPolicy.Name}} {{.HostConfig.Memory}}"), "always 209715200")

	agent.Reload(strings.NewReplacer("standby: auto", "shutdown_wait: 10m", "50MiB", "off").Replace(s.ReadFile(agent.PolicyFile)))
	app.Enqueue("LeakJob", rig.Grow(64), rig.Block)
	agent.Wait("signal", "memwd_signal=TSTP", "message~10m")
	podman.Run("stop", "--time", "60", name)
	agent.Wait("restart_abandoned", "outcome=stopped")
	s.Contains(podman.Inspect(name, "{{.State.Status}}"), "exited")
}

// The worker runs as one of its owner's subordinate ids, and the owner's socket is enabled only later.
func TestLongRootlessPodman(t *testing.T) {
	s := rig.New(t)
	app, account := s.NewApp(rig.Options{}), startUser(s)
	asUser := []string{"systemd-run", "--quiet", "--wait", "--pipe", "--user", "--machine", account.Username + "@.host", "--property=KillMode=process"}
	s.WaitFor("the user's manager", func() bool {
		_, err := os.Stat("/run/user/" + account.Uid + "/bus")
		return err == nil
	})
	podman := s.Engine(append(asUser, "podman"))
	name := podman.StartApp("jobs", app, "--network", "none", "--restart", "on-failure", "--memory", "300m")
	app.Enqueue("FirstJob").WaitDoneOnce()
	agent := s.StartAgentForContainers("hard_limit: 80MiB", "shutdown_wait: 10m")
	doctor, _ := s.Try(agent.Command("doctor")...)
	s.Contains(doctor, "podman's socket /run/user/"+account.Uid+"/podman/podman.sock is missing", "systemctl --user enable --now podman.socket")

	s.Run(append(asUser, "systemctl", "--user", "start", "podman.socket")...)
	agent.Wait("discovered", "container="+name, "user="+account.Username)
	leakAndDrain(t, agent, app)
}

func TestLongQuadletIsRestartedThroughItsUnit(t *testing.T) {
	s := rig.New(t)
	podman, app := rootPodman(s), s.NewApp(rig.Options{})
	unit, name := s.Unit(s.UnitName("jobs")), s.Name+"-jobs"
	s.WriteFile("quadlets/"+name+".container", strings.Join([]string{
		"[Unit]", "DefaultDependencies=no", "[Quadlet]", "DefaultDependencies=false", "[Container]", "ContainerName=" + name, "Image=" + podman.Image,
		"Exec=" + app.Command, "User=app", "WorkingDir=" + app.Dir, "Network=none", "Environment=REDIS_URL=unix://" + s.Redis().Socket,
		"Label=memkiller.hard_limit=80MiB", "Volume=" + strings.Join(podman.Mounts(), "\nVolume="), "[Service]", "Restart=on-failure", "",
	}, "\n"))
	s.Run("env", "QUADLET_UNIT_DIRS="+s.Dir+"/quadlets", "/usr/libexec/podman/quadlet", "/run/systemd/system")
	unit.Systemctl("start")
	invocation := unit.Property("InvocationID")
	agent := s.StartAgent("shutdown_wait: 10m")
	agent.Wait("discovered", "unit="+unit.Name, "container="+name, "message~restarted by systemd")
	agent.Wait("warning", "message~StopTimeout=30")

	leakAndDrain(t, agent, app)
	if unit.Property("InvocationID") == invocation || len(agent.Events("restarted", "message~1 job finished")) != 1 {
		t.Error("the unit was not restarted, or the fate of its job is not known")
	}
}
