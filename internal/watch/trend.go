package watch

import (
	"slices"
	"time"
)

const (
	// keptFor is how long memory has to stay taken to count as kept. A job's peak that is over sooner is no growth.
	keptFor = 5 * time.Second
	// shortestTrend is the least time over which growth is judged. What is over sooner is taken for warming up.
	shortestTrend = 20 * time.Second
	// leastChange is the least that counts as a change of size, and not as noise.
	leastChange = 512 << 10
	// startShare says when growth began: when the first 16th of it had been taken.
	startShare = 16
	maxSamples = 64
)

// Trend is the sizes that a target has had since its workers last changed. Its zero value is ready for use.
type Trend struct{ samples []sample }

// sample is a size that holds until the next one.
type sample struct {
	at   time.Duration
	size int64
}

func (t *Trend) note(now time.Duration, size int64) {
	if n := len(t.samples); n > 0 && max(size-t.samples[n-1].size, t.samples[n-1].size-size) < leastChange {
		return
	}
	if len(t.samples) == maxSamples {
		t.thin(now)
	}
	t.samples = append(t.samples, sample{now, size})
}

// thin joins the two neighbours that are closest in time for their age.
func (t *Trend) thin(now time.Duration) {
	closeness := func(i int) float64 {
		return float64(t.samples[i+1].at-t.samples[i-1].at) / float64(now-t.samples[i].at+keptFor)
	}
	closest := 1
	for i := 2; i < len(t.samples)-1; i++ {
		if closeness(i) < closeness(closest) {
			closest = i
		}
	}
	t.samples[closest-1].size = min(t.samples[closest-1].size, t.samples[closest].size)
	t.samples = slices.Delete(t.samples, closest, closest+1)
}

// leastSince is the least size from an instant until now.
func (t *Trend) leastSince(since time.Duration) int64 {
	least := t.samples[len(t.samples)-1].size
	for _, s := range slices.Backward(t.samples) {
		least = min(least, s.size)
		if s.at <= since {
			break
		}
	}
	return least
}

// total is how far it stands above its least size.
func (t *Trend) total() int64 { return t.samples[len(t.samples)-1].size - t.leastSince(0) }

// settled says that no answer of lately will rise unless the size changes.
func (t *Trend) settled(now time.Duration) bool {
	return now-t.samples[len(t.samples)-1].at > shortestTrend
}

// lately is the memory that it has taken and kept in the second half of the time since it began to grow, and that half's length.
// A leak will take as much again, whatever its speed and however it comes in steps. A worker that warms up takes little in that half.
func (t *Trend) lately(now time.Duration) (grown int64, in time.Duration) {
	kept, least := t.leastSince(now-keptFor), t.leastSince(0)
	began := now
	for _, s := range slices.Backward(t.samples) {
		if s.size <= least+(kept-least)/startShare {
			break
		}
		began = s.at
	}
	if now-began < shortestTrend {
		return 0, 0
	}
	half := (now - began) / 2
	return kept - t.leastSince(now-half), half
}
