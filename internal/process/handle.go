package process

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Handle holds one process by pidfd, so that no signal can reach another that gets its pid.
type Handle struct {
	pid, fd int
	atExit  AtExit
}

// Open takes hold of a process. The error is os.ErrProcessDone if it has exited.
func Open(id ID) (*Handle, error) {
	fd, err := unix.PidfdOpen(id.PID, 0)
	if errors.Is(err, unix.ESRCH) || errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EINVAL) {
		return nil, os.ErrProcessDone // the last two: the pid now names a thread
	} else if err != nil {
		return nil, fmt.Errorf("open process %d: %w", id.PID, err)
	}
	if info, err := Stat(id.PID); err != nil || info.ID != id || info.Zombie {
		_ = unix.Close(fd)
		return nil, os.ErrProcessDone
	}
	return &Handle{pid: id.PID, fd: fd}, nil
}

// Signal signals the process. The error is os.ErrProcessDone if it has exited.
func (h *Handle) Signal(signal syscall.Signal) error {
	err := unix.PidfdSendSignal(h.fd, signal, nil, 0)
	if errors.Is(err, unix.ESRCH) {
		return os.ErrProcessDone
	} else if err != nil {
		return fmt.Errorf("send %s to process %d: %w", unix.SignalName(signal), h.pid, err)
	}
	return nil
}

// Exited says whether the process has ended.
func (h *Handle) Exited() bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(h.fd), Events: unix.POLLIN}}, 0)
	return n > 0
}

// Close lets go of the process.
func (h *Handle) Close() {
	h.atExit.Cancel()
	h.atExit = nil
	_ = unix.Close(h.fd)
}

// Exits reports the exits of any number of processes through one descriptor.
type Exits struct {
	file *os.File
	fd   int
}

// NewExits returns an empty set.
func NewExits() (*Exits, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err == nil {
		err = unix.SetNonblock(fd, true) // so that Go's poller waits for it, and Close ends the wait
	}
	if err != nil {
		return nil, fmt.Errorf("watch for exits: %w", err)
	}
	return &Exits{file: os.NewFile(uintptr(fd), "exits"), fd: fd}, nil
}

// Add asks for one report of the process's exit. Closing the handle withdraws it.
func (e *Exits) Add(h *Handle) error {
	event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT, Fd: int32(h.pid)}
	if err := unix.EpollCtl(e.fd, unix.EPOLL_CTL_ADD, h.fd, &event); err != nil {
		return fmt.Errorf("watch for the exit of process %d: %w", h.pid, err)
	}
	return nil
}

// Wait blocks until a process exits, and returns its pid. It fails only after Close.
func (e *Exits) Wait() (int, error) {
	raw, err := e.file.SyscallConn()
	if err != nil {
		return 0, err
	}
	var events [1]unix.EpollEvent
	err = raw.Read(func(fd uintptr) bool {
		n, _ := unix.EpollWait(int(fd), events[:], 0)
		return n > 0
	})
	return int(events[0].Fd), err
}

// Close ends Wait.
func (e *Exits) Close() { _ = e.file.Close() }
