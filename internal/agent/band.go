package agent

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/probe"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/restart"
)

const (
	// bandStep is the least distance from a worker's size to an edge that is not a limit.
	bandStep = 256 << 10
	// holdOff is how long a hovering worker's soft limit goes unwatched, and how
	// long a band stands that was widened because /proc did not confirm the probe.
	holdOff = 500 * time.Millisecond
	// A worker hovers from its hoverDips'th dip, each within hoverCalm of the last.
	hoverDips = 3
	hoverCalm = 5 * time.Second
)

// hover follows a worker that keeps crossing its soft limit, so that it costs neither CPU nor log lines.
type hover struct {
	dips    int
	lastDip restart.Time
	// blindUntil is set while the soft limit is not watched.
	blindUntil restart.Time
}

func (h *hover) hovering() bool { return h.dips >= hoverDips }

// noteDip says whether the unit has been under its soft limit since it was last measured.
func (a *agent) noteDip(u *unit, soft uint64, rss []uint64, why occasion) bool {
	h, now := &u.hover, process.Now()
	// Nobody was looking, and a hovering worker most likely dipped.
	dipped := h.blindUntil != 0
	if now >= h.blindUntil {
		h.blindUntil = 0
	}
	w := why.rang
	if w == nil {
		return dipped
	}
	// The probe's count may trail /proc, so a reading just under the limit is a dip only after one over it.
	fell := why.bell.RSS < w.band.Low && (w.lastBell > soft || why.bell.RSS+bandStep < soft)
	w.lastBell = why.bell.RSS
	if !fell {
		return dipped
	}
	if now-h.lastDip > hoverCalm && !h.hovering() {
		h.dips = 0
	}
	h.dips, h.lastDip = h.dips+1, now
	if h.hovering() {
		h.blindUntil = now + holdOff
	}
	if h.dips == hoverDips {
		a.tell(u, newEntry(eventlog.Info, eventlog.Hovering, u.name()+" hovers at its soft limit; its crossings are not logged until it settles"))
		a.awaitCalm(u)
	}
	for i, other := range u.workers {
		if other != w && rss[i] > soft {
			return false
		}
	}
	return true
}

func (a *agent) awaitCalm(u *unit) {
	if left := u.hover.lastDip + hoverCalm - process.Now(); left > 0 {
		a.after(left, func() { a.awaitCalm(u) })
		return
	}
	u.hover.dips = 0
	if m := a.machine.Unit(u.id); m != nil && m.State() == restart.Grace {
		a.tellGrace(u, restart.Action{Size: m.Size, Limit: m.Limits.Soft, Wait: (m.Deadline() - process.Now()).Round(time.Second)})
	}
}

// arm sets each worker's band, and the unit's timer where events are not enough.
func (a *agent) arm(u *unit, m *restart.Unit, workers []*worker, s sizes, why occasion) {
	limits := &m.Limits
	soft := limits.Soft
	var delays []time.Duration
	// The queue is served largest first, so the sizes in it must not go stale.
	if a.probe == nil || limits.Measure != policy.MeasureRSS || m.Waiting == restart.ForSlot || m.Waiting == restart.ForPause {
		delays = append(delays, limits.CheckInterval)
	}
	if u.hover.blindUntil != 0 {
		soft, delays = 0, append(delays, max(u.hover.blindUntil-process.Now(), time.Millisecond))
	}
	for i, w := range workers {
		if a.probe == nil || a.workers[w.PID] != w {
			continue
		}
		band := limitBand(s.rss[i], soft, limits.Hard)
		if limits.Measure != policy.MeasureRSS {
			band = shareBand(s.rss[i], limitBand(s.unit, soft, limits.Hard).High, s.unit, len(workers))
		}
		if w == why.rang {
			if wider := including(band, why.bell.RSS); wider != band {
				band, delays = wider, append(delays, holdOff)
			}
		}
		if !a.setBand(w, band) {
			delays = append(delays, limits.CheckInterval)
		}
		// A worker that left the band before it was set, and then stood still, would never ring.
		if memory, err := process.ReadMemory(w.PID); err == nil && including(band, memory.RSS) != band {
			delays = append(delays, 10*time.Millisecond)
		}
	}
	slices.Sort(delays)
	a.recheckIn(u, cmp.Or(delays...))
}

func (a *agent) setBand(w *worker, band probe.Band) bool {
	if a.probe == nil {
		return false
	}
	err := a.probe.Watch(w.PID, band)
	if err != nil && !w.unwatched {
		a.tell(w.unit, newEntry(eventlog.Warn, eventlog.Polling, fmt.Sprintf("polling worker %d at check_interval: %v", w.PID, err)))
	}
	w.band, w.unwatched = band, err != nil
	return err == nil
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
