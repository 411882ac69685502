package process

import (
	"errors"
	"net"

	"golang.org/x/sys/unix"
)

// PeerUID is the user of the process at the other end of a Unix socket.
func PeerUID(conn *net.UnixConn) (int, error) {
	peer, err := Peer(conn)
	return int(peer.Uid), err
}

// Peer is the process at the other end of a Unix socket.
func Peer(conn *net.UnixConn) (unix.Ucred, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return unix.Ucred{}, err
	}
	var peer *unix.Ucred
	if failed := raw.Control(func(fd uintptr) {
		peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	}); failed != nil || err != nil {
		return unix.Ucred{}, errors.Join(failed, err)
	}
	return *peer, nil
}
