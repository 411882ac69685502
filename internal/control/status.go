package control

import (
	"time"

	"github.com/memkiller/memkiller/internal/allocator"
	"github.com/memkiller/memkiller/internal/culprit"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/workload"
)

// Status is a copy of what the agent knows. Its JSON is what "memkiller status
// --json" prints: a field may be added, but never renamed or removed.
type Status struct {
	Version string    `json:"version"`
	Started time.Time `json:"started"`
	// Events is false where the agent polls, and PollingReason then says why.
	Events        bool   `json:"events"`
	PollingReason string `json:"polling_reason,omitempty"`
	DroppedEvents uint64 `json:"dropped_events"`
	// LogPending says that some log lines have yet to be written: those of a restart wait for its running jobs.
	LogPending bool `json:"log_pending,omitempty"`
	// Policy is the policy's file, or empty for the built-in one.
	Policy string `json:"policy"`
	// LastReload is the last attempt, and ReloadError why it failed, if it did.
	LastReload  time.Time `json:"last_reload,omitzero"`
	ReloadError string    `json:"reload_error,omitempty"`
	// Fallback is set if the policy was refused at start-up, and none has been loaded since.
	Fallback Fallback `json:"fallback,omitempty"`
	// MetricsListen is as the policy has it, and Hook is the program of its on_event.
	MetricsListen string `json:"metrics_listen,omitempty"`
	Hook          string `json:"on_event,omitempty"`
	// PausedUntil is the end of a pause of all units.
	PausedUntil time.Time `json:"paused_until,omitzero"`
	// Rules is the policy in words.
	Rules   []string `json:"rules"`
	DropIns []string `json:"drop_ins,omitempty"`
	// RAM is the host's.
	RAM   uint64 `json:"ram_bytes,omitempty"`
	Units []Unit `json:"units"`
	// Absent are the units whose last worker has exited within three minutes, and which may be booting.
	Absent []Absent `json:"absent,omitempty"`
	Gaps   []Gap    `json:"gaps"`
	// Unguarded are the workers of a kind that only a rule guards, and that have none.
	Unguarded []Unguarded `json:"unguarded,omitempty"`
}

// Unguarded is the workers of one unit that run with no rule.
type Unguarded struct {
	Unit string `json:"unit"`
	Kind string `json:"kind"`
	Fix  string `json:"fix"`
}

// Absent is a unit that has no ready worker.
type Absent struct {
	Name    string    `json:"name"`
	User    string    `json:"user,omitempty"`
	Service string    `json:"service,omitempty"`
	Rule    string    `json:"rule,omitempty"`
	Since   time.Time `json:"since"`
}

// Unit is one unit that a rule matches.
type Unit struct {
	Name string `json:"name"`
	// Unit and Workload are set for a container: systemd's name for it or else its own, and the name that lasts from one deploy to the next.
	Unit     string `json:"unit,omitempty"`
	Workload string `json:"workload,omitempty"`
	// User and OwnerUID name the owner of a user unit. User is empty for a system unit.
	User     string `json:"user,omitempty"`
	OwnerUID int    `json:"-"`
	// Service tells apart the groups of workers in one shared unit: a runit service, or "puma".
	Service string `json:"service,omitempty"`
	Rule    string `json:"rule"`
	Kind    string `json:"kind"`
	Measure string `json:"measure"`
	Handler string `json:"handler"`
	// Supervisor is what the agent asks for a restart.
	Supervisor string `json:"supervisor,omitempty"`
	// State is one of States.
	State string `json:"state"`
	// Waiting is what holds the restart up, as a noun: "a free slot".
	Waiting string `json:"waiting,omitempty"`
	// Deadline is when the state ends at the latest, if it has an end.
	Deadline time.Time `json:"deadline,omitzero"`
	DryRun   bool      `json:"dry_run"`
	// Size is the unit's memory by its Measure. A limit of 0 is off.
	Size          uint64 `json:"size_bytes"`
	SoftLimit     uint64 `json:"soft_limit_bytes"`
	HardLimit     uint64 `json:"hard_limit_bytes"`
	MemoryCurrent uint64 `json:"memory_current_bytes"`
	// Ceiling is the least memory.max on the way up from its workers or else the host's RAM, and Headroom what is added to it now.
	Ceiling  uint64 `json:"ceiling_bytes"`
	Headroom uint64 `json:"headroom_bytes,omitempty"`
	OOMGuard string `json:"oom_guard"`
	// CeilingCgroup is the one that has that memory.max, and is the same for the units that share it.
	CeilingCgroup string `json:"ceiling_cgroup,omitempty"`
	// ShutdownWait is the one that applies to it, in seconds.
	ShutdownWait float64 `json:"shutdown_wait_s,omitempty"`
	// Standby is the one that the agent runs for it now, and StandbyFor is the unit of which it is a copy.
	Standby    string `json:"standby,omitempty"`
	StandbyFor string `json:"standby_for,omitempty"`
	// BootSize is the size when the workers were first ready, or 0 if the agent did not see it.
	BootSize      uint64    `json:"boot_size_bytes"`
	Restarts      int       `json:"restarts"`
	RestartsSince time.Time `json:"restarts_since,omitzero"`
	PausedUntil   time.Time `json:"paused_until,omitzero"`
	BackoffUntil  time.Time `json:"backoff_until,omitzero"`
	Workers       []Worker  `json:"workers"`
	// Settings is filled only when one unit is asked for.
	Settings []policy.Setting `json:"settings,omitempty"`
	Warnings []string         `json:"warnings,omitempty"`
}

