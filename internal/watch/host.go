package watch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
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
func (*Host) Room(group string) (cgroup.Room, error) { return cgroup.LeastRoom(group) }

// HasProbe implements Kernel.
func (h *Host) HasProbe() bool { return h.Probe != nil }

// SetBand implements Kernel.
func (h *Host) SetBand(pid int, band probe.Band) error { return h.Probe.Watch(pid, band) }

// DropBand implements Kernel.
func (h *Host) DropBand(pid int) { h.Probe.Forget(pid) }
