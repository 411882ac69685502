package process

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// maxConnections bounds the descriptors that Connections takes.
const maxConnections = 512

// Connections returns copies of the descriptors of a process's connected stream sockets. Each connection
// stays open until its copy is closed, also if the process dies, and what it has not read can be read from the copy.
func Connections(id ID) (fds []int, err error) {
	h, err := Open(id)
	if err != nil {
		return nil, err
	}
	defer h.Close()
	entries, err := os.ReadDir(path(id.PID, "fd"))
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if target, _ := os.Readlink(path(id.PID, "fd/"+entry.Name())); !strings.HasPrefix(target, "socket:") || len(fds) == maxConnections {
			continue
		}
		theirs, _ := strconv.Atoi(entry.Name())
		fd, err := unix.PidfdGetfd(h.fd, theirs, 0)
		if err != nil {
			return fds, fmt.Errorf("copy a socket of process %d: %w", id.PID, err)
		}
		// A listener's copy would keep the next worker from its port.
		_, unconnected := unix.Getpeername(fd)
		if kind, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE); kind == unix.SOCK_STREAM && unconnected == nil {
			fds = append(fds, fd)
		} else {
			_ = unix.Close(fd)
		}
	}
	return fds, nil
}
