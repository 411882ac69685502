package workload

import (
	"context"
	"fmt"
	"syscall"
	"time"
)

// Kind is one sort of worker. Its functions may block on the worker's /proc and files, so the loop calls none but Advise.
type Kind struct {
	// Name is the value of the policy's key "kind", and Title is its name in a sentence.
	Name, Title string
	// Threads are the names, as the kernel cuts them, that a worker gives its threads as it
	// becomes ready. The probe reports a process that takes one. A final * stands for any ending.
	Threads []string
	// Quiet has a worker take no new work, and is 0 where there is no such signal. Stop has it finish and exit.
	Quiet, Stop syscall.Signal
	// Work is what a worker finishes on Stop, in the plural.
	Work string
	// OwnKill names the setting by which a worker's parent kills one that does not exit, or is empty.
	OwnKill string
	// LastFetch is how long after Quiet a worker may still take one job. It must not push jobs back before that.
	LastFetch time.Duration

	// MayBeKilled says that its work is cheaper to lose than the memory is to run out, though no job of it can be saved.
	MayBeKilled bool
	// Declared is set for a kind that the policy's key "kinds" describes. Such a kind has none of the functions.
	Declared *Declaration

	// Variables are those that stand for keys in the rules of this kind.
	Variables []VariableKey
	// Refuses says why a rule of this kind cannot have a key, or one value of it such as "restart: unit".
	Refuses map[string]string
	// GuardedByDefault has the built-in rule cover it too, by oom_guard alone. The first kind has all of that rule.
	GuardedByDefault bool
	// RivalGems also restart these workers.
	RivalGems []string

	// HasTitle says whether a process with this title may be a worker.
	HasTitle func(title string) bool
	// Classify says what a process is to this kind.
	Classify func(*Process) Traits
	// ReadConfig finds what a worker was started with.
	ReadConfig func(*Worker, Launch) Config

	// The rest may be nil.

	// ShowsQuiet says whether a worker shows that it has had Quiet.
	ShowsQuiet func(pid int) bool
	// WatchIdle is called right after Quiet. The function that it returns says whether the worker holds no job.
	WatchIdle func(*Worker) func() bool
	// Jobs finds where a living worker's jobs can be read.
	Jobs func(*Worker, JobSettings) JobSource
	// ParseLine reads a line of a worker's output, and is false for one that Jobs has no use for.
	ParseLine func([]byte) (JobLine, bool)
	// Advise deals with another killer that is part of the app.
	Advise func(Config, Guard) Advice
	// EmbeddedIn says whether a process of another kind runs one of this kind inside it.
	EmbeddedIn func(pid int) bool
	// EmbeddingFix is the advice for a worker of this kind that embeds another.
	EmbeddingFix string
	// Lone says why a worker that is Traits.Lone is only reported, and what would make it safe.
	Lone Warning
	// CrashesOnSignals says whether a worker would die of Quiet or Stop, and lose its jobs.
	CrashesOnSignals func(pid int) bool
}

// Signals are those that a worker may be asked to stop or to be quiet with, and those that end one, by their names in the log.
var Signals = map[string]syscall.Signal{
	"HUP": syscall.SIGHUP, "INT": syscall.SIGINT, "QUIT": syscall.SIGQUIT, "TERM": syscall.SIGTERM, "TSTP": syscall.SIGTSTP,
	"TTIN": syscall.SIGTTIN, "TTOU": syscall.SIGTTOU, "USR1": syscall.SIGUSR1, "USR2": syscall.SIGUSR2, "WINCH": syscall.SIGWINCH,
	"ABRT": syscall.SIGABRT, "BUS": syscall.SIGBUS, "FPE": syscall.SIGFPE, "ILL": syscall.SIGILL, "KILL": syscall.SIGKILL,
	"PIPE": syscall.SIGPIPE, "SEGV": syscall.SIGSEGV, "ALRM": syscall.SIGALRM, "TRAP": syscall.SIGTRAP, "SYS": syscall.SIGSYS,
}

