package blame

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// sweepsInAMinute counts each worker's sweeps under one budget, where a sweep keeps a CPU busy for cost.
func sweepsInAMinute(t *testing.T, workers int, cost time.Duration) []int {
	t.Helper()
	began := time.Now()
	budget := NewBudget()
	budget.cpuTime = func() time.Duration { return time.Since(began) }
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute-time.Nanosecond)
	defer cancel()
	sweeps := make([]int, workers)
	var routines sync.WaitGroup
	for i := range sweeps {
		routines.Go(func() {
			for ; ctx.Err() == nil; pause(ctx) {
				_ = budget.spend(ctx, func() error {
					sweeps[i]++
					time.Sleep(cost)
					return nil
				})
			}
		})
	}
	routines.Wait()
	return sweeps
}

func TestABudgetSharesATenthOfACoreEvenly(t *testing.T) {
	for name, c := range map[string]struct {
		workers int
		cost    time.Duration
		want    int
	}{
		"a cluster on a fast host is not held up": {maxWorkers, 4 * time.Millisecond, 294},
		"one worker on a slow host":               {1, 100 * time.Millisecond, 60},
		"many workers on a fast host":             {15, 4 * time.Millisecond, 100},
		"many workers on a slow host":             {15, 100 * time.Millisecond, 4},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				for _, got := range sweepsInAMinute(t, c.workers, c.cost) {
					if got < c.want || got > c.want+1 {
						t.Fatalf("a worker was swept %d times, want %d", got, c.want)
					}
				}
			})
		})
	}
}

func TestASessionThatEndsDoesNotWaitForItsBudget(t *testing.T) {
	budget := NewBudget()
	budget.turn <- struct{}{}
	ctx, end := context.WithCancelCause(t.Context())
	end(errExited)
	if err := budget.spend(ctx, func() error { return nil }); !errors.Is(err, errExited) {
		t.Errorf("got %v", err)
	}
}
