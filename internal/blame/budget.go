package blame

import (
	"context"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// restPerWork holds a budget to a tenth of a core.
const restPerWork = 9

// Budget bounds the CPU time of the sweeps of all sessions that share it. The agent outranks the
// workers and systemd, so on a slow host its sweeps could starve the restart that they explain.
type Budget struct {
	// turn is full during a sweep and the rest that follows it.
	turn    chan struct{}
	cpuTime func() time.Duration
}

// NewBudget returns a budget of a tenth of a core.
func NewBudget() *Budget { return &Budget{turn: make(chan struct{}, 1), cpuTime: threadCPUTime} }

// spend runs work once the rest after the last work is over, unless the context ends first.
func (b *Budget) spend(ctx context.Context, work func() error) error {
	select {
	case b.turn <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	before := b.cpuTime()
	err := work()
	time.AfterFunc(restPerWork*(b.cpuTime()-before), func() { <-b.turn })
	return err
}

func threadCPUTime() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &used) // It fails only on a bad clock or address.
	return time.Duration(used.Nano())
}
