package workload

import (
	"errors"
	"syscall"
)

// ErrNotAWorker reports a process that is no worker, or not yet a ready one.
var ErrNotAWorker = errors.New("not a ready worker")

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
