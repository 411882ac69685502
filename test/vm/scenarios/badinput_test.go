//go:build guest

package scenarios

import (
	"slices"
	"strings"
	"testing"

	"github.com/memkiller/memkiller/test/vm/rig"
)

func TestCoreUnfitHostIsNamedInOneSentence(t *testing.T) {
	s := rig.New(t)
	agent := s.NewAgent(rig.AgentOptions{Policy: s.Policy()})
	hiding := func(dir string) []string {
		return []string{"unshare", "--mount", "sh", "-c", `mount -t tmpfs none "$0" && exec "$@"`, dir}
	}
	for want, host := range map[string][]string{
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
