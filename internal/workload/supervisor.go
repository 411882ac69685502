package workload

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/memkiller/memkiller/internal/confined"
	"github.com/memkiller/memkiller/internal/redisconn"
)

// ErrNotAWorker reports a process that is no worker, or not yet a ready one.
var ErrNotAWorker = errors.New("not a ready worker")

// Supervisor is something that runs workers and can have them replaced. Any goroutine may call its methods.
// Package supervisortest checks that one keeps this contract.
type Supervisor interface {
	// Name is stored in its targets, and stands for it in messages.
	Name() string
	// Available says whether it runs on this host. An error says that it does, and cannot be used.
	Available() (bool, error)
	// Claim returns a worker's target, or nil if the worker is not this supervisor's. It reads only /proc.
	// Outer is the claim of the supervisors before it, or nil. ErrNotAWorker keeps all of them off the worker.
	Claim(w *Worker, outer *Target) (*Target, error)
	// Inspect adds what it knows of a target that it has claimed, to what the outer supervisors know. It changes nothing.
	Inspect(ctx context.Context, t *Target, around *Surroundings, into *Supervision) error
	// Do queues an operation. Instance is the run that Restart is meant for. Where Supervision.CanStart
	// is false it may return errors.ErrUnsupported.
	Do(ctx context.Context, t *Target, op Op, instance string) error
	// Look reads what a target is doing.
	Look(ctx context.Context, t *Target) (Run, error)
	// Follow reports the same now, at each change, and whenever again is sent to, until ctx ends.
	Follow(ctx context.Context, t *Target, again <-chan struct{}, report func(Run))
}

// Identifier is a Supervisor that has to be asked what its targets are called. Its claims are Provisional.
type Identifier interface {
	// Identify returns the target that takes the place of a claim, or nil if the worker is not its own after all.
	// After an error the claim stands. The error may be Unanswered.
	Identify(ctx context.Context, w *Worker, claim *Target) (*Target, error)
}

// Unanswered is a supervisor that cannot be asked, with what an operator can do about that.
type Unanswered struct{ Warning }

func (u Unanswered) Error() string { return u.Problem }

// Placer is a Supervisor that can give workers a cgroup to be measured by.
type Placer interface {
	// Place moves a worker's branch into a cgroup of its own, and returns that one's name.
	Place(ctx context.Context, t *Target, around *Surroundings) (string, error)
	// Account turns on the count of the target's memory.
	Account(ctx context.Context, t *Target) error
}

// DependentFinder is a Supervisor whose targets may be stopped together with another.
type DependentFinder interface {
	// Dependents lists the running siblings that a restart of the target would reach.
	Dependents(ctx context.Context, t *Target) ([]Dependent, error)
}

// Dependent is a sibling that its supervisor stops or restarts together with a target.
type Dependent struct {
	Name string
	// Up is false for one that is still starting, such as a one-shot task.
	Up bool
	// Empty says that it only groups others, and has no process.
	Empty bool
}

// Op is something that a supervisor does with a target.
type Op string

// The operations.
const (
	// Restart does nothing if the given instance has ended or is ending.
	Restart Op = "restart"
	// Start never undoes a stop that is pending.
	Start Op = "start"
	// StartAgain is for a dependent, whose pending stop it does undo.
	StartAgain Op = "start_again"
	Stop       Op = "stop"
)

// Run is a supervisor's view of a target.
type Run struct {
	State    RunState
	Instance string
	// StopRequested says that an operator has asked for a stop, now or earlier in this Follow.
	StopRequested bool
	// Restarting says that a restart is pending.
	Restarting bool
	// Crashed says that it has exited, and that the supervisor is about to start it again.
	Crashed bool
	// BacksOff says that the supervisor waits before that start, and that nothing can hurry it.
	BacksOff bool
	// Exit is how this instance ended, where it has and the supervisor knows.
	Exit Exit
}

// Exit is how a run ended. Its JSON form is stored.
type Exit struct {
	// Exited says that it ended by itself, with Status.
	Exited bool           `json:"exited,omitempty"`
	Status int            `json:"status,omitempty"`
	Signal syscall.Signal `json:"signal,omitempty"`
	// Result is the supervisor's own word for a failure, such as "timeout".
	Result string `json:"result,omitempty"`
}

