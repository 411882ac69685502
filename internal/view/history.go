package view

import (
	"cmp"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/memkiller/memkiller/internal/culprit"
	"github.com/memkiller/memkiller/internal/display"
	"github.com/memkiller/memkiller/internal/history"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	// shownClasses is how many classes of running jobs a row names; --json has them all.
	shownClasses = 3
	// historyWidth bounds every line, and unitWidth is what the other columns leave of that.
	historyWidth = 120
	unitWidth    = 26
)

// The reasons that a row treats apart.
const reasonOOMGuard, reasonStandbyDone = "oom_guard", "standby_done"

var causes = map[string]string{
	"rss_memory_soft_limit": "soft limit",
	"rss_memory_hard_limit": "hard limit",
	"max_age":               "max age",
	"oom_kill":              "OOM kill",
	"killed_or_crashed":     "crash or KILL",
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
		{Title: "DRAIN", Right: true}, {Title: "OUTCOME"},
	}}}
}

// Add appends a restart.
func (h *History) Add(r history.Record) {
	h.count++
	h.summary.add(&r)
	text, name, limit := display.Plain.Of, unitName(cmp.Or(r.Container, r.Unit), r.User, ""), r.Limit
	if r.Reason == reasonOOMGuard {
		limit = 0 // it is a ceiling, under which there is more than the worker
	}
	short := display.Shorten(name, unitWidth)
	h.table.Row(text(r.Time.In(h.zone).Format(clockLayout)), text(short), text(causeWords(r.Reason)),
		size(r.Size), size(limit), size(r.SizeAfter), drainTime(r), outcome(r))
	for _, line := range CutJobs(r.Jobs) {
		h.note(line)
	}
	if r.Culprit != nil {
		h.note(display.Bold.Of(culprit.Sentence(r.Culprit)))
	}
	if short != name {
		h.note(display.Dim.Of(name))
	}
	for _, remark := range remarks(&r) {
		h.note(display.Dim.Of(remark))
	}
	ending := "id " + cmp.Or(r.CorrelationID, "unknown")
	if r.WorkerAge != 0 {
		ending = "up " + roughly(r.WorkerAge) + "; " + ending
	}
	h.note(display.Join(jobs(&r), display.Dim.Of(ending)))
}

func (h *History) note(line display.Line) {
	lead := "└─ "
	for _, part := range display.Wrap(line, historyWidth-len("   ")) {
		h.table.Note(display.Join(display.Dim.Of(lead), part))
		lead = "   "
	}
}

// remarks has what only some records tell.
func remarks(r *history.Record) (all []string) {
	say := func(applies bool, remark string) {
		if applies {
			all = append(all, remark)
		}
	}
	say(r.Killed, "a worker outlived kill_after, and was sent KILL")
	say(r.Process != "", "the OOM killer killed "+r.Process)
	say(r.EndedBy != "" && r.EndedBy != r.Reason && r.Process == "", "during the drain a worker crashed, or was killed by someone else")
	say(r.Cause != "", r.Cause)
	if r.Reason == reasonOOMGuard && r.Limit != 0 {
		ceiling := "a ceiling of " + policy.FormatSize(r.Limit) + ", with all else under it"
		say(r.Free != 0, policy.FormatSize(r.Free)+" was left of "+ceiling)
		say(r.Free == 0, "it was near "+ceiling)
	}
	say(r.OutOfMemory, "a worker took the last of its memory")
	say(r.Standby != "", r.Standby+" stood by")
	say(r.Headroom != 0, policy.FormatSize(r.Headroom)+" of headroom")
	for _, suspect := range r.Suspects {
		say(true, "suspect "+suspect.WorkerClass+" kept "+policy.FormatSize(suspect.Lasting)+" in "+Count(suspect.Runs, "run"))
	}
	return all
}

// Len counts the restarts.
func (h *History) Len() int {
	return h.count
}

// All yields the table's lines, and then the summary.
func (h *History) All() iter.Seq[display.Line] {
	return func(yield func(display.Line) bool) {
		var summary []display.Line
		for _, line := range h.summary.lines() {
			summary = append(summary, display.Wrap(line, historyWidth)...)
		}
		for _, part := range []iter.Seq[display.Line]{h.table.All(), slices.Values(summary)} {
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
	text += " on record."
	if !filter.DryRuns {
		text += " --dry-run adds those that a dry run left out."
	}
	return text
}

func causeWords(reason string) string { return cmp.Or(causes[reason], reason) }

// jobs begins a row's last line: "1 requeued, 2 finished: MailJob×2, ExportJob; ".
func jobs(r *history.Record) display.Line {
	var parts []string
	for _, fate := range slices.Backward(workload.Fates) {
		if n := r.Count(fate); n > 0 {
			parts = append(parts, strconv.Itoa(n)+" "+string(fate))
		}
	}
	text, style := strings.Join(parts, ", "), display.Plain
	if r.Count(workload.Lost)+r.Count(workload.Parked) > 0 {
		style = display.Red
	}
	switch {
	case r.Outcome == history.OutcomeOtherProcess:
		return nil
	case text != "" && r.LacksFates():
		text += ", and perhaps more: " + classes(r)
	case text != "":
		text += ": " + classes(r)
	case len(r.RunningJobs) > 0:
		text = "running " + classes(r)
	case r.RunningJobs != nil && (r.DryRun || !r.LacksFates()):
		text, style = "no job was running", display.Dim
	case r.LacksFates():
		text, style = "its jobs are unknown", display.Yellow
	default:
		return nil
	}
	return style.Of(strings.TrimSuffix(text, ": ") + "; ")
}

func drainTime(r history.Record) display.Line {
	d := r.DrainTime
	if r.DryRun || isOtherEnd(&r) && d == 0 || r.Outcome == history.OutcomeOtherProcess {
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
		return display.Red.Of("one died")
	case r.Killed, r.EndedBy != "":
		return display.Red.Of(r.Outcome)
	case r.DryRun:
		return display.Dim.Of("dry run")
	case r.Outcome == "failed", r.Outcome == history.OutcomeDied:
		return display.Red.Of(r.Outcome)
	case r.Outcome == "restarted":
		return display.Green.Of(r.Outcome)
	}
	return display.Plain.Of(r.Outcome)
}

// isOtherEnd says that a worker has ended, and has not been restarted by the agent.
func isOtherEnd(r *history.Record) bool {
	return r.Outcome == history.OutcomeDied || r.Outcome == history.OutcomeEnded || r.Reason == reasonStandbyDone
}

// classes names the most frequent ones: "MailJob×3, ExportJob".
func classes(r *history.Record) string {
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
		more, t.class = more-t.jobs, cmp.Or(t.class, "unnamed")
		if t.jobs > 1 {
			t.class += "×" + strconv.Itoa(t.jobs)
		}
		names = append(names, t.class)
	}
	if more > 0 {
		names = append(names, strconv.Itoa(more)+" more")
	}
	return strings.Join(names, ", ")
}
