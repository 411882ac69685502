package policy

import (
	"path"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/workload"
)

// Measure is the figure that is compared with the limits.
type Measure string

// The values of the key "measure".
const (
	MeasureRSS     Measure = "rss"     // the RSS of the unit's largest worker
	MeasureAnon    Measure = "anon"    // the cgroup's anon + shmem + swap
	MeasureCurrent Measure = "current" // the cgroup's memory.current
)

// Mode says when the soft limit is checked.
type Mode string

// The values of the key "mode".
const (
	ModeDaemon Mode = "daemon" // all the time; a dip cancels grace
	ModeLegacy Mode = "legacy" // after each job; nothing cancels grace
)

// Restart says who replaces a worker.
type Restart string

// The values of the key "restart".
const (
	RestartAuto   Restart = "auto"   // decided by what the unit holds
	RestartUnit   Restart = "unit"   // the supervisor of the whole unit
	RestartSignal Restart = "signal" // the worker's own supervisor
)

// LogFormat is the form of the agent's log.
type LogFormat string

// The values of the key "log_format".
const (
	LogJournal LogFormat = "journal"
	LogJSON    LogFormat = "json"
)

// Settings is a rule as it applies to one unit. Lease and Protect are shared
// between the units of a rule and must not be changed.
type Settings struct {
	Rule    string
	BuiltIn bool
	Kind    string
	Measure Measure

	// SoftLimit and HardLimit are in bytes, and 0 is off. Where both are on,
	// SoftLimit is never the greater.
	SoftLimit, HardLimit uint64

	OOMGuard OOMGuard
	Headroom uint64 // 0: off
	Requeue  workload.Requeue

	GraceTime     time.Duration
	CheckInterval time.Duration // never 0
	ShutdownWait  time.Duration
	// WaitWithoutStandby stands for ShutdownWait where a copy was wanted and there is none.
	WaitWithoutStandby time.Duration
	KillAfter          time.Duration // 0: derive it from the worker's own timeout

	Mode    Mode
	DryRun  bool // also true where the policy is Disabled
	Restart Restart
	Place   bool // false for the built-in rule and in a dry run

	RedisURL string // "": found from the unit; may hold a password
	LogFile  string // "": found from the unit

	MaxConcurrent int
	Lease         *Lease        // nil: off
	Standby       string        // a full unit name, or StandbyAuto; "": off
	Protect       *Protect      // nil: off
	MaxAge        time.Duration // 0: off
}

// BuiltInSoftLimit is GitLab's, in bytes.
const BuiltInSoftLimit = 2_000_000 * kib

// StandbyAuto is the value of the key "standby" for a copy of the unit itself.
const StandbyAuto = auto

// OOMGuard says when a worker is restarted for being near its ceiling.
type OOMGuard struct {
	On bool
	// Share of the ceiling is in millionths, or 0 to go by the worker's growth.
	Share uint64
}

// IsShare says whether it is a percentage.
func (g OOMGuard) IsShare() bool { return g.Share != 0 }

// Of gives that percentage of a ceiling.
func (g OOMGuard) Of(ceiling uint64) uint64 { return size{share: g.Share}.of(ceiling) }

func (g OOMGuard) String() string {
	if g.On && !g.IsShare() {
		return auto
	}
	return size{share: g.Share}.String()
}

// Lease bounds soft restarts across hosts.
type Lease struct {
	RedisURL string // "": the worker's Redis; may hold a password
	Name     string // the rule's name unless the policy gives one
	Slots    int
}

// Protect names the jobs that put a soft restart off, and for how long.
type Protect struct {
	Classes  []string // class names or globs
	MaxDelay time.Duration
}

// Covers reports whether jobs of a class are protected. A nil Protect covers none.
func (p *Protect) Covers(class string) bool {
	return p != nil && slices.ContainsFunc(p.Classes, func(glob string) bool {
		matched, _ := path.Match(glob, class) // a bad glob is refused on loading
		return matched
	})
}

// Context is what a rule needs to know about a unit to give its Settings.
type Context struct {
	Variables Variables            // the worker's
	Own       workload.OwnSettings // its container's
	MemoryMax uint64               // the least of the unit's and those above it, in bytes; 0: none
	RAM       uint64               // the host's, in bytes
}

// Setting is one key in words, with the place that its value came from.
type Setting struct {
	Key    string `json:"key"`
	Value  string `json:"value"`
	Source string `json:"source"`
}
