package kubernetes

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/memkiller/memkiller/internal/confined"
	"github.com/memkiller/memkiller/internal/redisconn"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	maxNameFile = 64 << 10
	// lookupTimeout leaves time to dial the last known address when the cluster's DNS is down.
	lookupTimeout = 2 * time.Second
)

// resolverOf looks a name up as the worker would: "redis" is the Service in the worker's namespace, and not in the agent's.
func resolverOf(worker confined.Access) workload.Resolver {
	hosts, _ := worker.ReadFile("/etc/hosts", maxNameFile) // one that cannot be read lists no name
	config, _ := worker.ReadFile("/etc/resolv.conf", maxNameFile)
	var domain string
	for line := range strings.Lines(string(config)) {
		// The rest of its search path is the agent's too.
		if words := strings.Fields(line); len(words) > 1 && words[0] == "search" {
			domain = strings.TrimSuffix(words[1], ".")
		}
	}
	var known sync.Map
	lookUp := func(ctx context.Context, address string) (string, error) {
		host, port, _ := net.SplitHostPort(address)
		if ip, listed := redisconn.InHostsFile(hosts, host); listed {
			return net.JoinHostPort(ip.String(), port), nil
		}
		if _, err := netip.ParseAddr(host); err == nil || domain == "" {
			return address, nil
		}
		ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
		defer cancel()
		ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host+"."+domain+".")
		failure, _ := errors.AsType[*net.DNSError](err)
		last, isKnown := known.Load(address)
		switch {
		case err == nil:
			last = net.JoinHostPort(slices.MinFunc(ips, netip.Addr.Compare).Unmap().String(), port)
			known.Store(address, last)
		case failure != nil && failure.IsNotFound && strings.Contains(host, "."):
			return address, nil
		case !isKnown || failure != nil && failure.IsNotFound:
			return "", err
		}
		return last.(string), nil
	}
	return workload.Resolver{Find: func(ctx context.Context, address string) (workload.Route, error) {
		found, err := lookUp(ctx, address)
		return workload.Route{Address: found}, err
	}}
}
