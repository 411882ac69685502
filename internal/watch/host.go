package watch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/probe"
	"github.com/memkiller/memkiller/internal/process"
)

// Proc reads sizes from /proc and the cgroup tree. Any goroutine may use it.
type Proc struct{}

// Memory implements Memories.
func (Proc) Memory(pid int) (process.Memory, error) { return process.ReadMemory(pid) }

// CgroupMemory implements Memories.
func (Proc) CgroupMemory(group string) (cgroup.Memory, error) { return cgroup.ReadMemory(group) }

// Host is the running kernel.
type Host struct {
	Proc
	// Probe is nil where the agent polls.
	Probe *probe.Probe
	exits *process.Exits
}

// NewHost returns a Host with no probe.
func NewHost() (*Host, error) {
	exits, err := process.NewExits()
	return &Host{exits: exits}, err
}

// Close detaches the probe, and ends the reports.
func (h *Host) Close() {
	h.exits.Close()
	if h.Probe != nil {
		_ = h.Probe.Close() // the kernel detaches it at exit anyway
	}
}

// Events reports what the probe sees, and the exits of the processes that have been opened, until Close.
func (h *Host) Events(ctx context.Context) (<-chan probe.Event, <-chan Exited) {
	events, exits := make(chan probe.Event, 64), make(chan Exited)
	if h.Probe != nil {
		go h.readProbe(ctx, events)
	}
	if h.exits == nil {
		return events, exits // the zero Host only reads
	}
	go func() {
		for pid, err := h.exits.Wait(); err == nil; pid, err = h.exits.Wait() {
			select {
			case exits <- Exited{PID: pid}:
			case <-ctx.Done():
			}
		}
	}()
	return events, exits
}

func (h *Host) readProbe(ctx context.Context, events chan<- probe.Event) {
	for {
		event, err := h.Probe.Read()
		if errors.Is(err, os.ErrClosed) {
			return
		} else if err != nil {
			// An agent that gets no events must not look healthy. Its successor takes over its state.
			panic(fmt.Errorf("read the probe: %w", err))
		}
		select {
		case events <- event:
			runtime.Gosched() // run the loop on this thread, which is awake, before blocking it in Read
		case <-ctx.Done():
			return
		}
	}
}

// Now implements Kernel.
func (*Host) Now() time.Duration { return process.Now() }

// Open implements Kernel.
func (h *Host) Open(id process.ID) (Handle, error) {
	handle, err := process.Open(id)
	if err != nil {
		return nil, err
	}
	if err := h.exits.Add(handle); err != nil {
		handle.Close()
		return nil, err
	}
	return handle, nil
}

// Catches implements Kernel.
func (*Host) Catches(pid int, signal syscall.Signal) bool {
	status, err := process.ReadStatus(pid)
	return err != nil || status.Catches(signal)
}

// Room implements Kernel.
func (*Host) Room(group string) (cgroup.Room, error) { return cgroup.ReadRoom(group) }

// CeilingsAbove implements Kernel.
func (*Host) CeilingsAbove(group string) []string {
	return slices.DeleteFunc(cgroup.Path(path.Dir(group)), func(above string) bool { return !cgroup.HasCeiling(above) })
}

// Held implements Kernel.
func (*Host) Held(group string) (uint64, error) {
	used, err := cgroup.Used(group)
	return used + cgroup.Swapped(group), err
}

// SubprocessMemory implements Memories.
func (Proc) SubprocessMemory(pid int) uint64 { return process.SubprocessMemory(pid, 0, 0) }

// Dying implements Kernel.
func (*Host) Dying(pid int) bool { return process.Dying(pid) }

// HasProbe implements Kernel.
func (h *Host) HasProbe() bool { return h.Probe != nil }

// SetBand implements Kernel.
func (h *Host) SetBand(pid int, band probe.Band) error { return h.Probe.Watch(pid, band) }

// DropBand implements Kernel.
func (h *Host) DropBand(pid int) { h.Probe.Forget(pid) }

// WatchStarts implements Kernel.
func (h *Host) WatchStarts(on bool) error { return h.Probe.WatchStarts(on) }

// Count implements Kernel.
func (h *Host) Count(group string) (probe.Counts, error) {
	id, err := cgroup.ID(group)
	if err != nil {
		return probe.Counts{}, err
	}
	return h.Probe.Count(group, id)
}

// Mark implements Kernel.
func (h *Host) Mark(group string, marks probe.Counts) { h.Probe.Mark(group, marks) }

// DropCeiling implements Kernel.
func (h *Host) DropCeiling(group string) { h.Probe.DropCeiling(group) }

// Join implements Kernel.
func (h *Host) Join(pid int, group string, maySuspend bool) error {
	return h.Probe.Join(pid, group, maySuspend)
}

// SuspendAt implements Kernel.
func (h *Host) SuspendAt(pid int, size uint64) error { return h.Probe.SuspendAt(pid, size) }

// JobThreads is as in package probe, and is empty with no probe. Any goroutine may call it.
func (h *Host) JobThreads(id process.ID) []probe.JobThread {
	if h.Probe == nil {
		return nil
	}
	return h.Probe.JobThreads(id.PID, process.Born(id))
}
