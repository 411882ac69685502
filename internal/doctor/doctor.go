// Package doctor judges whether a host and its workers are set up safely.
//
// Gather does all the I/O and yields Facts. Diagnose is a pure function of them.
package doctor

import (
	"fmt"
	"time"

	"github.com/memkiller/memkiller/internal/allocator"
	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/workload"
)

// Level is how much a Finding matters.
type Level string

// Only LevelWarning and LevelError are problems.
const (
	LevelOK      Level = "ok"
	LevelNote    Level = "note"    // worth knowing, and may be meant
	LevelWarning Level = "warning" // the agent runs, but something will go wrong
	LevelError   Level = "error"   // the agent cannot run, or this was not checked
)

// Finding is the result of one check.
type Finding struct {
	Level Level `json:"level"`
	// Check is a stable name, such as "stop_timeout".
	Check string `json:"check"`
	// Unit, User and Service are empty for a finding about the host.
	Unit      string `json:"unit,omitempty"`
	Container string `json:"container,omitempty"`
	User      string `json:"user,omitempty"`
	Service   string `json:"service,omitempty"`
	Message   string `json:"message"`
	// Fix is the command to run or the line to write, unless Message has it.
	Fix string `json:"fix,omitempty"`
}

func (f Finding) about(t *workload.Target) Finding {
	f.Unit, f.Container, f.User, f.Service = t.Unit(), t.ContainerName(), t.Labels[workload.LabelUser], t.Labels[workload.LabelService]
	return f
}

// Report is all findings: the host's first, then each unit's.
type Report struct {
	Problems int       `json:"problems"`
	Findings []Finding `json:"findings"`
}

// Facts is what Gather saw. Each error is nil where that part works.
type Facts struct {
	Kernel             string
	Root               bool
	Cgroup, BTF, Probe error
	// NeedsCgroup says that a supervisor which runs here cannot be used.
	NeedsCgroup bool
	// Supervisors are those that the agent knows, the outermost first.
	Supervisors []Supervisor
	RAM         uint64
	// Rivals are the names of running processes that also kill for memory.
	Rivals []string

	// Policy is nil if it has PolicyProblems.
	Policy         *policy.Policy
	PolicyProblems policy.Problems
	// OpenSecrets are the files of the policy that hold a password, and that every user can read.
	OpenSecrets []string
	// Hook says why the on_event command cannot be run.
	Hook error
	// HookTest is the result of a test event, if HookTested.
	HookTested bool
	HookTest   error

	// Agent is the running agent's status, unless AgentErr is set.
	Agent    control.Status
	AgentErr error

	// Surveyed says that the workers were looked for.
	Surveyed     bool
	Units        []Unit
	SurveyErrors []error
}

// Supervisor says whether one runs on this host.
type Supervisor struct {
	Name string
	Runs bool
}

// Unit is what Gather saw of one unit.
type Unit struct {
	*discover.Surveyed
	// Size is by the rule's measure, and Age is that of the oldest worker.
	Size uint64
	Age  time.Duration
	// SliceMax is the memory.max of the cgroup Slice above the unit, if that is the nearest bound.
	Slice    string
	SliceMax uint64
	// Allocators has those of its workers that can be read.
	Allocators []allocator.Finding
	// Gems are the gems in the app's Gemfile.lock that also restart these workers.
	Gems              []string
	Log, Redis, Lease error
	// LeasedBySupervisor says that its lease is not in a Redis.
	LeasedBySupervisor bool
}

// Diagnose turns facts into findings.
func Diagnose(facts Facts) Report {
	all := diagnoseHost(facts)
	for _, unit := range facts.Units {
		for _, finding := range diagnoseUnit(facts, unit) {
			all = append(all, finding.about(unit.Site.Target))
		}
	}
	report := Report{Findings: all}
	for _, finding := range all {
		if finding.Level == LevelWarning || finding.Level == LevelError {
			report.Problems++
		}
	}
	return report
}

type findings []Finding

func (f *findings) add(level Level, check, message, fix string) {
	*f = append(*f, Finding{Level: level, Check: check, Message: message, Fix: fix})
}

// require adds fine if err is nil, and otherwise err at the given level, with its fix.
func (f *findings) require(err error, level Level, check, fine, fix string) {
	if err != nil {
		f.add(level, check, err.Error(), fix)
		return
	}
	f.add(LevelOK, check, fine, "")
}

// mebibytes spells a size as both the policy and systemd read it.
func mebibytes(bytes uint64) string {
	return fmt.Sprintf("%dM", (bytes+1<<20-1)>>20)
}
