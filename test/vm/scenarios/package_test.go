//go:build guest

package scenarios

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/test/vm/rig"
)

func TestCorePackageInstallsUpgradesAndPurges(t *testing.T) {
	s := rig.Exclusive(t)
	worker := s.StartWorker(rig.Options{})
	agent := s.InstallPackage()
	expectGuarding(t, s, agent, worker)
	if score := s.ReadFile(fmt.Sprintf("/proc/%d/oom_score_adj", agent.MainPID())); score != "-900\n" {
		t.Errorf("oom_score_adj is %s", score)
	}
	autogroup := fmt.Sprintf("/proc/%d/autogroup", agent.MainPID())
	s.WaitFor("the agent's session to have its priority", func() bool { return strings.HasSuffix(s.ReadFile(autogroup), " nice -10\n") })
	scheduling, err := unix.SchedGetAttr(agent.MainPID(), 0)
	s.Must(err)
	// A kernel before 6.12 has no slice to report.
	if slice := time.Duration(scheduling.Runtime); slice != 0 && slice != 100*time.Microsecond || scheduling.Nice != -10 {
		t.Errorf("the agent has a time slice of %v, at nice %d", slice, scheduling.Nice)
	}

	policy := s.Policy("hard_limit: 80MiB", "shutdown_wait: 10m")
	s.WriteFile(agent.PolicyFile, "rules: 7")
	if output, status := s.Try("systemctl", "reload", agent.Name); status == 0 {
		t.Errorf("the reload of a bad policy succeeded: %s", output)
	}
	agent.Reload(policy)
	worker.Enqueue("LeakJob", rig.Grow(64))
	restart := agent.Wait("restarted").Fields["correlation_id"]

	// An unattended upgrade finds a policy that a reload has refused.
	before := agent.MainPID()
	policy += "    grace_time: 20\n"
	s.WriteFile(agent.PolicyFile, policy)
	s.Contains(s.Run("dpkg", "--install", "--force-confold", nextRelease(s)), "grace_time", "last good policy")
	s.Contains(agent.Run("status"), worker.Name, "80 MiB", "the last good policy is in force")
	s.Contains(s.ReadFile("/usr/share/doc/memkiller/docs/monitoring.md"), "limit_exceeded")
	if agent.MainPID() == before || s.ReadFile(agent.PolicyFile) != policy {
		t.Errorf("after the upgrade the agent has pid %d (before: %d) and the policy:\n%s", agent.MainPID(), before, s.ReadFile(agent.PolicyFile))
	}
	s.Contains(s.Run("memkiller", "history", "--json"), restart)

	s.Run("dpkg", "--remove", "memkiller")
	agent.WaitProperty("ActiveState", "inactive")
	if s.ReadFile(agent.PolicyFile) != policy {
		t.Error("removing the package changed the policy")
	}
	s.Run("dpkg", "--purge", "memkiller")
	expectNoFiles(t, "/usr/bin/memkiller", "/etc/memkiller", "/etc/default/memkiller", agent.StateDir, agent.RuntimeDir, enablingLink)
	worker.Enqueue("LaterJob").WaitDoneOnce()
}

// The guest has no Go, so this is `make && sudo make install` with the first half done outside.
func TestLongInstallFromAClone(t *testing.T) {
	s := rig.Exclusive(t)
	worker := s.StartWorker(rig.Options{})
	agent := s.Service()
	clone := s.Dir + "/memkiller"
	s.Run("git", "clone", "--quiet", rig.Uploaded("source.git"), clone)
	s.Run("install", "-D", rig.Uploaded("package/usr/bin/memkiller"), clone+"/bin/memkiller")
	t.Cleanup(func() {
		s.Try("systemctl", "disable", "--now", "--no-reload", agent.Name)
		s.Run("rm", "-rf", "/etc/memkiller", "/etc/default/memkiller", agent.StateDir, agent.RuntimeDir)
	})

	s.Run("make", "-C", clone, "install")

	expectGuarding(t, s, agent, worker)
	if title := rig.Title(agent.MainPID()); title != "/usr/local/bin/memkiller run" {
		t.Errorf("the service runs %q", title)
	}
	agent.Reload(s.Policy("soft_limit: 1GiB"))

	s.Run("make", "-C", clone, "uninstall")
	agent.WaitProperty("ActiveState", "inactive")
	s.Contains(s.ReadFile(agent.PolicyFile), "soft_limit: 1GiB")
	expectNoFiles(t, enablingLink)
	if left := s.Run("find", "/usr/local", "-name", "*memkiller*"); left != "" {
		t.Errorf("uninstall left:\n%s", left)
	}
}

