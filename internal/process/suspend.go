package process

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// ContinueAtExit has the kernel send the process SIGCONT when the calling program ends, however that happens, unless
// the handle has been closed before. So the process can be suspended with no risk of being left that way.
func (h *Handle) ContinueAtExit() (err error) {
	if h.atExit != nil {
		return nil
	}
	if h.atExit, err = SignalAtExit(h.pid, unix.SIGCONT); err == nil && h.Exited() {
		h.atExit.Cancel() // the pid may have been another's
		h.atExit, err = nil, os.ErrProcessDone
	}
	return err
}

// AtExit is a signal that the kernel will send when the calling program ends. A nil one sends nothing.
type AtExit []int

// SignalAtExit makes use of the kernel's signal to the owner of a socket whose peer is closed. Both ends
// of a pair are given to the process, since an exiting program's descriptors are closed in no fixed order.
func SignalAtExit(pid int, signal syscall.Signal) (AtExit, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		for _, fd := range pair {
			err = errors.Join(err, fcntl(fd, unix.F_SETOWN, pid), fcntl(fd, unix.F_SETSIG, int(signal)), fcntl(fd, unix.F_SETFL, unix.O_ASYNC))
		}
		if err == nil {
			return pair[:], nil
		}
		AtExit(pair[:]).Cancel()
	}
	return nil, fmt.Errorf("arrange for process %d to get %s: %w", pid, unix.SignalName(signal), err)
}

// Cancel withdraws the signal. It may be called once.
func (sockets AtExit) Cancel() {
	for _, fd := range sockets {
		_ = fcntl(fd, unix.F_SETFL, 0) // it fails only for a descriptor that is closed
	}
	for _, fd := range sockets {
		_ = unix.Close(fd)
	}
}

func fcntl(fd, command, argument int) error {
	_, err := unix.FcntlInt(uintptr(fd), command, argument)
	return err
}
