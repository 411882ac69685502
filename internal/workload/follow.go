package workload

import (
	"context"
	"time"
)

// FollowByLooking is Supervisor.Follow for a supervisor that tells of no change by itself.
func FollowByLooking(ctx context.Context, every time.Duration, again <-chan struct{}, report func(Run), look func() (Run, error)) {
	var last Run
	for stopped := false; ; {
		if run, err := look(); err == nil {
			stopped = stopped || run.StopRequested
			if run.StopRequested = stopped; run != last {
				report(run)
				last = run
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-again:
			last = Run{}
		case <-time.After(every):
		}
	}
}