// RunState is a target's activity, reduced to what a restart depends on.
type RunState string

// The zero RunState is "not known".
const (
	RunUp       RunState = "up"       // running, with nothing pending
	RunStopping RunState = "stopping" // its processes have been told to stop
	RunChanging RunState = "changing" // starting, or waiting on an operation
	RunDown     RunState = "down"     // not running, with nothing pending
)

// TimeToFail is the least time for which a worker must be silent to fail a health check so often in a row.
func TimeToFail(interval, timeout time.Duration, failures int) time.Duration {
	const most, longest = 100, time.Hour // past these the answer is "long enough", and could overflow
	return max(time.Duration(min(max(failures, 1), most)-1)*min(interval, longest)+min(timeout, longest), time.Second)
}

// Supervision is how a target's workers are run, and so how they may be replaced.
type Supervision struct {
	// Instance names this run of the target.
	Instance string
	// MainPID is the process that the outermost supervisor has started, or 0.
	MainPID int
	// CanStart says that the supervisor which takes commands can start and restart it.
	CanStart bool
	// CanCopy says that it is a Cloner, and could copy this target. WhyNoCopy is a clause for messages.
	CanCopy   bool
	WhyNoCopy string
	// CanSurge says that it is a Surger, and knows no reason why it could not surge this target.
	CanSurge bool
	// StartDelay is the longest that it may wait by itself before it starts a replacement.
	StartDelay time.Duration
	// Shared says that such a restart would reach more than these workers. WhyShared is a clause for messages.
	Shared    bool
	WhyShared string
	// SharedFix is the advice for one that cannot be replaced, where the usual one does not suit.
	SharedFix string
	// Respawns says that something replaces a worker that exits.
	Respawns bool
	// OneProgram says that the supervisor runs one command for it, so that all its workers are one program.
	OneProgram bool

	// SafeStop says that the supervisor's restart lets an idle worker shut down in order.
	SafeStop bool
	// EndsSubprocesses says that the supervisor ends what is left once the workers have gone.
	EndsSubprocesses bool
	// KeepsSubprocesses says that it has been told to leave those running.
	KeepsSubprocesses bool
	// StopSignal is what its stop sends, or 0 if that is not known. With SignalsFirstOnly, that goes only to the top of the worker's branch.
	StopSignal       syscall.Signal
	SignalsFirstOnly bool
	// StopTimeout is the time after which its stop kills, or 0 if it does not or that is not known. StopSetting is the name of that setting.
	StopTimeout time.Duration
	StopSetting string
	// StopAdvice is a format that says how to set it to a number of seconds, where that is not SETTING=SECONDS.
	StopAdvice string
	// TimesAnyStop says that StopTimeout also runs after a signal that the supervisor did not send.
	TimesAnyStop bool
	// LongestSuspension is how long a worker can stand still before a watchdog or a health check may act, or 0 if it has none.
	LongestSuspension time.Duration
	// HasDependents says that a DependentFinder may find any, and DependentsFix how to free one.
	HasDependents bool
	DependentsFix string

	// MemoryMax and MemoryHigh are 0 where there is no limit.
	MemoryMax, MemoryHigh uint64
	// Movable says that a Placer can move the workers without freeing them of a limit or an owner.
	Movable bool
	// LacksAccounting says that its cgroup has no size until a Placer turns that on.
	LacksAccounting bool

	// Commands start the top of the worker's branch, where they are known.
	Commands [][]string
	// CommandFiles hold those commands and their variables.
	CommandFiles []string
	// Environment and EnvironmentFiles are what the supervisor gives the worker.
	Environment, EnvironmentFiles []string
	// EnvironmentSource names Environment in messages, where that is not systemd's.
	EnvironmentSource string
	// FileAccess is the view with which the supervisor reads its files.
	FileAccess confined.Access

	OwnSettings OwnSettings
	Output      Output
	// Resolve finds the servers that the worker knows by names which mean nothing on the host. It may be nil.
	Resolve redisconn.Resolver
	// WhyEnded says why the supervisor itself has ended this run, or returns "". It may be nil.
	WhyEnded func(context.Context) string
	// Warnings are the supervisor's own.
	Warnings []Warning
}
