package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/lease"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/redisconn"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/systemd"
)

// task is something that runs beside the loop for as long as a unit's state calls for it.
type task int

const (
	followUnit task = iota
	pollDrain
	holdLease
	raiseSpare
	followJobs
	blameInGrace
	taskCount
)

// errNotNeeded ends a task whose unit has moved on, as opposed to the agent's exit.
var errNotNeeded = errors.New("no longer needed")

// reconcile starts and ends a unit's tasks to suit its state. A restored unit thus needs no code of its own.
func (a *agent) reconcile(u *unit) {
	m := a.machine.Unit(u.id)
	state, limits := m.State(), &m.Limits
	keep := func(t task, wanted bool, start func(context.Context)) {
		if !wanted {
			u.cancel(t)
		} else if u.tasks[t] == nil {
			var ctx context.Context
			ctx, u.tasks[t] = context.WithCancelCause(a.ctx)
			start(ctx)
		}
	}
	hasJobs := u.inspected && limits.Kind == policy.KindSidekiq
	leaseRedisKnown := u.plan.Settings.Lease != nil && (u.inspected || u.plan.Settings.Lease.RedisURL != "")
	overSoft := limits.Soft != 0 && m.Size > limits.Soft
	headsForRestart := state == restart.Grace || state == restart.Queued && m.OverSince != 0 && m.Waiting != restart.ForOperator

	keep(followUnit, m.Restart != nil, func(ctx context.Context) { a.followUnit(ctx, u) })
	keep(pollDrain, state == restart.Quiet || state == restart.Stopping, func(ctx context.Context) { a.pollDrain(ctx, u, m.Restart) })
	keep(holdLease, m.Slot && leaseRedisKnown, func(ctx context.Context) { a.holdLease(ctx, u) })
	keep(raiseSpare, a.machine.WantsSpare(m), func(ctx context.Context) { a.raiseSpare(ctx, u, m) })
	keep(followJobs, hasJobs && limits.Legacy && overSoft && state == restart.Watching, func(ctx context.Context) { a.followJobs(ctx, u) })
	keep(blameInGrace, hasJobs && headsForRestart && !u.hover.hovering(), func(ctx context.Context) { a.blameInGrace(ctx, u) })
	if state == restart.Starting {
		a.planScan()
	}
}

func (u *unit) cancel(t task) {
	if u.tasks[t] != nil {
		u.tasks[t](errNotNeeded)
		u.tasks[t] = nil
	}
}

// holdLease takes a slot across hosts and keeps it until the restart ends. At the agent's
// exit it lets the slot stand, for its successor to take back or for Redis to expire.
func (a *agent) holdLease(ctx context.Context, u *unit) {
	wanted := u.plan.Settings.Lease
	target, err := redisconn.Target{}, errors.New("the rule's lease has no redis_url, and the worker has no Redis")
	if wanted.RedisURL != "" {
		target, err = redisconn.ParseURL(wanted.RedisURL)
	} else if sources := u.sources(); len(sources) > 0 {
		target, err = sources[0].Redis()
	}
	// In a lane, so that one restart's release comes before the next one's claim under the same name.
	a.lanes.run("lease "+u.id, func() {
		var held *lease.Lease
		if err == nil {
			held, err = lease.Acquire(ctx, lease.Config{Redis: target, Name: wanted.Name, Slots: wanted.Slots}, leaseOwner(u.id))
		}
		a.post(ctx, func() {
			if err == nil {
				a.tell(u, newEntry(eventlog.Info, eventlog.Lease, fmt.Sprintf("%s holds a slot of lease %q", u.name(), wanted.Name), "held", true))
			} else {
				a.tell(u, newEntry(eventlog.Warn, eventlog.Lease, fmt.Sprintf("%s goes on without lease %q, under this host's max_concurrent alone: %v", u.name(), wanted.Name, err), "held", false))
			}
			a.step(restart.Leased{Unit: u.id})
		})
		<-ctx.Done()
		if held != nil && errors.Is(context.Cause(ctx), errNotNeeded) {
			held.Release()
		}
	})
}

// leaseOwner is the same for each agent of one boot. Cloned hosts share their name and machine id, but not this.
func leaseOwner(id string) string {
	host, _ := os.Hostname()
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.Join([]string{host, strings.TrimSpace(string(boot)), id}, " ")
}

// checkSpare asks whether a standby is down. In its lane, so that the answer follows any stop of the agent's own.
func (a *agent) checkSpare(u *unit, id string) {
	spare := u.sibling(id)
	a.lanes.run(spare.String(), func() {
		run, err := spare.State(a.ctx)
		a.post(a.ctx, func() { a.step(restart.SpareChecked{Unit: u.id, Spare: id, Down: err == nil && run.Down()}) })
	})
}

// raiseSpare starts a unit's standby, and reports if it does not come up. Its readiness is found like any worker's.
func (a *agent) raiseSpare(ctx context.Context, u *unit, m *restart.Unit) {
	spare := u.sibling(m.Spare)
	// The standby will be as large as this worker was at boot. Where nobody saw that, today's size is the safe guess.
	needed := m.Size
	if w := m.Worker(m.Largest); w != nil && w.BootSize != 0 {
		needed = w.BootSize
	}
	fail := func(why string) {
		a.post(ctx, func() { a.step(restart.SpareFailed{Unit: u.id, Why: why}) })
	}
	if room, err := cgroup.HostRoom(); err == nil && room.Spare() < needed {
		a.background.Go(func() {
			fail(fmt.Sprintf("it needs about %s, and the host has only %s of memory to spare", policy.FormatSize(needed), policy.FormatSize(room.Spare())))
		})
		return
	}
	a.tell(u, newEntry(eventlog.Info, eventlog.Standby, fmt.Sprintf("%s: starting its standby %s", u.name(), spare.Name), "standby", spare.Name))
	a.lanes.run(spare.String(), func() {
		if err := spare.Start(ctx); err != nil {
			fail(err.Error())
			return
		}
		a.background.Go(func() {
			spare.Follow(ctx, nil, func(s systemd.State) {
				if s.Down() || s.Crashed {
					fail("it failed to start")
				}
			})
		})
	})
}
