package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"

	"github.com/memkiller/memkiller/internal/redisconn"
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	// resolveTimeout leaves time to dial the last known address when the engine hangs.
	resolveTimeout = 3 * time.Second
	maxNeighbours  = 100
	maxHostsFile   = 64 << 10
)

// resolver finds a name as the engine's DNS would, which answers only inside the container.
type resolver struct {
	engine    *Supervisor
	owner     owner
	networks  []string
	hostsFile string
	// known holds a resolved by the address that was asked for.
	known sync.Map
}

// resolved has no id for a name that no container has.
type resolved struct {
	id    string
	route workload.Route
}

func (s *Supervisor) resolver(o owner, c *container.InspectResponse) workload.Resolver {
	if c.HostConfig.NetworkMode.IsHost() {
		return workload.Resolver{}
	}
	r := &resolver{engine: s, owner: o, networks: slices.Sorted(maps.Keys(c.NetworkSettings.Networks)), hostsFile: c.HostsPath}
	return workload.Resolver{Find: r.resolve, NeedsPublished: o.isUser}
}

func (r *resolver) resolve(ctx context.Context, address string) (workload.Route, error) {
	host, port, _ := net.SplitHostPort(address)
	asGiven := workload.Route{Address: address}
	if _, err := netip.ParseAddr(host); err == nil {
		return asGiven, nil
	}
	if ip, listed := r.inHostsFile(host); listed {
		return workload.Route{Address: net.JoinHostPort(ip.String(), port)}, nil
	}
	stored, isKnown := r.known.Load(address)
	last, _ := stored.(resolved)
	if isKnown && last.id == "" && strings.Contains(host, ".") {
		return asGiven, nil
	}
	timeout := resolveTimeout
	if !isKnown {
		timeout = askTimeout
	}
	found := resolved{route: asGiven}
	err := r.engine.task(ctx, r.owner, timeout, func(ctx context.Context, api session) error {
		c, endpoint, err := r.find(ctx, api, strings.ToLower(host), last.id)
		if c != nil {
			found.id = c.ID
			found.route, err = r.routeTo(c, endpoint, host, port)
		}
		return err
	})
	if _, silent := errors.AsType[supervise.Unanswered](err); silent && isKnown {
		return last.route, nil
	} else if err != nil {
		return workload.Route{}, err
	}
	r.known.Store(address, found)
	return found.route, nil
}

// inHostsFile knows links and extra hosts.
func (r *resolver) inHostsFile(host string) (netip.Addr, bool) {
	access, err := r.owner.access()
	if err != nil || r.owner.isUser {
		return netip.Addr{}, false // its addresses mean nothing outside the user's own network
	}
	text, _ := access.ReadFile(r.hostsFile, maxHostsFile) // one that cannot be read lists no name
	return redisconn.InHostsFile(text, host)
}

// find returns the running container that has a name on one of the worker's networks, or nil. It tries the last such first.
func (r *resolver) find(ctx context.Context, api session, host, lastID string) (*container.InspectResponse, *network.EndpointSettings, error) {
	if lastID != "" {
		if c, err := api.inspect(ctx, lastID); err == nil && r.endpointNamed(c, host) != nil {
			return c, r.endpointNamed(c, host), nil
		}
	}
	list, err := api.ContainerList(ctx, client.ContainerListOptions{})
	if err != nil {
		return nil, nil, err
	}
	// A list shows no aliases, so each neighbour has to be asked about, the likeliest first.
	var likely, others []string
	for _, c := range list.Items {
		switch {
		case c.NetworkSettings == nil ||
			!slices.ContainsFunc(r.networks, func(name string) bool { return c.NetworkSettings.Networks[name] != nil }):
		case slices.ContainsFunc(c.Names, func(name string) bool { return strings.Contains(name, host) }):
			likely = append(likely, c.ID)
		default:
			others = append(others, c.ID)
		}
	}
	for _, id := range append(likely, others[:min(len(others), maxNeighbours)]...) {
		if c, err := api.inspect(ctx, id); ctx.Err() != nil {
			return nil, nil, ctx.Err()
		} else if err == nil && r.endpointNamed(c, host) != nil {
			return c, r.endpointNamed(c, host), nil
		}
	}
	return nil, nil, nil
}

func (r *resolver) endpointNamed(c *container.InspectResponse, host string) *network.EndpointSettings {
	for _, shared := range r.networks {
		endpoint := c.NetworkSettings.Networks[shared]
		if endpoint == nil || !c.State.Running {
			continue
		}
		for _, name := range slices.Concat(endpoint.DNSNames, endpoint.Aliases, []string{strings.TrimPrefix(c.Name, "/")}) {
			if strings.EqualFold(name, host) || strings.EqualFold(name+"."+shared, host) {
				return endpoint
			}
		}
	}
	return nil
}

// routeTo gives the container's own address. A rootless engine's network cannot be reached from the host, so there it adds a published port.
func (r *resolver) routeTo(c *container.InspectResponse, endpoint *network.EndpointSettings, host, port string) (workload.Route, error) {
	route := workload.Route{Address: net.JoinHostPort(cmp.Or(endpoint.IPAddress, endpoint.GlobalIPv6Address).String(), port)}
	if !r.owner.isUser {
		return route, nil
	}
	inner, err := network.ParsePort(port + "/tcp")
	if err != nil || len(c.NetworkSettings.Ports[inner]) == 0 {
		return route, fmt.Errorf("%s is on a network that the host cannot reach; publish its port, as in 127.0.0.1::%s", host, port)
	}
	published := c.NetworkSettings.Ports[inner][0]
	if !published.HostIP.IsValid() || published.HostIP.IsUnspecified() {
		published.HostIP = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	route.Published = net.JoinHostPort(published.HostIP.String(), published.HostPort)
	return route, nil
}
