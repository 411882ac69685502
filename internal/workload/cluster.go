package workload

import (
	"context"
	"time"
)

// This file has what only the supervisor of a cluster can do.

// Surger is a Supervisor that can have a target's replacement started, perhaps on another host, while the target
// still runs. The target is then removed, and not restarted. Each method may be repeated.
type Surger interface {
	// Surge returns the name of the replacement once that takes work. The roster may be nil.
	Surge(ctx context.Context, t *Target, roster Roster) (replacement string, err error)
	// Expire has the supervisor itself end a surged target after this time, in case the agent never does.
	Expire(ctx context.Context, t *Target, after time.Duration) error
	// EndSurge removes the target, and gives its workers the grace to exit. Unless told to remove it, it takes the surge back where it still can.
	EndSurge(ctx context.Context, t *Target, remove bool, grace time.Duration) (removed bool, err error)
	// Surged lists the targets on this host that a surge has begun for.
	Surged(ctx context.Context) []*Target
}

// Roster is a JobSource that knows the workers of other hosts.
type Roster interface {
	// HasWorkerOn says whether a worker on a host of this name takes jobs from the same server.
	HasWorkerOn(ctx context.Context, host string) (bool, error)
}

// Leaser is a Supervisor that keeps leases, so that they need no Redis.
type Leaser interface {
	// Lease blocks until it holds a slot, which it keeps until release is called. A slot that the same target held under an earlier agent is taken back.
	Lease(ctx context.Context, t *Target, name string, slots int) (release func(), err error)
	// CheckLeases says why Lease would fail.
	CheckLeases(ctx context.Context) error
}

// Announcer is a Supervisor that shows events beside its targets.
type Announcer interface {
	// Announce never blocks. The event is a name from the log, such as "limit_exceeded".
	Announce(t *Target, event, message string, isWarning bool)
}
