package supervise

import (
	"context"

	"github.com/memkiller/memkiller/internal/workload"
)

// This file has what only the supervisor of a cluster can do.

// Roster is a JobSource that knows the workers of other hosts.
type Roster interface {
	// HasWorkerOn says whether a worker on a host of this name takes jobs from the same server.
	HasWorkerOn(ctx context.Context, host string) (bool, error)
}

// Leaser is a Supervisor that keeps leases, so that they need no Redis.
type Leaser interface {
	// Lease blocks until it holds a slot, which it keeps until release is called. A slot that the same target held under an earlier agent is taken back.
	Lease(ctx context.Context, t *workload.Target, name string, slots int) (release func(), err error)
	// CheckLeases says why Lease would fail.
	CheckLeases(ctx context.Context) error
}

// Announcer is a Supervisor that shows events beside its targets.
type Announcer interface {
	// Announce never blocks. The event is a name from the log, such as "limit_exceeded".
	Announce(t *workload.Target, event, message string, isWarning bool)
}
