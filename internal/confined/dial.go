package confined

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// DialUnix connects to a Unix socket. The peer sees the user, not root.
func (a Access) DialUnix(ctx context.Context, path string) (conn net.Conn, err error) {
	err = a.resolve(path, func(fd int) error {
		if err := expectKind(fd, unix.S_IFSOCK); err != nil {
			return err
		}
		conn, err = new(net.Dialer).DialContext(ctx, "unix", descriptorPath(fd))
		if errno, ok := errors.AsType[syscall.Errno](err); ok {
			return errno // the descriptor's path would tell the reader nothing
		}
		return err
	})
	return conn, err
}

// DialTCP connects from the agent's network with a socket that the user owns, so that firewall rules on the owner hold.
func (a Access) DialTCP(ctx context.Context, address string) (conn net.Conn, err error) {
	dialer := net.Dialer{FallbackDelay: -1} // racing two addresses would dial from other threads
	err = a.asUser(func() error {
		conn, err = dialer.DialContext(ctx, "tcp", address)
		return err
	})
	return conn, err
}

// HasOwn reports whether the process is in another namespace of a kind, such as "net", than the agent.
func (a Access) HasOwn(namespace string) (bool, error) {
	theirs, theirErr := os.Readlink(a.procPath("ns/" + namespace))
	ours, ourErr := os.Readlink(Access{}.procPath("ns/" + namespace))
	if err := errors.Join(theirErr, ourErr); err != nil {
		return false, fmt.Errorf("compare namespaces: %w", err)
	}
	return theirs != ours, nil
}
