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
	var held *lease.Lease
	redis, err := lease.RedisOf(task.Lease.RedisURL, task.Jobs)
	if err == nil {
		held, err = lease.Acquire(t.ctx, lease.Config{Redis: redis, Name: task.Lease.Name, Slots: task.Lease.Slots}, leaseOwner(task.Key))
	}
	t.send(loop.Leased{Key: task.Key, Name: task.Lease.Name, Err: err})
	<-t.ctx.Done()
	if held != nil && errors.Is(context.Cause(t.ctx), errNotNeeded) {
		held.Release()
	}
}

// leaseOwner is the same for each agent of one boot. Cloned hosts share their name and machine id, but not this.
func leaseOwner(key string) string {
	host, _ := os.Hostname()
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.Join([]string{host, strings.TrimSpace(string(boot)), key}, " ")
}
