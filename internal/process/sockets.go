package process

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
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

// Peers lists the servers outside a process's network namespace to which that has an open TCP connection.
func Peers(id ID) (peers []netip.AddrPort, err error) {
	const established, listening = 1, 10
	network, err := procfs.NewFS(path(id.PID, ""))
	if err != nil {
		return nil, err
	}
	sockets, err := network.NetTCP() //nolint:staticcheck // Netlink would show only the agent's own network.
	if err != nil {
		return nil, err
	}
	sockets6, _ := network.NetTCP6() //nolint:staticcheck // The same. It fails where IPv6 is off.
	if !Exists(id) {
		return nil, os.ErrProcessDone
	}
	address := func(ip net.IP) netip.Addr {
		parsed, _ := netip.AddrFromSlice(ip)
		return parsed.Unmap()
	}
	sockets = append(sockets, sockets6...)
	own, served := map[netip.Addr]bool{}, map[uint64]bool{}
	for _, s := range sockets {
		own[address(s.LocalAddr)] = true
		served[s.LocalPort] = served[s.LocalPort] || s.St == listening
	}
	for _, s := range sockets {
		ip := address(s.RemAddr)
		if s.St == established && !served[s.LocalPort] && !own[ip] && !ip.IsLoopback() && !ip.IsUnspecified() {
			peers = append(peers, netip.AddrPortFrom(ip, uint16(s.RemPort)))
		}
	}
	slices.SortFunc(peers, netip.AddrPort.Compare)
	return slices.Compact(peers), nil
}
