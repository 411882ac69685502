package redisconn

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"

	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/workload"
)

// This file keeps the agent from giving a worker a network path that it lacks. The agent dials from the host, which may
// reach more than the worker does. So it dials only a server to which the worker's own network has had a connection.

// maxPeers bounds the servers that are remembered for one target.
const maxPeers = 1024

var (
	// ErrPrivateLoopback reports an address that means one thing to the worker and another to the agent.
	ErrPrivateLoopback = errors.New("the worker has a network of its own, whose loopback the agent cannot reach")
	// ErrNotConnected reports an address that the worker names and is not known to reach.
	ErrNotConnected = errors.New("the worker has a network of its own and no connection to that address, so the agent does not dial it")
)

// Peers remembers the servers to which the workers of one target have been connected, since their jobs are put back after they have gone.
type Peers struct {
	mu   sync.Mutex
	seen []netip.AddrPort
}

// Network is that of a worker which does not share the host's.
type Network struct {
	// connected lists the servers to which it is connected now.
	connected func() []netip.AddrPort
	resolve   workload.Resolver
	peers     *Peers
}

// NetworkOf notes the worker's connections of this moment.
func NetworkOf(worker process.ID, resolve workload.Resolver, peers *Peers) *Network {
	n := &Network{resolve: resolve, peers: peers, connected: func() []netip.AddrPort {
		now, _ := process.Peers(worker) // one that is gone has none
		return now
	}}
	n.look()
	return n
}

// look returns the servers that the worker is connected to now, and all that are remembered.
func (n *Network) look() (now, all []netip.AddrPort) {
	now = n.connected()
	n.peers.mu.Lock()
	defer n.peers.mu.Unlock()
	earlier := slices.DeleteFunc(slices.Clone(n.peers.seen), func(peer netip.AddrPort) bool { return slices.Contains(now, peer) })
	all = slices.Concat(now, earlier)
	n.peers.seen = all[:min(len(all), maxPeers)]
	return now, all
}

func onPort(peers []netip.AddrPort, port string) []netip.AddrPort {
	return slices.DeleteFunc(slices.Clone(peers), func(peer netip.AddrPort) bool { return strconv.Itoa(int(peer.Port())) != port })
}

// onlyPeerOn returns the one server that the worker uses on a port, whatever it calls that.
func (n *Network) onlyPeerOn(port string) (address string, found bool) {
	now, all := n.look()
	peers := onPort(now, port)
	if len(peers) == 0 {
		peers = onPort(all, port)
	}
	if len(peers) != 1 {
		return "", false
	}
	return peers[0].String(), true
}

// peersFor returns the servers that the worker may mean by a HOST:PORT.
func (n *Network) peersFor(address string) ([]netip.AddrPort, error) {
	host, port, _ := net.SplitHostPort(address)
	if ip, _ := netip.ParseAddr(host); host == "localhost" || ip.Unmap().IsLoopback() {
		return nil, ErrPrivateLoopback
	}
	_, all := n.look()
	peers := onPort(all, port)
	if len(peers) == 0 {
		return nil, ErrNotConnected // before any lookup, which would carry a name of the worker's choice out of its network
	}
	return peers, nil
}

// route returns what the agent dials for a HOST:PORT that the worker names.
func (n *Network) route(ctx context.Context, address string) (string, error) {
	peers, err := n.peersFor(address)
	if err != nil {
		return "", err
	}
	// No lookup could lead elsewhere, and an engine that is short of memory itself may take longer to answer than the dial may last.
	if len(peers) == 1 && !n.resolve.NeedsPublished {
		return peers[0].String(), nil
	}
	route, err := n.find(ctx, address)
	if err != nil {
		return "", err
	}
	reached, err := peerAt(ctx, route, peers)
	if err == nil {
		return reached, nil
	}
	// A load balancer in the kernel, or a name with many addresses, has led the worker to another one.
	_, port, _ := net.SplitHostPort(address)
	if only, found := n.onlyPeerOn(port); found {
		return only, nil
	}
	return "", err
}

// routeOfPolicy returns what the agent dials for a HOST:PORT that a rule names. That may be a name from the worker's network.
// Anything else is dialled as written, since the worker's only server on that port may be a cache, or out of the host's reach.
func (n *Network) routeOfPolicy(ctx context.Context, address string) string {
	peers, err := n.peersFor(address)
	if err != nil {
		return address
	}
	route, err := n.find(ctx, address)
	if err != nil {
		return address
	}
	reached, _ := peerAt(ctx, route, peers) // The dial reports a name that cannot be looked up.
	return cmp.Or(reached, address)
}

func (n *Network) find(ctx context.Context, address string) (workload.Route, error) {
	if n.resolve.Find == nil {
		return workload.Route{Address: address}, nil
	}
	return n.resolve.Find(ctx, address)
}

// peerAt returns what the agent dials for a route that leads to one of the peers.
func peerAt(ctx context.Context, route workload.Route, peers []netip.AddrPort) (string, error) {
	host, _, _ := net.SplitHostPort(route.Address)
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	for _, peer := range peers {
		if slices.ContainsFunc(ips, func(ip netip.Addr) bool { return ip.Unmap() == peer.Addr() }) {
			return cmp.Or(route.Published, peer.String()), nil
		}
	}
	return "", cmp.Or(err, ErrNotConnected)
}
