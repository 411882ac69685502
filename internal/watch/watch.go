// Package watch holds workers by pidfd, reads their sizes, and sets the bands at which the probe wakes the agent.
// Nothing in it waits for a worker, so all of it runs on the loop's goroutine, between a crossing and its signal.
package watch

import (
	"syscall"
	"time"

	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/probe"
	"github.com/memkiller/memkiller/internal/process"
)

// Kernel is all that this package needs of a host. Host is the real one.
type Kernel interface {
	Memories
	Now() time.Duration
	// Open takes hold of a process, whose exit is then reported. The error is os.ErrProcessDone if it has exited.
	Open(process.ID) (Handle, error)
	// Catches is true unless the process is known to have no handler for the signal.
	Catches(pid int, signal syscall.Signal) bool
	// Room finds the nearest bound on a cgroup's growth.
	Room(group string) (cgroup.Room, error)
	// HasProbe says whether SetBand and DropBand may be called.
	HasProbe() bool
	SetBand(pid int, band probe.Band) error
	DropBand(pid int)
}

// Handle is a process that no reuse of its pid can be mistaken for.
type Handle interface {
	Signal(syscall.Signal) error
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
	band   probe.Band
	// polled says that the probe has no room for it.
	polled bool
	// lastCrossing is the probe's own reading at its last crossing.
	lastCrossing uint64
	guard        guarded
}

// Hold starts to watch a process, with a band that it cannot leave.
func Hold(kernel Kernel, id process.ID) (*Process, error) {
	handle, err := kernel.Open(id)
	if err != nil {
		return nil, err
	}
	p := &Process{Handle: handle, kernel: kernel, pid: id.PID}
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
	if p.band, p.polled = band, err != nil; wasPolled {
		return nil
	}
	return err
}
