package supervise

import (
	"context"
	"time"

	"github.com/memkiller/memkiller/internal/workload"
)

// FollowByLooking is Supervisor.Follow for a supervisor that tells of no change by itself.
func FollowByLooking(ctx context.Context, every time.Duration, again <-chan struct{}, report func(workload.Run), look func() (workload.Run, error)) {
	var last workload.Run
	for stopped := false; ; {
		if run, err := look(); err == nil {
			stopped = stopped || run.StopRequested
			run.StopRequested = stopped
			if run != last {
				report(run)
				last = run
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-again:
			last = workload.Run{}
		case <-time.After(every):
		}
	}
}
