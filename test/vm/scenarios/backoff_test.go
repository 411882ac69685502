//go:build guest

package scenarios

import (
	"testing"
	"time"

	"github.com/memkiller/memkiller/test/vm/rig"
)

// startOversized starts an agent, and then a worker that boots to a size over its hard limit.
func startOversized(s *rig.Scenario) (*rig.Agent, *rig.Worker) {
	return s.StartAgent("hard_limit: 80MiB"), s.StartWorker(rig.Options{BootMiB: 64})
}

func TestLongBackoffDoubles(t *testing.T) {
	s := rig.New(t)
	s.Deadline += 2 * time.Minute
	agent, _ := startOversized(s)
	for _, seconds := range []string{"60", "120"} {
		backoff := agent.Wait("backoff", "backoff_s="+seconds)
		// The line is stamped a moment after the back-off has begun.
		if waited := agent.Wait("limit_exceeded").Since(backoff); waited < time.Duration(backoff.Int("backoff_s")-1)*time.Second {
			t.Errorf("a back-off of %s s ended after %v", seconds, waited)
		}
	}
	agent.Wait("backoff", "backoff_s=240")
}