// SignalName is a signal as the log names it, such as "TERM".
func SignalName(signal syscall.Signal) string {
	for name, known := range Signals {
		if known == signal {
			return name
		}
	}
	return fmt.Sprintf("signal %d", signal)
}

// VariableKey is a variable that stands for a key of the policy.
type VariableKey struct {
	Name, Key string
	// Unit is that of a bare number. The variable that chooses the mode has none.
	Unit string
}

// Role is what a process is to a kind.
type Role int

// The roles.
const (
	NoRole Role = iota
	// RoleWorker is a worker, which may still be booting.
	RoleWorker
	// RoleCopy is a job's fork of a worker.
	RoleCopy
	// RoleLeader starts workers, and ends all of them when one exits.
	RoleLeader
	// RoleRespawner starts workers, and replaces each one that exits.
	RoleRespawner
)

// Traits is what a kind sees in a process.
type Traits struct {
	Role Role
	// Ready says that a worker takes work, and that it can be signalled.
	Ready bool
	// Lone says that it runs without the parent which would stand in for it during a restart.
	Lone bool
	// Up is a thread that started when it became ready, or zero.
	Up ID
	// Respawner is the pid of the process that replaces it, where the worker itself names that.
	Respawner int
	// Label is its name among its siblings, where its title gives one.
	Label string
	// Concurrency and Tag are from its title, where that gives them.
	Concurrency int
	Tag         string
}

// ReadDelay is less than the time from a worker's start until it reads its files.
const ReadDelay = 100 * time.Millisecond

// Launch is how a worker was started.
type Launch struct {
	// Commands lead to the worker, the outermost first.
	Commands    [][]string
	Environment Environment
}

// Config is what a worker read when it started. A deploy may change or remove those files while it runs.
type Config struct {
	Timeout Timeout
	// Variables holds the few that the agent reads.
	Variables Variables
	// App names a known application, or is empty.
	App string
	// Label is its name among its siblings, where a variable gives one.
	Label string
}

// Timeout is how long a worker goes on with its work after Stop.
type Timeout struct {
	// Value is only a lower bound unless Known.
	Value time.Duration `json:"value"`
	// Known is false where a timeout may be set but cannot be read.
	Known bool `json:"known"`
	// Source says where the value is set, or why it cannot be read.
	Source string `json:"source"`
}

// Longer is the longer of two timeouts. It is known only if both are.
func (t Timeout) Longer(other Timeout) Timeout {
	if t.Known && !other.Known || t.Known == other.Known && other.Value > t.Value {
		t, other = other, t
	}
	t.Value = max(t.Value, other.Value)
	return t
}

// Guard is how the policy guards a worker.
type Guard struct {
	Unit            string
	BuiltIn, DryRun bool
	// Covers says whether the policy has a rule for the workers of a kind in a unit.
	Covers func(kind, unit string) bool
}

// Advice is a kind's answer to a Guard.
type Advice struct {
	// OnlyReport turns the rule into a dry run for this worker.
	OnlyReport bool
	Warnings   []Warning
}

// Warning is something about a target that its operator should know.
type Warning struct {
	Problem string
	Fix     string
	// Minor says that nothing is known to go wrong.
	Minor bool
	// Check is doctor's name for it, where it has one of its own.
	Check string
}

func (w Warning) String() string {
	if w.Fix == "" {
		return w.Problem
	}
	return w.Problem + "; " + w.Fix
}

// Worker is a ready worker. It is replaced, never changed, so any goroutine may keep one.
type Worker struct {
	ID
	Traits
	Kind   *Kind
	Status ProcessStatus
	// Parent is the process above it: its Respawner, or else its parent.
	Parent int
	Target *Target
	// JustRead is set only while supervisors claim it, and spares each of them reading it again.
	JustRead *Process

	// An inspection adds these.

	// Group is shared by workers that can only be replaced together.
	Group int
	// Instance names this run of its target.
	Instance string
	Config   Config
	// Output, Resolve and WhyEnded are its Supervision's.
	Output   Output
	Resolve  Resolver
	WhyEnded func(context.Context) string
}
