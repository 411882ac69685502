package process

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// ContinueAtExit has the kernel send the process SIGCONT when the calling program ends, however that happens, unless
// the handle has been closed before. So the process can be suspended with no risk of being left that way.
//
// The kernel signals the owner of a socket when its peer is closed. Both ends of a pair are given to the
// process, since an exiting program's descriptors are closed in no fixed order.
func (h *Handle) ContinueAtExit() error {
	if h.sockets != nil {
		return nil
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("arrange to continue process %d: %w", h.pid, err)
	}
	h.sockets = pair[:]
	for _, fd := range pair {
		err = errors.Join(err, fcntl(fd, unix.F_SETOWN, h.pid), fcntl(fd, unix.F_SETSIG, int(unix.SIGCONT)), fcntl(fd, unix.F_SETFL, unix.O_ASYNC))
	}
	if h.Exited() {
		err = os.ErrProcessDone // the pid may have been another's
	}
	if err != nil {
		h.closeSockets()
		return fmt.Errorf("arrange to continue process %d: %w", h.pid, err)
	}
	return nil
}

func (h *Handle) closeSockets() {
	for _, fd := range h.sockets {
		_ = fcntl(fd, unix.F_SETFL, 0) // if this fails, the process gets a SIGCONT that does no harm
	}
	for _, fd := range h.sockets {
		_ = unix.Close(fd)
	}
	h.sockets = nil
}

func fcntl(fd, command, argument int) error {
	_, err := unix.FcntlInt(uintptr(fd), command, argument)
	return err
}
