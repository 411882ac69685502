// Package view lays out what the commands print. It does no I/O and reads no clock.
package view

import (
	"fmt"
	"time"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/display"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/workload"
)

const clockLayout = "2006-01-02 15:04:05"

// none fills a cell that has no value.
var none = display.Dim.Of("-")

func plain(format string, args ...any) display.Line {
	return display.Plain.Of(fmt.Sprintf(format, args...))
}

// size shows 0, which means off or unknown, as none.
func size(bytes uint64) display.Line {
	if bytes == 0 {
		return none
	}
	return display.Plain.Of(policy.FormatSize(bytes))
}

// roughly gives a duration in its two largest units.
func roughly(d time.Duration) string {
	switch d = max(d, 0); {
	case d >= 24*time.Hour:
		d = d.Round(time.Hour)
	case d >= time.Hour:
		d = d.Round(time.Minute)
	default:
		d = d.Round(time.Second)
	}
	return policy.FormatDuration(d)
}

// unitName tells a unit apart from others of its name.
func unitName(name, user, service string) string {
	if service != "" {
		name += "/" + service
	}
	if user != "" {
		name += " (" + user + ")"
	}
	return name
}

// Count gives "1 worker" or "2 workers".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Paused confirms a pause of unit, or of all units if it is empty.
func Paused(unit string, d time.Duration, now time.Time) display.Line {
	if unit == "" {
		unit = "all units"
	}
	return plain("Restarts of %s are paused for %s, until %s.", unit, policy.FormatDuration(d), now.Add(d).Format(clockLayout+" MST"))
}

// Progress is one step of a restart on demand.
func Progress(elapsed time.Duration, step string) display.Line {
	return display.Join(display.Dim.Of(fmt.Sprintf("%6.1fs  ", elapsed.Seconds())), display.Plain.Of(step))
}

// Notes is what the agent has added to its answer.
func Notes(style display.Style, outcome control.Outcome) (lines []display.Line) {
	for _, note := range outcome.Notes {
		lines = append(lines, style.Of(note))
	}
	return lines
}

var fateStyles = map[workload.Fate]display.Style{
	workload.Requeued: display.Yellow,
	workload.Parked:   display.Red,
	workload.Lost:     display.Red,
	workload.Unknown:  display.Dim,
}

var fateWords = map[workload.Fate]string{
	workload.Requeued: "cut short and requeued",
	workload.Parked:   "parked in the dead set",
	workload.Lost:     "LOST",
	workload.Unknown:  "fate unknown",
}

// CutJobs has a line for each job that is not known to have finished.
func CutJobs(jobs []workload.JobFate) (lines []display.Line) {
	for _, job := range jobs {
		if job.Fate != workload.Finished {
			lines = append(lines, fateStyles[job.Fate].Of(job.String()+": "+fateWords[job.Fate]))
		}
	}
	return lines
}
