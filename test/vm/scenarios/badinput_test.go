//go:build guest

package scenarios

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/memkiller/memkiller/test/vm/rig"
)

const faultyPolicy = `rules:
  - name: mailers
    soft_limt: 1GiB
    hard_limit: 2000
    grace_time: -5m
    units: ["jobs["]
    name: again
`

func TestBadPolicyIsReportedInFull(t *testing.T) {
	s := rig.New(t)
	agent := s.NewAgent(rig.AgentOptions{Policy: faultyPolicy})
	for _, command := range []string{"check", "run"} {
		output, status := s.Try(bounded(agent.Command(command))...)
		if status != 1 {
			t.Errorf("%s: exit status %d, want 1", command, status)
		}
		for line := 3; line <= 7; line++ {
			s.Contains(output, fmt.Sprintf("%s:%d", agent.PolicyFile, line))
		}
		s.Contains(output, "soft_limt", "soft_limit", "2000MiB")
	}
}

func TestCoreBadReloadKeepsTheOldPolicy(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{})
	savedOnWindows := "\ufeff" + strings.ReplaceAll("# limits\n"+s.Policy(`hard_limit: "80 mib" # for now`, "shutdown_wait: 10m"), "\n", "\r\n")
	agent := s.StartAgentWith(rig.AgentOptions{Policy: savedOnWindows})
	pid := agent.MainPID()

	s.WriteFile(agent.PolicyFile, faultyPolicy)
	if output, status := s.Try("systemctl", "reload", agent.Name); status == 0 {
		t.Errorf("systemctl reload succeeded: %s", output)
	}

	agent.Wait("reload_failed", "message~keeping the old one", "error~soft_limt")
	worker.Enqueue("LeakJob", rig.Grow(64))
	agent.Wait("limit_exceeded", "rule=scenario", fmt.Sprint("memwd_max_rss_bytes=", 80*rig.MiB))
	if now := agent.MainPID(); now != pid {
		t.Errorf("the agent went from pid %d to %d", pid, now)
	}
}

func TestCoreUnfitHostIsNamedInOneSentence(t *testing.T) {
	s := rig.New(t)
	agent := s.NewAgent(rig.AgentOptions{Policy: s.Policy()})
	hiding := func(dir string) []string {
		return []string{"unshare", "--mount", "sh", "-c", `mount -t tmpfs none "$0" && exec "$@"`, dir}
	}
	for want, host := range map[string][]string{
		"not running systemd":            hiding("/run/systemd"),
		"no cgroup v2 memory controller": hiding("/sys/fs/cgroup"),
		"must run as root":               {"setpriv", "--reuid=app", "--regid=app", "--clear-groups"},
		"CAP_KILL":                       {"setpriv", "--bounding-set=-kill"},
	} {
		output, status := s.Try(bounded(slices.Concat(host, agent.Command("run")))...)
		if status != 1 || strings.Count(output, "\n") != 1 || !strings.Contains(output, want) {
			t.Errorf("exit status %d and %q, want 1 and one line with %q", status, output, want)
		}
	}
}

// bounded keeps an agent that wrongly starts from hanging the scenario.
func bounded(argv []string) []string { return append([]string{"timeout", "2m"}, argv...) }
