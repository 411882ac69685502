package task

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/workload"
)

// silentSupervisor never names a target's dependents.
type silentSupervisor struct{ supervise.Supervisor }

func (silentSupervisor) Name() string { return "silent" }

func (silentSupervisor) Dependents(ctx context.Context, _ *workload.Target) ([]workload.Dependent, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestASilentSupervisorDelaysAStopLongerIfTheTargetHasDependents(t *testing.T) {
	for hasDependents, want := range map[bool]time.Duration{false: 5 * time.Second, true: 2 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			finder := discover.Finder{Registry: supervise.Registry{Supervisors: []supervise.Supervisor{silentSupervisor{}}}}
			check := run{Runner: NewRunner(t.Context(), Config{Finder: finder}), ctx: t.Context()}
			site := &discover.Site{Target: &workload.Target{Supervisor: "silent"}}
			if hasDependents {
				site.DependentsFix = "free it"
			}

			start := time.Now()
			if _, err := check.dependents(site); err == nil || time.Since(start) != want {
				t.Errorf("with HasDependents %t, the question ended after %v with %v, want an error after %v", hasDependents, time.Since(start), err, want)
			}
		})
	}
}
