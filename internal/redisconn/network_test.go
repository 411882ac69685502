package redisconn

import (
	"context"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/memkiller/memkiller/internal/workload"
)

func networkWith(connected ...string) *Network {
	return &Network{peers: new(Peers), connected: func() (peers []netip.AddrPort) {
		for _, address := range connected {
			peers = append(peers, netip.MustParseAddrPort(address))
		}
		return peers
	}}
}

func TestOnlyAServerThatTheWorkerIsConnectedToIsDialled(t *testing.T) {
	hosts := []byte("::ffff:0.0.0.0 trick\n10.0.0.2 jobs\n10.0.0.9 elsewhere\n")
	for address, want := range map[string]string{
		"jobs:6379": "10.0.0.2:6379", "10.0.0.3:6379": "10.0.0.3:6379", "elsewhere:6380": "10.0.0.4:6380",
		"trick:6379": ErrNotConnected.Error(), "elsewhere:6379": ErrNotConnected.Error(), "10.0.0.2:22": ErrNotConnected.Error(), "0.0.0.0:6379": ErrNotConnected.Error(),
		"localhost:6379": ErrPrivateLoopback.Error(), "[::ffff:127.0.0.1]:6380": ErrPrivateLoopback.Error(),
	} {
		network := networkWith("10.0.0.2:6379", "10.0.0.3:6379", "10.0.0.4:6380")
		network.resolve.Find = func(_ context.Context, address string) (workload.Route, error) {
			host, port, _ := net.SplitHostPort(address)
			if ip, listed := InHostsFile(hosts, host); listed {
				address = net.JoinHostPort(ip.String(), port)
			}
			return workload.Route{Address: address}, nil
		}
		got, err := network.route(t.Context(), address)
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%s: got %s", address, got)
		}
	}
}

func TestTheOnlyServerOnAPortIsReachedWhileItsNameCannotBeLookedUp(t *testing.T) {
	network := networkWith("10.0.0.2:6379", "10.0.0.3:5432")
	network.resolve.Find = func(context.Context, string) (workload.Route, error) {
		t.Error("the name was looked up, which takes the dial's whole time if the engine hangs")
		return workload.Route{}, context.DeadlineExceeded
	}
	if got, err := network.route(t.Context(), "redis:6379"); got != "10.0.0.2:6379" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestTheOnlyServerOnARootlessNetworkIsReachedByItsPublishedPort(t *testing.T) {
	network := networkWith("10.0.0.2:6379")
	network.resolve = workload.Resolver{NeedsPublished: true, Find: func(context.Context, string) (workload.Route, error) {
		return workload.Route{Address: "10.0.0.2:6379", Published: "127.0.0.1:40001"}, nil
	}}
	if got, err := network.route(t.Context(), "redis:6379"); got != "127.0.0.1:40001" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestTheServerOfAWorkerThatHasGoneIsRemembered(t *testing.T) {
	living, gone := networkWith("10.0.0.2:6379"), networkWith()
	living.look()
	gone.peers = living.peers
	if got, err := gone.route(t.Context(), "10.0.0.2:6379"); got != "10.0.0.2:6379" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestARulesRedisIsNotReplacedByAnotherServerOfTheWorker(t *testing.T) {
	server, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	_, port, _ := net.SplitHostPort(server.Addr().String())
	for name, c := range map[string]struct{ written, peer string }{
		"an address beside the worker's only peer": {written: "0.0.0.0", peer: "127.0.0.2"},
		"a name that the worker's network knows":   {written: "jobs", peer: "127.0.0.1"},
		"the host's loopback":                      {written: "127.0.0.1", peer: "127.0.0.2"},
	} {
		target := Target{ofPolicy: true, Network: networkWith(c.peer + ":" + port)}
		target.Network.resolve.Find = func(_ context.Context, address string) (workload.Route, error) {
			return workload.Route{Address: strings.Replace(address, "jobs", c.peer, 1)}, nil
		}
		conn, err := target.dialTCP(t.Context(), c.written+":"+port)
		if err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		conn.Close()
	}
}
