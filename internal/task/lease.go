package task

import (
	"context"
	"errors"
	"os"
	"strings"

	"github.com/memkiller/memkiller/internal/lease"
	"github.com/memkiller/memkiller/internal/loop"
)

// holdLease takes a slot across hosts and keeps it until the restart ends. At the agent's
// exit it lets the slot stand, for its successor to take back or for Redis to expire.
func (t run) holdLease(task loop.HoldLease) {
	release, err := t.acquire(task)
	t.send(loop.Leased{Key: task.Key, Name: task.Lease.Name, Err: err})
	<-t.ctx.Done()
	if err == nil && errors.Is(context.Cause(t.ctx), errNotNeeded) {
		release()
	}
}

func (t run) acquire(task loop.HoldLease) (release func(), err error) {
	if leaser := t.Finder.LeaserFor(task.Target, task.Lease); leaser != nil {
		return leaser.Lease(t.ctx, task.Target, task.Lease.Name, task.Lease.Slots)
	}
	redis, err := lease.RedisOf(task.Lease.RedisURL, task.Jobs)
	if err != nil {
		return nil, err
	}
	held, err := lease.Acquire(t.ctx, lease.Config{Redis: redis, Name: task.Lease.Name, Slots: task.Lease.Slots}, leaseOwner(task.Key))
	return held.Release, err
}

// leaseOwner is the same for each agent of one boot. Cloned hosts share their name and machine id, but not this.
func leaseOwner(key string) string {
	host, _ := os.Hostname()
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.Join([]string{host, strings.TrimSpace(string(boot)), key}, " ")
}
