package workload

import (
	"context"
	"syscall"
	"time"
)

// Supervision is how a target's workers are run, and so how they may be replaced. Each supervisor returns a whole one.
type Supervision struct {
	// Instance names this run of the target.
	Instance string
	// OnRequest says that someone has asked for this run, so the supervisor did not begin it by itself after an exit.
	OnRequest bool
	// MainPID is the process that the outermost supervisor has started, or 0.
	MainPID int
	Replacement
	Standby StandbyOffer
	Stop    StopRule
	Bounds
	Start       StartRule
	OwnSettings OwnSettings
	Output      Output
	// Resolve is zero where the worker's names for servers are the host's.
	Resolve Resolver
	// WhyEnded says why the supervisor itself has ended this run, or returns "". It may be nil.
	WhyEnded func(context.Context) string
	Warnings []Warning
}

// Replacement is how a worker that has exited gets a successor.
type Replacement struct {
	// CanStart says that the supervisor which takes commands can start and restart it.
	CanStart bool
	// Respawns says that something replaces a worker that exits, after at most StartDelay.
	Respawns   bool
	StartDelay time.Duration
	// OneProgram says that the supervisor runs one command for it, so that all its workers are one program.
	OneProgram bool
	// Obstacle is zero where the whole target may be restarted.
	Obstacle Obstacle
	// DependentsFix says how to free a sibling that is stopped with it. It is empty where it can have none.
	DependentsFix string
}

// Obstacle is why the restart of a whole target would reach more than its workers.
type Obstacle struct {
	// Why is a clause for messages. Fix is empty where the usual advice suits.
	Why, Fix string
}

// Shared says that there is an obstacle.
func (r Replacement) Shared() bool { return r.Obstacle.Why != "" }

// HasDependents says that the supervisor may stop other targets together with this one.
func (r Replacement) HasDependents() bool { return r.DependentsFix != "" }

// StandbyOffer is the standby of its own that a target can have or, with no role, why it can have none.
type StandbyOffer struct {
	Role   StandbyRole
	WhyNot string
}

// Offer gives a standby of this role unless there is a reason against it.
func Offer(role StandbyRole, whyNot string) StandbyOffer {
	if whyNot != "" {
		return StandbyOffer{WhyNot: whyNot}
	}
	return StandbyOffer{Role: role}
}

// StopRule is what a supervisor's own stop does.
type StopRule struct {
	// Safe says that its restart lets an idle worker shut down in order.
	Safe bool
	// Signal is 0 if it is not known. With FirstOnly, it goes only to the top of the worker's branch.
	Signal    syscall.Signal
	FirstOnly bool
	// Timeout is the time after which it kills, or 0 if it does not or that is not known.
	Timeout time.Duration
	// TimesAny says that Timeout also runs after a signal that the supervisor did not send.
	TimesAny bool
	// Setting is the name of that timeout. Advice is a format that says how to set it, where that is not SETTING=SECONDS.
	Setting, Advice string
	Subprocesses    Leftovers
}

// Leftovers is what a supervisor does with the processes that are left once the workers have gone.
type Leftovers int

// With the zero value it neither ends them nor has been told to keep them.
const (
	EndsLeftovers Leftovers = iota + 1
	KeepsLeftovers
)

// Bounds is what limits a target.
type Bounds struct {
	// MemoryMax and MemoryHigh are 0 where there is no limit.
	MemoryMax, MemoryHigh uint64
	// LongestSuspension is how long a worker can stand still before a watchdog or a health check may act, or 0 if it has none.
	LongestSuspension time.Duration
	// RunsChecks says that a health check starts a process beside the worker, under the same limit, even while that is suspended.
	RunsChecks bool
	// HasCeilingToItself says that a target with no cgroup is all that runs under the ceiling which stands for the host.
	HasCeilingToItself bool
	// Movable says that the workers can be moved into a cgroup of their own without being freed of a limit or an owner.
	Movable bool
	// LacksAccounting says that its cgroup has no size until that is turned on.
	LacksAccounting bool
}

// StartRule is what a supervisor starts a worker with.
type StartRule struct {
	// Commands start the top of the worker's branch, where they are known. CommandFiles hold those and their variables.
	Commands                      [][]string
	CommandFiles                  []string
	Environment, EnvironmentFiles []string
	// EnvironmentSource names Environment in messages, where that is not systemd's.
	EnvironmentSource string
	// Files is the view with which the supervisor reads its files.
	Files View
}
