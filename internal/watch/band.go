package watch

import (
	"cmp"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/probe"
	"github.com/memkiller/memkiller/internal/restart"
)

const (
	// bandStep is the least distance from a worker's size to an edge that is not a limit.
	bandStep = 256 << 10
	// holdOff is how long a hovering worker's soft limit goes unwatched, and how
	// long a band stands that was widened because /proc did not confirm the probe.
	holdOff = 500 * time.Millisecond
)

// Crossing is a worker that has left its band, with the probe's own reading and clock. It is zero for any other reason to measure.
type Crossing struct {
	By *Process
	probe.Event
}

// Arm sets each worker's band for the sizes that were just read. It returns when to measure again
// because no event would come, or 0, and the error of a worker for which the probe has no room.
func Arm(kernel Kernel, limits *restart.Limits, hover *Hover, workers []*Process, s Sizes, crossing Crossing) (again time.Duration, full error) {
	soft := limits.Soft
	var delays []time.Duration
	if !kernel.HasProbe() || limits.Measure != policy.MeasureRSS {
		delays = append(delays, limits.CheckInterval)
	}
	if hover.blindUntil != 0 {
		soft, delays = 0, append(delays, max(hover.blindUntil-kernel.Now(), time.Millisecond))
	}
	for i, w := range workers {
		if !kernel.HasProbe() {
			break
		}
		band := limitBand(s.RSS[i], soft, limits.Hard)
		if limits.Measure != policy.MeasureRSS {
			band = shareBand(s.RSS[i], limitBand(s.Total, soft, limits.Hard).High, s.Total, len(workers))
		}
		if countsChildren(w.kind) {
			// The probe sees only the worker's own share of its size.
			own, _ := kernel.Memory(w.pid)
			size := s.RSS[i]
			if limits.Measure != policy.MeasureRSS {
				size = s.Total
			}
			band = shareBand(own.RSS, limitBand(size, soft, limits.Hard).High, size, len(workers))
			delays = append(delays, limits.CheckInterval)
		}
		if w == crossing.By {
			if wider := including(band, crossing.RSS); wider != band {
				band, delays = wider, append(delays, holdOff)
			}
		}
		full = cmp.Or(w.setBand(band), full)
		if w.polled {
			delays = append(delays, limits.CheckInterval)
		}
		// A worker that left the band before it was set, and then stood still, would cause no event.
		if memory, err := kernel.Memory(w.pid); err == nil && including(band, memory.RSS) != band {
			delays = append(delays, 10*time.Millisecond)
		}
	}
	slices.Sort(delays)
	return cmp.Or(delays...), full
}

// limitBand is the range in which a size passes no limit and does not fall back under the soft one.
func limitBand(size, soft, hard uint64) (band probe.Band) {
	if size <= hard {
		band.High = hard
	}
	switch {
	case soft == 0:
	case size <= soft:
		band.High = soft
	default:
		band.Low = soft + 1
	}
	return band
}

// shareBand lets each of a cgroup's workers grow by its share of the room up to a limit, which is 0 for none.
func shareBand(rss, limit, size uint64, workers int) probe.Band {
	if limit == 0 {
		return probe.Band{}
	}
	return probe.Band{High: rss + max((limit-size)/uint64(workers), bandStep)}
}

// including widens a band to hold a size, with a step to spare.
func including(band probe.Band, size uint64) probe.Band {
	if band.High != 0 && size > band.High {
		band.High = size + bandStep
	}
	if size < band.Low {
		band.Low = size - min(size, bandStep)
	}
	return band
}
