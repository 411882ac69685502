package workload

import (
	"path"
	"strings"
	"syscall"
	"time"
)

// ID names one process for good: pids are reused, but not within one tick.
type ID struct {
	PID     int           `json:"pid"`
	Started time.Duration `json:"started"` // on the boot clock, which counts every suspend of the host
}

// ProcessInfo is a process's, or a thread's, place in the tree.
type ProcessInfo struct {
	ID
	Parent int
	Name   string
	Zombie bool
	// Exiting is true from the beginning of its exit, and so of a zombie too.
	Exiting bool
	// Forked says that it has executed no program since its fork.
	Forked  bool
	Threads int
}

// ProcessStatus is who a process runs as, and what it does with signals.
type ProcessStatus struct {
	UID, GID int // the real ones
	Groups   []int
	// PIDs holds its pid in each nested pid namespace, from the outermost.
	PIDs []int
	// Caught, Ignored and Pending are masks of signals.
	Caught, Ignored, Pending uint64
	// Swap is how many of its bytes have been swapped out.
	Swap uint64
}

// Catches says whether the process has a handler for a signal.
func (s ProcessStatus) Catches(signal syscall.Signal) bool { return hasSignal(s.Caught, signal) }

// Ignores says whether the process ignores a signal.
func (s ProcessStatus) Ignores(signal syscall.Signal) bool { return hasSignal(s.Ignored, signal) }

// hasSignal is false for a number that is no signal, which a user's own unit or container may give.
func hasSignal(mask uint64, signal syscall.Signal) bool {
	return signal > 0 && mask&(1<<(signal-1)) != 0
}

// InnerPID is the pid by which the process knows itself.
func (s ProcessStatus) InnerPID() int { return s.PIDs[len(s.PIDs)-1] }

// InContainer says whether the process has a pid namespace of its own.
func (s ProcessStatus) InContainer() bool { return len(s.PIDs) > 1 }

// Process is one process, as a kind sees it.
type Process struct {
	ProcessInfo
	Args   []string
	Status ProcessStatus
	Traits
}

// Title is its first argument.
func (p *Process) Title() string {
	if len(p.Args) == 0 {
		return ""
	}
	return p.Args[0]
}

// Program names what it runs: for Ruby, its script.
func (p *Process) Program() string {
	if len(p.Args) == 0 {
		return p.Name
	}
	name := strings.TrimPrefix(path.Base(p.Args[0]), "-")
	if strings.HasPrefix(name, "ruby") && len(p.Args) > 1 {
		return path.Base(p.Args[1])
	}
	return name
}

// View is the rights and the root directory with which a process sees files. Package confined reads with it.
type View struct {
	// PID names the process whose root and working directory apply. With 0 they are the agent's.
	PID      int
	UID, GID int
	Groups   []int
}
