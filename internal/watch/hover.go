package watch

import "time"

// A worker hovers from its hoverDips'th dip, each within hoverCalm of the last.
const (
	hoverDips = 3
	hoverCalm = 5 * time.Second
)

// Hover follows a target that keeps crossing its soft limit, so that it costs neither CPU nor log lines.
type Hover struct {
	dips    int
	lastDip time.Duration
	// blindUntil is set while the soft limit is not watched.
	blindUntil time.Duration
}

// Hovering lasts until Settle ends it.
func (h *Hover) Hovering() bool { return h.dips >= hoverDips }

// Note takes a reading. It says whether the target has been under its soft limit since the last one, and whether it has just begun to hover.
func (h *Hover) Note(now time.Duration, soft uint64, workers []*Process, rss []uint64, crossing Crossing) (dipped, began bool) {
	// Nobody was looking, and a hovering worker most likely dipped.
	dipped = h.blindUntil != 0
	if now >= h.blindUntil {
		h.blindUntil = 0
	}
	w := crossing.By
	if w == nil {
		return dipped, false
	}
	// The probe's count may trail /proc, so a reading just under the limit is a dip only after one over it.
	fell := crossing.RSS < w.band.Low && (w.lastCrossing > soft || crossing.RSS+bandStep < soft)
	w.lastCrossing = crossing.RSS
	if !fell {
		return dipped, false
	}
	if now-h.lastDip > hoverCalm && !h.Hovering() {
		h.dips = 0
	}
	h.dips, h.lastDip = h.dips+1, now
	if h.Hovering() {
		h.blindUntil = now + holdOff
	}
	for i, other := range workers {
		if other != w && rss[i] > soft {
			return false, h.dips == hoverDips
		}
	}
	return true, h.dips == hoverDips
}

// Settle ends the hovering if the last dip is long enough ago, and otherwise says how long is left.
func (h *Hover) Settle(now time.Duration) (left time.Duration) {
	left = max(h.lastDip+hoverCalm-now, 0)
	if left == 0 {
		h.dips = 0
	}
	return left
}
