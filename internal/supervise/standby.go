package supervise

import (
	"context"
	"time"

	"github.com/memkiller/memkiller/internal/workload"
)

// Standbys is a Supervisor that can give a target a standby of its own. Each method may be repeated.
type Standbys interface {
	// StartStandby starts one. For a successor it returns that one's name, once it takes work.
	// Any other standby is found like every worker, and has no name here.
	StartStandby(context.Context, StandbyRequest) (successor string, err error)
	// EndStandby does without one. Told to hand over, it ends the original in favour of a successor, and says whether it has.
	EndStandby(ctx context.Context, r StandbyRequest, handOver bool) (handedOver bool, err error)
	// LeftStandbys lists those that an owner has started and not ended, whether or not they run.
	LeftStandbys(ctx context.Context, owner string) []StandbyRequest
}

// Expirer is a supervisor of successors that can end an original by itself, in case the agent never does.
type Expirer interface {
	Expire(ctx context.Context, original *workload.Target, after time.Duration) error
}

// StandbyRequest names a standby and what it stands in for.
type StandbyRequest struct {
	Role workload.StandbyRole
	// Original is nil for a standby that has been left, and Standby for a successor.
	Original, Standby *workload.Target
	// Owner is the same for an agent and those that follow it.
	Owner string
	// Size is what the standby is expected to take at first.
	Size uint64
	// MemoryMax takes the place of the original's limit, unless it is 0.
	MemoryMax uint64
	// Roster knows the workers of other hosts, and may be nil.
	Roster Roster
	// Grace is the time that the original's workers have to exit at a hand-over.
	Grace time.Duration
}

// StandbysFor returns what runs the standbys of a role under a supervisor, or nil.
func StandbysFor(s Supervisor, role workload.StandbyRole) Standbys {
	if s != nil && role == workload.SharedStandby {
		return existing{s}
	}
	standbys, _ := s.(Standbys)
	return standbys
}

// existing has the standbys that an operator has set up, and that need only be started and stopped.
type existing struct{ Supervisor }

func (s existing) StartStandby(ctx context.Context, r StandbyRequest) (string, error) {
	return "", s.Do(ctx, r.Standby, workload.Start, "")
}

func (s existing) EndStandby(ctx context.Context, r StandbyRequest, _ bool) (bool, error) {
	return false, s.Do(ctx, r.Standby, workload.Stop, "")
}

func (existing) LeftStandbys(context.Context, string) []StandbyRequest { return nil }
