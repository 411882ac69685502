package view

import (
	"cmp"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/memkiller/memkiller/internal/display"
	"github.com/memkiller/memkiller/internal/history"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/workload"
)

// shownClasses is how many classes of running jobs a row names; --json has them all.
const shownClasses = 3

var causes = map[string]string{
	"rss_memory_soft_limit": "soft limit",
	"rss_memory_hard_limit": "hard limit",
	"max_age":               "max age",
	"oom_kill":              "OOM kill",
	"killed_or_crashed":     "killed or crashed",
	"oom_guard":             "OOM guard",
	"standby_done":          "standby done",
}

// History is the table of restarts. It keeps only the text of each record.
type History struct {
	zone    *time.Location
	table   display.Table
	count   int
	summary summary
}

// NewHistory returns an empty table that shows times in zone.
func NewHistory(zone *time.Location) *History {
	return &History{zone: zone, table: display.Table{Columns: []display.Column{
		{Title: "TIME"}, {Title: "UNIT"}, {Title: "CAUSE"},
		{Title: "SIZE", Right: true}, {Title: "LIMIT", Right: true}, {Title: "AFTER", Right: true},
		{Title: "AGE", Right: true}, {Title: "DRAIN", Right: true}, {Title: "OUTCOME"}, {Title: "RUNNING JOBS"},
		{Title: "FATES"}, {Title: "CORRELATION ID"},
	}}}
}

// Add appends a restart.
func (h *History) Add(r history.Record) {
	h.count++
	text := display.Plain.Of
	h.table.Row(text(r.Time.In(h.zone).Format(clockLayout)), text(unitName(cmp.Or(r.Container, r.Unit), r.User, "")), text(causeWords(r.Reason)),
		size(r.Size), size(r.Limit), size(r.SizeAfter), text(roughly(r.WorkerAge)), drainTime(r), outcome(r), jobs(r), fates(&r), display.Dim.Of(r.CorrelationID))
	h.summary.add(&r)
	for _, line := range CutJobs(r.Jobs) {
		h.table.Note(display.Join(display.Dim.Of("└─ "), line))
	}
	if r.Process != "" {
		h.table.Note(display.Dim.Of("└─ the OOM killer killed " + r.Process))
	}
	if r.OutOfMemory {
		h.table.Note(display.Dim.Of("└─ a worker took the last of its memory"))
	}
	if r.Standby != "" {
		h.table.Note(display.Dim.Of("└─ " + r.Standby + " stood by"))
	}
	if r.Headroom != 0 {
		h.table.Note(display.Dim.Of("└─ " + policy.FormatSize(r.Headroom) + " of headroom"))
	}
	for _, suspect := range r.Suspects {
		h.table.Note(display.Dim.Of("└─ suspect " + suspect.WorkerClass + " kept " + policy.FormatSize(suspect.Lasting) + " in " + Count(suspect.Runs, "run")))
	}
}

// Len counts the restarts.
func (h *History) Len() int {
	return h.count
}

// All yields the table's lines, and then the summary.
func (h *History) All() iter.Seq[display.Line] {
	return func(yield func(display.Line) bool) {
		for _, part := range []iter.Seq[display.Line]{h.table.All(), slices.Values(h.summary.lines())} {
			for line := range part {
				if !yield(line) {
					return
				}
			}
		}
	}
}

// NoHistory is the answer where a filter selects nothing.
func NoHistory(filter history.Filter) string {
	text := "No restarts"
	if filter.Unit != "" {
		text += " of " + filter.Unit
	}
	if !filter.Since.IsZero() {
		text += " since " + filter.Since.Local().Format(clockLayout)
	}
	if !filter.Until.IsZero() {
		text += " until " + filter.Until.Local().Format(clockLayout)
	}
	if text += " on record."; !filter.DryRuns {
		text += " --dry-run adds those that a dry run left out."
	}
	return text
}

func causeWords(reason string) string { return cmp.Or(causes[reason], reason) }

func fates(r *history.Record) display.Line {
	if r.Jobs == nil || len(r.Jobs)+len(r.FatesOmitted) == 0 {
		return none
	}
	var parts []string
	style := display.Plain
	for _, fate := range workload.Fates {
		if n := r.Count(fate); n > 0 {
			parts = append(parts, strconv.Itoa(n)+" "+string(fate))
		}
	}
	if r.Count(workload.Lost)+r.Count(workload.Parked) > 0 {
		style = display.Red
	}
	return style.Of(strings.Join(parts, ", "))
}

func drainTime(r history.Record) display.Line {
	d := r.DrainTime
	if r.DryRun || r.Outcome == history.OutcomeDied || r.Outcome == history.OutcomeOtherProcess {
		return none
	}
	if d >= time.Minute {
		return display.Plain.Of(roughly(d))
	}
	return display.Plain.Of(strconv.FormatFloat(d.Seconds(), 'f', 1, 64) + "s")
}

func outcome(r history.Record) display.Line {
	switch {
	case r.Outcome == history.OutcomeOtherProcess:
		return display.Red.Of("a process died")
	case r.Killed:
		return display.Red.Of(r.Outcome + " after KILL")
	case r.EndedBy != "" && r.Outcome != history.OutcomeDied:
		return display.Red.Of(r.Outcome + ", " + causeWords(r.EndedBy))
	case r.DryRun:
		return display.Dim.Of("dry run")
	case r.Outcome == "failed", r.Outcome == history.OutcomeDied:
		return display.Red.Of(r.Outcome)
	case r.Outcome == "restarted":
		return display.Green.Of(r.Outcome)
	}
	return display.Plain.Of(r.Outcome)
}

// jobs names the most frequent classes: "MailJob×3, ExportJob".
func jobs(r history.Record) display.Line {
	if r.Outcome == history.OutcomeOtherProcess {
		return none
	}
	if r.RunningJobs == nil {
		return display.Dim.Of("unknown")
	}
	if len(r.RunningJobs) == 0 {
		return display.Dim.Of("none")
	}
	type tally struct {
		class string
		jobs  int
	}
	tallies := make([]tally, 0, 8)
	for _, job := range r.RunningJobs {
		i := slices.IndexFunc(tallies, func(t tally) bool { return t.class == job.Class })
		if i < 0 {
			i, tallies = len(tallies), append(tallies, tally{class: job.Class})
		}
		tallies[i].jobs++
	}
	slices.SortStableFunc(tallies, func(a, b tally) int { return b.jobs - a.jobs })

	more := len(r.RunningJobs) + r.JobsOmitted
	names := make([]string, 0, shownClasses+1)
	for _, t := range tallies[:min(len(tallies), shownClasses)] {
		more -= t.jobs
		if t.jobs > 1 {
			t.class += "×" + strconv.Itoa(t.jobs)
		}
		names = append(names, t.class)
	}
	if more > 0 {
		names = append(names, strconv.Itoa(more)+" more")
	}
	return display.Plain.Of(strings.Join(names, ", "))
}