// Every scenario's agent runs under a copy of the unit, so this is the score with all features working.
func TestCoreUnitIsLockedDown(t *testing.T) {
	s := rig.New(t)
	agent := s.NewAgent(rig.AgentOptions{Policy: s.Policy()})

	report := s.Run("systemd-analyze", "security", agent.Name)

	_, overall, _ := strings.Cut(report, "Overall exposure level for "+agent.Name+":")
	var score float64
	if _, err := fmt.Sscan(overall, &score); err != nil || score > 3.5 {
		t.Errorf("the exposure is %v (%v), want 3.5 or less:\n%s", score, err, report)
	}
	for _, line := range s.Journal() {
		t.Errorf("systemd remarks on the unit: %s", line.Message)
	}
}

func TestLongWatchdogReplacesAStuckAgent(t *testing.T) {
	s := rig.New(t)
	agent := s.StartAgentWith(rig.AgentOptions{Policy: s.Policy(), Unit: []string{"WatchdogSec=20s"}})
	agent.Wait("started")
	stuck, pinged := agent.MainPID(), agent.Property("WatchdogTimestampMonotonic")
	s.WaitFor("a ping", func() bool { return agent.Property("WatchdogTimestampMonotonic") != pinged })
	if agent.MainPID() != stuck {
		t.Fatal("the watchdog ended a healthy agent")
	}

	s.Must(syscall.Kill(stuck, syscall.SIGSTOP))

	agent.WaitLine("message~Watchdog timeout")
	agent.Wait("started")
}

const enablingLink = "/etc/systemd/system/multi-user.target.wants/memkiller.service"

// expectGuarding checks a fresh installation: running, enabled, under the built-in rule, and documented.
func expectGuarding(t *testing.T, s *rig.Scenario, agent *rig.Agent, worker *rig.Worker) {
	t.Helper()
	agent.Wait("discovered", "unit="+worker.Name, "rule=built-in", "soft_limit_bytes=2048000000", "hard_limit_bytes=0")
	s.Contains(agent.Wait("policy").Message, "1.9 GiB", "15m")
	agent.Never(eventlog.Polling)
	if state := agent.Property("UnitFileState"); state != "enabled" {
		t.Errorf("the service is %s", state)
	}
	s.Contains(s.Run("man", "--where", "memkiller", "memkiller-policy"), "memkiller.8", "memkiller-policy.5")
	s.Contains(s.Run("sh", "-c", "cat $(dirname $(command -v memkiller))/../share/bash-completion/completions/memkiller"), "complete ")
}

func expectNoFiles(t *testing.T, paths ...string) {
	t.Helper()
	for _, path := range paths {
		if _, err := os.Lstat(path); err == nil {
			t.Errorf("%s is still there", path)
		}
	}
}

// nextRelease repacks the package with a higher version and a changed policy file.
func nextRelease(s *rig.Scenario) (path string) {
	s.Run("sh", "-ec", `cd "$0"; cp -al "$1" next; dpkg-deb --control "$2" next/DEBIAN
		sed -i '/^Version:/s/$/+next/' next/DEBIAN/control
		sed -i '1i # A new comment.' next/etc/memkiller/policy.yaml
		dpkg-deb -Znone --build next next.deb`, s.Dir, rig.Uploaded("package"), rig.Uploaded("memkiller.deb"))
	return s.Dir + "/next.deb"
}
