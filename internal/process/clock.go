package process

import (
	"time"

	"golang.org/x/sys/unix"
)

func readClock(clock int32) time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(clock, &now) // cannot fail with a valid clock
	return time.Duration(now.Nano())
}

// Now reads the monotonic clock, on which the probe stamps its events. It stands still while the host is suspended.
func Now() time.Duration { return readClock(unix.CLOCK_MONOTONIC) }

// WallTime gives an instant of the monotonic clock by today's wall clock. Zero stays zero.
func WallTime(at time.Duration) time.Time {
	if at == 0 {
		return time.Time{}
	}
	return time.Now().Round(0).Add(at - Now())
}

// Age is the time since the process or thread started.
func Age(id ID) time.Duration { return readClock(unix.CLOCK_BOOTTIME) - id.Started }

// StartTime is its start by today's wall clock.
func StartTime(id ID) time.Time { return time.Now().Round(0).Add(-Age(id)) }

// Born is its start on the monotonic clock. It is early by any suspend since then, and never 0.
func Born(id ID) time.Duration {
	if id.Started == 0 {
		return Now() // gVisor does not say
	}
	// In this order a delay between the two readings cannot pass for a suspend.
	boot := readClock(unix.CLOCK_BOOTTIME)
	suspended := max(boot-Now(), 0)
	return max(id.Started-suspended, 1)
}