// Worker is one process of a Unit.
type Worker struct {
	PID     int       `json:"pid"`
	RSS     uint64    `json:"rss_bytes"`
	Swap    uint64    `json:"swap_bytes,omitempty"`
	Title   string    `json:"title"`
	Started time.Time `json:"started"`
	Quiet   bool      `json:"quiet"`
	// Running is filled only by the command, for root and for one unit.
	Running *Running `json:"running,omitempty"`
}

// Running is what one worker runs now.
type Running struct {
	// Jobs is nil if unknown, and Problem then says why. The oldest comes first.
	Jobs    []RunningJob `json:"jobs"`
	Source  string       `json:"source"`
	Problem string       `json:"problem,omitempty"`
	// Longest has the longest run of each class that the end of its log shows, in seconds.
	Longest map[string]float64 `json:"longest_s,omitempty"`
	// NoJobs says that the worker is of a kind whose jobs cannot be seen.
	NoJobs bool `json:"has_no_jobs,omitempty"`
	// Allocator is nil if it cannot be read, and AllocatorFix is set where its arenas are the likely cause of the size.
	Allocator    *allocator.Finding `json:"allocator,omitempty"`
	AllocatorFix string             `json:"allocator_fix,omitempty"`
	// Stacks says where its threads are, unless WhyNoStacks is set. The command keeps both only with --stacks.
	Stacks      []culprit.Stack `json:"stacks,omitempty"`
	WhyNoStacks string          `json:"stacks_problem,omitempty"`
}

// RunningJob is a job with its start, where that is known.
type RunningJob struct {
	workload.Job
	Started   time.Time `json:"started,omitzero"`
	Protected bool      `json:"protected"`
}

// States lists the values of Unit.State in the order in which a restart passes through them.
var States = []string{"watching", "grace", "queued", "quiet", "stopping", "starting"}

// visibleTo returns the status as that user may see it. Sizes and pids are in
// the cgroup tree for all to read, and systemctl shows anyone a system unit's
// titles. What another user's unit runs and how it is set up is theirs alone.
func (s Status) visibleTo(uid int) Status {
	units := make([]Unit, len(s.Units))
	for i, unit := range s.Units {
		unit.Workers = append([]Worker{}, unit.Workers...)
		if uid != 0 && unit.User != "" && unit.OwnerUID != uid {
			unit.Settings, unit.Warnings = nil, nil
			for j := range unit.Workers {
				unit.Workers[j].Title = ""
			}
		}
		units[i] = unit
	}
	s.Units = units
	s.Rules, s.Gaps = append([]string{}, s.Rules...), append([]Gap{}, s.Gaps...)
	for i := 0; uid != 0 && i < len(s.Gaps); i++ {
		s.Gaps[i].Detail = ""
	}
	return s
}
