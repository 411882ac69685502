package wrapper

import (
	"os"
	"syscall"

	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/watch"
)

const (
	// recountAfter is how much the used memory has to change before the processes are counted anew.
	recountAfter = 512 << 10
	// roomToSave is for the wrapper's own buffers as it saves a worker's jobs, and for a poll that comes late.
	roomToSave = 8 << 20
)

// limitOf takes a given limit in place of a higher one that it finds.
func limitOf(given uint64) cgroup.Limit {
	found := cgroup.OwnLimit()
	if given != 0 && (found.Bytes == 0 || given < found.Bytes) {
		return cgroup.Limit{Source: "--memory", Bytes: given, Events: found.Events}
	}
	return found
}

func (w *wrapper) room() (room cgroup.Room, err error) {
	if w.limit.Room != nil {
		room, err = w.limit.Room()
		room.Group = "" // it is the one ceiling, which the loop takes for the host's
		return room, err
	}
	own, _ := process.ReadMemory(os.Getpid()) // it is there
	return cgroup.Room{Total: w.limit.Bytes, Max: w.limit.Bytes, Free: int64(w.limit.Bytes) - int64(own.Anon+heldByDescendants())}, nil
}

func heldByDescendants() (held uint64) {
	for _, pid := range process.Descendants(os.Getpid())[1:] {
		memory, _ := process.ReadMemory(pid) // one that has exited has none
		held += memory.Anon
	}
	return held
}

// kernel implements watch.Kernel for a host that is only this container, and that has no probe. It belongs to the loop's goroutine.
type kernel struct {
	watch.Host
	wrapper *wrapper
	// free is from the last reading of the room, and held was counted when that was heldAtFree.
	free, heldAtFree int64
	held             uint64
}

func (k *kernel) Room(string) (cgroup.Room, error) {
	room, err := k.wrapper.room()
	room.GuardNeeds = roomToSave
	k.free = room.Free + room.Swap
	return room, err
}

func (k *kernel) Held(string) (uint64, error) {
	if k.held == 0 || max(k.free-k.heldAtFree, k.heldAtFree-k.free) >= recountAfter {
		k.held, k.heldAtFree = heldByDescendants(), k.free
	}
	return k.held, nil
}

// Open needs no pidfd, which gVisor lacks. The standard library uses one where there is one.
func (k *kernel) Open(id process.ID) (watch.Handle, error) {
	found, err := os.FindProcess(id.PID)
	if err != nil {
		return nil, err
	}
	w := k.wrapper
	h := &handle{wrapper: w, id: id, process: found}
	if h.Exited() {
		h.Close()
		return nil, os.ErrProcessDone
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	h.child, w.handles[id.PID] = w.childOf(id.PID), h
	w.wake()
	return h, nil
}

// handle is a worker that the loop holds.
type handle struct {
	wrapper *wrapper
	id      process.ID
	process *os.Process
	atExit  process.AtExit
	// The wrapper's lock guards the rest. The child is nil if it has ended.
	child                 *child
	killed, hadStopSignal bool
}

func (h *handle) markReplaced() {
	if h.child != nil && h.child.workers[h.id.PID] {
		h.child.replaced = true
	}
}

func (h *handle) Signal(signal syscall.Signal) error {
	h.wrapper.mu.Lock()
	defer h.wrapper.mu.Unlock()
	if signal != syscall.SIGSTOP && signal != syscall.SIGCONT {
		h.markReplaced()
	}
	h.killed = h.killed || signal == syscall.SIGKILL
	h.hadStopSignal = h.hadStopSignal || h.child != nil && signal == h.child.stopSignal()
	return h.process.Signal(signal)
}

func (h *handle) ContinueAtExit() (err error) {
	if h.atExit == nil {
		h.atExit, err = process.SignalAtExit(h.id.PID, syscall.SIGCONT)
	}
	return err
}

func (h *handle) Exited() bool { return hasExited(h.id) }

func hasExited(id process.ID) bool {
	info, err := process.Stat(id.PID)
	return err != nil || info.ID != id || info.Zombie && info.Threads <= 1
}

func (h *handle) Close() {
	h.atExit.Cancel()
	_ = h.process.Release() // it cannot fail
}
