package restart

import (
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/workload"
)

// Limits is what the machine needs of a target's rule and of its supervision. Its JSON form is stored.
type Limits struct {
	Rule string `json:"rule"`
	Kind string `json:"kind"`
	Thresholds
	Turns
	Shutdown
	Replacing
	Standby StandbyPlan `json:"standby,omitzero"`
}

// Thresholds says when a target is due for a restart.
type Thresholds struct {
	Measure       policy.Measure `json:"measure"`
	Soft          uint64         `json:"soft"`
	Hard          uint64         `json:"hard"`
	Grace         time.Duration  `json:"grace"`
	CheckInterval time.Duration  `json:"check_interval"`
	MaxAge        time.Duration  `json:"max_age"`
	OOMGuard      bool           `json:"oom_guard,omitempty"`
	Legacy        bool           `json:"legacy"`
	DryRun        bool           `json:"dry_run"`
}

// Turns says what a restart that can wait has to wait for.
type Turns struct {
	MaxConcurrent int           `json:"max_concurrent"`
	Lease         bool          `json:"lease"`
	ProtectFor    time.Duration `json:"protect_for"`
	// Tenant is the same for the containers of one app, and empty for what the host runs itself.
	Tenant string `json:"tenant,omitempty"`
	// HostTurn is how long a tenant's restart may hold up those of others: as long as a drain takes by the host's policy alone.
	HostTurn time.Duration `json:"host_turn,omitempty"`
}

// Shutdown says how the old workers are brought to their exit.
type Shutdown struct {
	// QuietPhase says that they have a signal on which they only stop taking work.
	QuietPhase bool `json:"quiet_phase"`
	// ShutdownWait is the length of that phase. WaitWithoutStandby stands for it where an own standby is missing.
	ShutdownWait       time.Duration `json:"shutdown_wait"`
	WaitWithoutStandby time.Duration `json:"wait_without_standby,omitempty"`
	// StopsOnce says that a second stop signal may abort their work.
	StopsOnce bool `json:"stops_once,omitempty"`
	// HasJobs says that their jobs can be asked about, and Timeout is how long those go on after the stop signal.
	HasJobs bool          `json:"has_jobs,omitempty"`
	Timeout time.Duration `json:"timeout,omitempty"`
	// LastFetch is how long a worker may still be inside a fetch, which would take a job that is pushed back.
	LastFetch time.Duration `json:"last_fetch"`
	// KillLeeway is added to KillAfter while a worker may hold jobs.
	KillAfter  time.Duration `json:"kill_after"`
	KillLeeway time.Duration `json:"kill_leeway"`
	// ShortStopTimeout says that after anyone's stop signal the supervisor kills a worker before that pushes its jobs back.
	ShortStopTimeout bool `json:"short_stop_timeout,omitempty"`
	// LongestSuspension is how long a worker can stand still before a watchdog may notice, or 0 if it has none.
	LongestSuspension time.Duration `json:"longest_suspension,omitempty"`
	// CeilingKey is the same for the targets whose Headroom would raise one ceiling.
	Headroom   uint64 `json:"headroom,omitempty"`
	CeilingKey string `json:"ceiling_key,omitempty"`
}

// Replacing says how new workers come.
type Replacing struct {
	Handler Handler `json:"handler"`
	// CanStart says that the supervisor can start the target again if it goes down.
	CanStart bool `json:"can_start"`
	// SafeStop says that the supervisor's own restart lets an idle worker shut down in order.
	SafeStop bool `json:"safe_stop"`
	// ExitEndsOthers says that the workers' parent may kill all of them when the first one exits.
	ExitEndsOthers bool `json:"exit_ends_others,omitempty"`
	// StartDelay is the longest that the supervisor may wait by itself before it starts a replacement.
	StartDelay time.Duration `json:"start_delay,omitempty"`
	// Lineage is shared by a target and the one that a deploy puts in its place under another key. It may be empty.
	Lineage string `json:"lineage,omitempty"`
	// IsTemporary says that the target is itself a temporary standby.
	IsTemporary bool `json:"is_temporary,omitempty"`
}

// StandbyPlan says which standby a target gets. It is replaced, never changed.
type StandbyPlan struct {
	Role workload.StandbyRole `json:"role"`
	// Keys are those that the standby may have. A successor has none.
	Keys []string `json:"keys,omitempty"`
}

// Shares says whether the target with this key is the plan's shared standby.
func (p StandbyPlan) Shares(key string) bool {
	return p.Role == workload.SharedStandby && slices.Contains(p.Keys, key)
}
