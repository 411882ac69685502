package watch

import (
	"slices"
	"time"
)

const (
	// leastGrowth is the least that counts as growth, and not as noise.
	leastGrowth = 512 << 10
	keptMarks   = 16
)

// growth follows the anonymous memory of one worker, from the readings that the agent takes anyway.
type growth struct {
	// lowest is the least size seen.
	lowest uint64
	// marks are the latest sizes that were higher than all before them.
	marks []mark
}

type mark struct {
	at   time.Duration
	size uint64
}

// note takes a reading, and says whether the worker has grown or has given back a good part.
func (g *growth) note(now time.Duration, size uint64, window time.Duration) (grown, shrunk bool) {
	if len(g.marks) == 0 {
		g.lowest, g.marks = size, []mark{{now, size}}
		return false, false
	}
	g.lowest = min(g.lowest, size)
	n := len(g.marks)
	switch top := g.marks[n-1].size; {
	case size < top-top/8:
		g.marks = append(g.marks[:0], mark{now, size})
		return false, true
	case size < top+leastGrowth:
		return false, false
	case n > 1 && now-g.marks[n-2].at < window/4:
		g.marks = g.marks[:n-1]
	case n == keptMarks:
		g.marks = slices.Delete(g.marks, 0, 1)
	}
	g.marks = append(g.marks, mark{now, size})
	return true, false
}

// total is how far it has grown in all.
func (g *growth) total() uint64 { return g.marks[len(g.marks)-1].size - g.lowest }

// rate is in bytes a second: the lesser of those in two spans, one after the other and each at least a window long.
// So one burst is no rate. It is 0 for a worker that has stood still for twice as long as its last span.
func (g *growth) rate(now, window time.Duration) float64 {
	before := func(later mark) (mark, bool) {
		for _, m := range slices.Backward(g.marks) {
			if m.at <= later.at-window {
				return m, true
			}
		}
		return mark{}, false
	}
	between := func(a, b mark) float64 { return float64(b.size-a.size) / (b.at - a.at).Seconds() }
	last := g.marks[len(g.marks)-1]
	middle, hasMiddle := before(last)
	first, hasFirst := before(middle)
	if !hasMiddle || !hasFirst || now-last.at > 2*(last.at-middle.at) {
		return 0
	}
	return min(between(first, middle), between(middle, last))
}
