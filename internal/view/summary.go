package view

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/memkiller/memkiller/internal/display"
	"github.com/memkiller/memkiller/internal/history"
	"github.com/memkiller/memkiller/internal/workload"
)

// summary counts the rows of a history.
type summary struct {
	restarts, deaths, dryRuns byCause
	// classes counts the rows by the class that has caused them.
	classes byCause
	// otherVictims counts the OOM kills that took no worker.
	otherVictims int
	fates        map[workload.Fate]int
	// unaccounted counts the rows that may have had jobs, and list no fates.
	unaccounted int
}

type byCause map[string]int

func (s *summary) add(r *history.Record) {
	if s.fates == nil {
		s.restarts, s.deaths, s.dryRuns, s.fates = byCause{}, byCause{}, byCause{}, map[workload.Fate]int{}
		s.classes = byCause{}
	}
	if class := r.Blamed(); class != "" && !r.DryRun {
		s.classes[class]++
	}
	switch {
	case r.DryRun:
		s.dryRuns[r.Reason]++
		return
	case r.Outcome == history.OutcomeOtherProcess:
		s.otherVictims++
		return
	case isOtherEnd(r):
		s.deaths[r.Reason]++
	default:
		s.restarts[r.Reason]++
	}
	for _, fate := range workload.Fates {
		s.fates[fate] += r.Count(fate)
	}
	if r.LacksFates() {
		s.unaccounted++
	}
}

func (s *summary) lines() []display.Line {
	lines := []display.Line{nil, display.Plain.Of(s.restarts.words("restart", ""))}
	if len(s.deaths) > 0 {
		lines = append(lines, display.Plain.Of(s.deaths.words("other end", " of a worker")))
	}
	if s.otherVictims > 0 {
		lines = append(lines, display.Red.Of(Count(s.otherVictims, "OOM kill")+" of a process that is no worker."))
	}
	if len(s.dryRuns) > 0 {
		lines = append(lines, display.Plain.Of(s.dryRuns.words("restart", " left out by a dry run")))
	}
	// With no job to count, "0 lost" would also speak for the kinds whose jobs cannot be seen.
	if s.unaccounted == 0 && !slices.ContainsFunc(workload.Fates, func(fate workload.Fate) bool { return s.fates[fate] > 0 }) {
		return append(lines, s.worstClasses()...)
	}
	lost := fmt.Sprint(s.fates[workload.Lost], " lost")
	if s.fates[workload.Lost] == 0 && s.fates[workload.Unknown]+s.unaccounted > 0 {
		lost = "none known to be lost"
	}
	text := fmt.Sprintf("Jobs: %d finished, %d requeued, %s", s.fates[workload.Finished], s.fates[workload.Requeued], lost)
	if n := s.fates[workload.Parked]; n > 0 {
		text += fmt.Sprintf(", %d parked", n)
	}
	if n := s.fates[workload.Unknown]; n > 0 {
		text += fmt.Sprintf(", %d unknown", n)
	}
	if s.unaccounted > 0 {
		text += "; the jobs are unknown in " + Count(s.unaccounted, "row")
	}
	if s.fates[workload.Lost]+s.fates[workload.Parked] > 0 {
		return slices.Concat(lines, []display.Line{display.Red.Of(text + ".")}, s.worstClasses())
	}
	return slices.Concat(lines, []display.Line{display.Plain.Of(text + ".")}, s.worstClasses())
}

func (s *summary) worstClasses() []display.Line {
	const shown = 5
	var parts []string
	for _, class := range s.classes.mostFirst()[:min(len(s.classes), shown)] {
		parts = append(parts, fmt.Sprintf("%s (%d)", class, s.classes[class]))
	}
	if parts == nil {
		return nil
	}
	return []display.Line{display.Bold.Of("Caused most often by: " + strings.Join(parts, ", ") + ".")}
}

func (counts byCause) mostFirst() []string {
	return slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) })
}

// words gives "3 restarts: 2 soft limit, 1 requested."
func (counts byCause) words(noun, rest string) string {
	var total int
	var parts []string
	for _, reason := range counts.mostFirst() {
		total, parts = total+counts[reason], append(parts, fmt.Sprint(counts[reason], " ", causeWords(reason)))
	}
	return strings.TrimSuffix(Count(total, noun)+rest+": "+strings.Join(parts, ", "), ": ") + "."
}
