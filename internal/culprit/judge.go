package culprit

import (
	"cmp"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/rubystack"
	"github.com/memkiller/memkiller/internal/workload"
)

// This file says which thread has taken a worker's memory. It does no I/O.

const (
	// leastSpike is the least growth that is named, and leastRate, in bytes a second, what tells a spike from a leak.
	// The thread that touches new memory during a slow leak is only the busiest, and seldom the one that leaks.
	leastSpike = 32 << 20
	leastRate  = 256 << 10
	// A culprit has taken leadFactor times as much as the next, and a tenth of its worker's size.
	leadFactor     = 3
	leastSizeShare = 0.1
	// It has also taken half of the worker's growth meanwhile or, where that is not known, a third of its size.
	// More cannot be asked, since the other threads are the first to touch many of the pages that Ruby adds for its objects.
	leastGrowthShare  = 0.5
	leastShareUnknown = 1.0 / 3
	// leastFileShare is how much of a thread's growth must be in one file, where its job is not known.
	leastFileShare = 2.0 / 3
)

// taker is a thread with the memory that it has taken.
type taker struct {
	tid int
	job workload.Job
	// since is when its job started, or when it was first seen to grow.
	since time.Duration
	// own is in the worker, and subprocess in what it has started.
	own, subprocess int64
	// workerBefore is the worker's size when it began to grow, or 0.
	workerBefore int64
}

func (t taker) grown() int64 { return t.own + t.subprocess }

// reading is a worker at one moment.
type reading struct {
	at   time.Duration
	size int64
	// takers has the greediest first.
	takers []taker
}

func (r reading) sorted() reading {
	slices.SortStableFunc(r.takers, func(a, b taker) int { return cmp.Compare(b.grown(), a.grown()) })
	return r
}

// with adds the threads for which the probe knows no job. It may have missed the start of one, which must still count against the others.
func (r reading) with(byFaults []taker) reading {
	counted := r.takers
	for _, other := range byFaults {
		if !slices.ContainsFunc(counted, func(t taker) bool { return t.tid == other.tid }) {
			r.takers = append(r.takers, other)
		}
	}
	return r
}

// standsOut says whether the first taker alone explains the worker's size.
func (r reading) standsOut() bool {
	if len(r.takers) == 0 {
		return false
	}
	top := r.takers[0]
	grown, size := float64(top.grown()), float64(r.size+top.subprocess)
	switch {
	case grown < leastSpike, grown < leastRate*(r.at-top.since).Seconds(), grown < leastSizeShare*size:
		return false
	case len(r.takers) > 1 && top.grown() < leadFactor*r.takers[1].grown():
		return false
	case top.workerBefore == 0:
		return grown >= leastShareUnknown*size
	}
	return grown >= leastGrowthShare*(size-float64(top.workerBefore))
}

// place is a stack at which a thread has been seen, with a measure of what it took there.
type place struct {
	frames []rubystack.Frame
	weight int64
}

// places holds those of one thread, by their first frame in the app.
type places map[rubystack.Frame]place

// maxPlaces bounds them, since a worker's code is untrusted.
const maxPlaces = 64

func (p places) add(frames []rubystack.Frame, weight int64) {
	at, _ := rubystack.AppFrame(frames) // all stacks outside the app count as one
	if known, seen := p[at]; seen || len(p) < maxPlaces {
		p[at] = place{frames: frames, weight: known.weight + weight}
	}
}

// heaviest prefers a place in the app whose line is known, and says which share of the weight its file has.
func (p places) heaviest() (best place, share float64) {
	var bestAt rubystack.Frame
	var total, ofFile int64
	rank := func(at rubystack.Frame, weight int64) int64 {
		if at.Line == 0 {
			return weight / leadFactor
		}
		return weight
	}
	for at, candidate := range p {
		total += candidate.weight
		if best.frames == nil || rank(at, candidate.weight) > rank(bestAt, best.weight) {
			best, bestAt = candidate, at
		}
	}
	for at, candidate := range p {
		if at.Path == bestAt.Path {
			ofFile += candidate.weight
		}
	}
	return best, float64(ofFile) / float64(max(total, 1))
}
