//go:build guest

package scenarios

import (
	"strings"
	"testing"

	"github.com/memkiller/memkiller/test/vm/rig"
)

func TestSidekiq8IsDrainedAndReplacedWithItsJobsNamed(t *testing.T) {
	s := rig.New(t)
	worker := s.StartWorker(rig.Options{Sidekiq8: true})
	agent := s.StartAgent("hard_limit: 80MiB", "shutdown_wait: 10m")
	old := worker.WaitReady()
	if title := rig.Title(old); !strings.HasPrefix(title, "sidekiq 8.") {
		t.Fatalf("the worker's title is %q", title)
	}

	leakAndDrain(t, agent, worker.App)
	if rig.Alive(old) {
		t.Errorf("worker %d outlived the restart", old)
	}
}
