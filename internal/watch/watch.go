// Package watch holds workers by pidfd, reads their sizes, judges the room under their ceilings,
// and sets the bands and marks at which the probe wakes the agent.
// Nothing in it waits for a worker, so all of it runs on the loop's goroutine, between a crossing and its signal.
package watch

import (
	"math"
	"syscall"
	"time"

	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/probe"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/workload"
)

// Kernel is all that this package needs of a host. Host is the real one.
type Kernel interface {
	Memories
	Now() time.Duration
	// Open takes hold of a process, whose exit is then reported. The error is os.ErrProcessDone if it has exited.
	Open(process.ID) (Handle, error)
	// Catches is true unless the process is known to have no handler for the signal.
	Catches(pid int, signal syscall.Signal) bool
	// Room reads the room under a cgroup's own ceiling, or the host's if group is empty.
	Room(group string) (cgroup.Room, error)
	// CeilingsAbove lists the cgroups above this one that have a ceiling.
	CeilingsAbove(group string) []string
	// Held is the memory of a cgroup that the kernel cannot drop, in RAM or in swap.
	Held(group string) (uint64, error)
	Dying(pid int) bool
	// HasProbe says whether the rest may be called. They are as in package probe.
	HasProbe() bool
	SetBand(pid int, band probe.Band) error
	DropBand(pid int)
	WatchStarts(on bool) error
	Count(group string) (probe.Counts, error)
	Mark(group string, marks probe.Counts)
	DropCeiling(group string)
	Join(pid int, group string, maySuspend bool) error
	SuspendAt(pid int, size uint64) error
}

// Handle is a process that no reuse of its pid can be mistaken for.
type Handle interface {
	Signal(syscall.Signal) error
	// ContinueAtExit has to succeed before the process is suspended.
	ContinueAtExit() error
	Exited() bool
	Close()
}

// Exited reports that a process with this pid has exited. It may be about an earlier one.
type Exited struct{ PID int }

// Process is a worker that is being watched.
type Process struct {
	Handle
	kernel Kernel
	pid    int
	kind   *workload.Kind
	band   probe.Band
	// polled says that the probe has no room for it.
	polled bool
	// lastCrossing is the probe's own reading at its last crossing.
	lastCrossing uint64
	joined       membership
	// early says that SuspendAtHalfItsRoom has taken effect.
	early bool
}

type membership struct {
	group             string
	maySuspend, valid bool
}

// Hold starts to watch a process, with a band that it cannot leave.
func Hold(kernel Kernel, id process.ID, kind *workload.Kind) (*Process, error) {
	handle, err := kernel.Open(id)
	if err != nil {
		return nil, err
	}
	p := &Process{Handle: handle, kernel: kernel, pid: id.PID, kind: kind}
	if kernel.HasProbe() {
		_ = kernel.SetBand(id.PID, probe.Band{}) // a probe that is full is reported with the first real band
	}
	return p, nil
}

// Release lets go of a process.
func (p *Process) Release() {
	p.Close()
	if p.kernel.HasProbe() {
		p.kernel.DropBand(p.pid)
	}
}

// SignalIfCaught does nothing to a process that has no handler, as after an exec: a quiet signal may suspend such a process.
func (p *Process) SignalIfCaught(signal syscall.Signal) error {
	if !p.kernel.Catches(p.pid, signal) {
		return nil
	}
	return p.Signal(signal)
}

// setBand returns an error only for the first failure of a run.
func (p *Process) setBand(band probe.Band) error {
	err := p.kernel.SetBand(p.pid, band)
	wasPolled := p.polled
	p.band, p.polled = band, err != nil
	if wasPolled {
		return nil
	}
	return err
}

// Join has the process's growth count against one ceiling, at whose edge the probe may suspend it.
func (p *Process) Join(group string, maySuspend bool) {
	wanted := membership{group: group, maySuspend: maySuspend, valid: true}
	if wanted != p.joined && p.kernel.HasProbe() {
		// After a failure it is tried again at the next look, and only the agent's own signal suspends it meanwhile.
		if p.kernel.Join(p.pid, group, maySuspend && p.ContinueAtExit() == nil) == nil {
			p.joined = wanted
		}
	}
}

// SuspendAtHalfItsRoom is for a new worker in this cgroup, which takes jobs at once and joins a ceiling only after its inspection.
func (p *Process) SuspendAtHalfItsRoom(group string) {
	memory, err := p.kernel.Memory(p.pid)
	if err != nil || !p.kernel.HasProbe() || p.ContinueAtExit() != nil {
		return
	}
	least := int64(math.MaxInt64)
	for _, level := range CeilingsOver(p.kernel, group) {
		if room, err := p.kernel.Room(level); err == nil && room.Total != 0 {
			least = min(least, room.Free+room.Swap)
		}
	}
	p.early = p.kernel.SuspendAt(p.pid, memory.Anon+uint64(max(least/2, leastStep))) == nil
}

// EndEarlyWatch undoes SuspendAtHalfItsRoom for a worker that joins no ceiling.
func (p *Process) EndEarlyWatch() {
	if p.early && !p.joined.valid {
		p.early = p.kernel.SuspendAt(p.pid, 0) != nil
	}
}

// Joined is the group of the last Join.
func (p *Process) Joined() string { return p.joined.group }

// Suspend stops the process, unless it could then be left that way.
func (p *Process) Suspend() error {
	if err := p.ContinueAtExit(); err != nil {
		return err
	}
	return p.Signal(syscall.SIGSTOP)
}
