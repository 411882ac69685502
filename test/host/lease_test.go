//go:build native

package host

import (
	"fmt"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/lease"
	"github.com/memkiller/memkiller/internal/redisconn/redistest"
)

// Each agent stands for a host, and guards one worker.
func TestLeaseBoundsRestartsAcrossHosts(t *testing.T) {
	h := newHost(t)
	redis, east, west := redistest.Start(t), h.start("east"), h.start("west")
	startHost := func(u *unit) *runningAgent {
		return h.startAgent(fmt.Sprintf("units: [%s], %s, lease: {redis_url: 'redis://%s'}", u.name, softRule, redis.Address))
	}
	eastAgent, westAgent := startHost(east), startHost(west)
	finish := east.occupy("ReportJob")
	east.grow()
	eastAgent.wait(eventlog.Lease, "held=true")
	west.grow()
	westAgent.wait(eventlog.Waiting, "waiting_for=the lease")

	time.Sleep(lease.Expiry + 2*time.Second) // only renewal keeps a slot past its expiry
	westAgent.expectState(west, "queued")
	finish()
	westAgent.wait(eventlog.Restarted)
	h.expectEvents(2, "quiet east", "boot east", "quiet west", "boot west")
}

func TestUnreachableLeaseFallsBackToTheLocalBound(t *testing.T) {
	h := newHost(t)
	first, second := h.start("first"), h.start("second")
	a := h.startAgent(softRule + ", lease: {}")
	finish := first.occupy("ReportJob")
	first.grow()
	waiting := a.wait(eventlog.Waiting, "unit="+first.name, "waiting_for=the lease")
	second.grow()
	a.wait(eventlog.Waiting, "unit="+second.name, "waiting_for=a free slot")

	expectApart(t, waiting, a.wait(eventlog.Lease, "unit="+first.name, "held=false", "severity=WARN", "message~max_concurrent"), lease.UnreachableWait)
	a.expectState(second, "queued")
	finish()
	a.wait(eventlog.Waiting, "unit="+second.name, "waiting_for=the lease")
}
