package view

import (
	"math"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/display"
	"github.com/memkiller/memkiller/internal/policy"
)

const (
	// Growth is fitted over many more samples than are drawn, to see past the garbage collector's sawtooth.
	fittedSamples = 300
	drawnSamples  = 30
	leastSamples  = 3
	// steadyRate is the growth, in bytes a minute, below which no time is forecast.
	steadyRate = 64 << 10
	// sparkRange is the least difference in size that takes the sparkline's full height.
	sparkRange = 8 << 20
)

// Trends remembers the recent sizes of units for "status --watch". Its zero value is empty.
type Trends struct {
	units map[string]series
}

type series struct {
	restarts int
	pids     []int
	at       []time.Time
	sizes    []float64
}

// Add samples every unit. A unit's samples start again once its workers are replaced.
func (t *Trends) Add(s control.Status, now time.Time) {
	units := make(map[string]series, len(s.Units))
	for _, u := range s.Units {
		name := unitName(u.Name, u.User, u.Service)
		var pids []int
		for _, w := range u.Workers {
			pids = append(pids, w.PID)
		}
		slices.Sort(pids)
		past := t.units[name]
		if past.restarts != u.Restarts || !slices.Equal(past.pids, pids) {
			past = series{restarts: u.Restarts, pids: pids}
		}
		past.at, past.sizes = last(append(past.at, now), fittedSamples), last(append(past.sizes, float64(u.Size)), fittedSamples)
		units[name] = past
	}
	t.units = units
}

func last[T any](values []T, n int) []T {
	return values[max(0, len(values)-n):]
}

// line is the unit's sparkline and forecast, or nil if it has no samples.
func (t *Trends) line(u control.Unit) display.Line {
	if t == nil || len(u.Workers) == 0 {
		return nil
	}
	s := t.units[unitName(u.Name, u.User, u.Service)]
	return plain("%-*s  %s", drawnSamples, display.Sparkline(last(s.sizes, drawnSamples), sparkRange), s.forecast(u))
}

func (s series) forecast(u control.Unit) string {
	if len(s.sizes) < leastSamples {
		return "measuring growth"
	}
	rate := s.bytesPerMinute()
	amount := policy.FormatSize(uint64(math.Abs(rate))) + "/min"
	if rate <= -steadyRate {
		return "-" + amount
	}
	if rate < steadyRate {
		return "steady"
	}
	name, limit := "hard", u.HardLimit
	if u.SoftLimit >= u.Size && (u.HardLimit == 0 || u.SoftLimit < u.HardLimit) {
		name, limit = "soft", u.SoftLimit
	}
	if limit < u.Size {
		return "+" + amount
	}
	const year = 365 * 24 * 60
	minutes := float64(limit-u.Size) / rate
	if minutes > year {
		return "+" + amount
	}
	return "+" + amount + ", " + name + " limit in " + roughly(time.Duration(minutes*float64(time.Minute)))
}

// bytesPerMinute is the slope of the least-squares line through the samples.
func (s series) bytesPerMinute() float64 {
	var sumX, sumY, sumXX, sumXY float64
	for i, at := range s.at {
		x, y := at.Sub(s.at[0]).Minutes(), s.sizes[i]-s.sizes[0]
		sumX, sumY, sumXX, sumXY = sumX+x, sumY+y, sumXX+x*x, sumXY+x*y
	}
	n := float64(len(s.at))
	return (n*sumXY - sumX*sumY) / (n*sumXX - sumX*sumX)
}
