// Package systemd is the supervisor for units. It reads, places, restarts and follows them, on the system manager and on users'.
//
// It speaks D-Bus on each manager's private socket, and holds a connection only while it
// has work. So it needs no bus daemon, outlives daemon-reexec, and is not woken by
// the rest of the host's units while nothing is being restarted.
package systemd

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"time"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/memkiller/memkiller/internal/process"
)

const (
	busName  = "org.freedesktop.systemd1"
	rootPath = "/org/freedesktop/systemd1"

	// taskTimeout bounds one task, from the connection to the last answer.
	taskTimeout = 30 * time.Second
	// maxUserBytes bounds what one connection takes from a user's manager, which the user controls.
	maxUserBytes = 8 << 20
)

// Manager names an instance of systemd. The zero Manager is the system's.
type Manager struct {
	User bool
	UID  int
}

func (m Manager) socket() string {
	if m.User {
		return fmt.Sprintf("/run/user/%d/systemd/private", m.UID)
	}
	return "/run/systemd/private"
}

// session is one connection, with go-systemd on top of it.
type session struct {
	*sd.Conn
	bus *dbus.Conn
}

// task runs do on a connection of its own.
func (m Manager) task(ctx context.Context, do func(context.Context, session) error) error {
	ctx, cancel := context.WithTimeout(ctx, taskTimeout)
	defer cancel()
	conn, err := m.open(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return do(ctx, conn)
}

func (m Manager) open(ctx context.Context) (session, error) {
	bus, err := m.dial(ctx)
	if err != nil {
		return session{}, err
	}
	// go-systemd asks for one connection for calls and one for signals. A private one gets both anyway.
	conn, err := sd.NewConnection(func() (*dbus.Conn, error) { return bus, nil })
	if err != nil {
		return session{}, errors.Join(err, bus.Close())
	}
	return session{Conn: conn, bus: bus}, nil
}

// dial returns a connection that lasts until it is closed or ctx ends.
func (m Manager) dial(ctx context.Context) (*dbus.Conn, error) {
	socket, err := new(net.Dialer).DialContext(ctx, "unix", m.socket())
	if err != nil {
		return nil, fmt.Errorf("connect to systemd: %w", err)
	}
	if err := m.checkPeer(socket.(*net.UnixConn)); err != nil {
		_ = socket.Close()
		return nil, fmt.Errorf("connect to systemd at %s: %w", m.socket(), err)
	}
	if m.User {
		socket = &meteredConn{Conn: socket, left: maxUserBytes}
	}
	conn, err := dbus.NewConn(socket, dbus.WithContext(ctx), dbus.WithSignalHandler(dbus.NewSequentialSignalHandler()))
	if err != nil {
		_ = socket.Close()
		return nil, fmt.Errorf("connect to systemd: %w", err)
	}
	if err = conn.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Geteuid()))}); err == nil {
		err = awaitListening(ctx, conn)
	}
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("connect to systemd: %w", err)
	}
	return conn, nil
}

// checkPeer makes sure that a user has not pointed their socket's path at someone else's.
func (m Manager) checkPeer(socket *net.UnixConn) error {
	uid, err := process.PeerUID(socket)
	if err == nil && uid != m.UID {
		return fmt.Errorf("the socket is served by uid %d, not %d", uid, m.UID)
	}
	return err
}

// awaitListening pings until systemd answers. A first call that arrives in one
// read with the end of the handshake lies in its buffer until more data comes.
func awaitListening(ctx context.Context, conn *dbus.Conn) error {
	const pings = 16
	answers := make(chan *dbus.Call, pings)
	for i := range pings {
		conn.Object(busName, rootPath).Go("org.freedesktop.DBus.Peer.Ping", 0, answers)
		select {
		case call := <-answers:
			return call.Err
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(time.Millisecond << i):
		}
	}
	return errors.New("it does not answer")
}

// meteredConn fails once it has read its allowance.
type meteredConn struct {
	net.Conn
	left int
}

func (c *meteredConn) Read(p []byte) (int, error) {
	if c.left <= 0 {
		return 0, errors.New("the user's manager sends too much")
	}
	n, err := c.Conn.Read(p)
	c.left -= n
	return n, err
}
