package view

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/memkiller/memkiller/internal/blame"
	"github.com/memkiller/memkiller/internal/display"
	"github.com/memkiller/memkiller/internal/policy"
)

const (
	blameBarWidth = 10
	// progressRows keeps the live table short enough for any terminal.
	progressRows = 5
	// linesPatience is how long a session waits before it doubts the worker's log.
	linesPatience = 10 * time.Second
)

// Blame draws the result of a session: the ranked table, then the verdict.
func Blame(r blame.Report) []display.Line {
	var lines []display.Line
	if r.Runs > 0 {
		lines = append(blameTable(slices.Concat(r.Suspects, r.Others)), nil,
			display.Dim.Of(fmt.Sprintf("%s in %s; the low point of memory %s.", Count(r.Runs, "run"), roughly(r.Watched()), rise(r.Growth))))
	}
	for _, problem := range r.Problems {
		lines = append(lines, display.Yellow.Of(problem))
	}
	style := display.Yellow
	switch r.Verdict {
	case blame.VerdictLeak:
		style = display.Red
	case blame.VerdictNoLeak:
		style = display.Green
	case blame.VerdictTooLittleEvidence, blame.VerdictNoJobLines:
	}
	lines = append(lines, style.Of(r.Explanation))
	if a := r.Allocator; a != nil {
		lines = append(lines, display.Yellow.Of(strings.ToUpper(a.Problem[:1])+a.Problem[1:]+"."))
		if a.Fix != r.NextStep {
			lines = append(lines, plain("For that, %s.", a.Fix))
		}
	}
	if r.NextStep != "" {
		lines = append(lines, display.Join(display.Bold.Of("Next: "), plain("%s.", r.NextStep)))
	}
	return lines
}

// BlameProgress draws a session that is under way. Its first line can stand alone.
func BlameProgress(unit string, r blame.Report, total time.Duration) []display.Line {
	lines := []display.Line{display.Join(
		plain("Watching %s ", unit),
		display.Bar(r.Seconds/total.Seconds(), blameBarWidth, display.Green),
		plain(" %s of %s, %s", roughly(r.Watched()), policy.FormatDuration(total), Count(r.Runs, "run")),
	)}
	switch rows := slices.Concat(r.Suspects, r.Others); {
	case r.Runs > 0:
		lines = append(append(lines, nil), blameTable(rows[:min(len(rows), progressRows)])...)
	case r.Watched() >= linesPatience:
		lines = append(lines, display.Yellow.Of("No job lines so far. Is the worker idle, or its log level above info?"))
	}
	return append(lines, nil, display.Dim.Of("Ctrl-C prints what has been found."))
}

func blameTable(rows []blame.Suspect) []display.Line {
	table := display.Table{Columns: []display.Column{
		{Title: "CLASS"}, {Title: "RUNS", Right: true}, {Title: "LASTING", Right: true}, {},
		{Title: "PER RUN", Right: true}, {Title: "PEAK/RUN", Right: true}, {Title: "FINDING"},
	}}
	var most uint64 = 1
	for _, row := range rows {
		most = max(most, row.Lasting)
	}
	for _, row := range rows {
		style, words := finding(row)
		table.Row(
			style.Of(row.WorkerClass), display.Plain.Of(strconv.Itoa(row.Runs)), size(visible(row.Lasting)),
			display.Bar(float64(visible(row.Lasting))/float64(most), blameBarWidth, style),
			size(visible(row.LastingPerRun)), size(visible(row.PeakPerRun)), style.Of(words),
		)
	}
	return table.Lines()
}

func finding(row blame.Suspect) (display.Style, string) {
	switch row.Finding {
	case blame.FindingLeak:
		return display.Red, fmt.Sprintf("leak, %.0f%% sure", 100*row.Confidence)
	case blame.FindingUnclear:
		return display.Yellow, fmt.Sprintf("unclear, %.0f%% sure", 100*row.Confidence)
	case blame.FindingWarmUp:
		return display.Plain, "warm-up"
	case blame.FindingHog:
		return display.Plain, strings.TrimSuffix("hog, at "+row.At, ", at ")
	case blame.FindingHarmless:
	}
	return display.Dim, string(row.Finding)
}

// visible drops the crumbs that a fit leaves with every class.
func visible(bytes uint64) uint64 {
	if bytes < 1<<10 {
		return 0
	}
	return bytes
}

func rise(bytes int64) string {
	if bytes <= 0 {
		return "did not rise"
	}
	return "rose by " + policy.FormatSize(uint64(bytes))
}
