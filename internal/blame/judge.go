package blame

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/memkiller/memkiller/internal/policy"
)

const mib = 1 << 20

// What it takes to name a class. test/blame measures how well these do.
const (
	minLasting   = 1 * mib
	minOccasions = 4.0
	minSupport   = 6.0
	// supportPerOccasion is the least that a class gains when it is absent from most ticks.
	supportPerOccasion = 0.6
	// minThird is the least share that the early runs, and the late ones, must
	// have left. A warm-up leaves nothing late, and garbage nothing early.
	minThird = 0.08
	// minGrowthShare is how much of a class's lasting memory must show as growth
	// of the worker. A cache that evicts as it fills shows none.
	minGrowthShare = 0.25
	// minWritten is more than Ruby lets malloc hand out between two collections
	// (32 MiB). Before that, garbage and a leak look the same.
	minWritten = 48 * mib
	// minRegularity applies where most of what lasted is filler; see regular.
	minRegularity = 0.6
)

const (
	// minRuns is how many judged runs it takes to say that nothing leaks.
	minRuns = 20
	// maxLateThird is the share from which lasting memory looks like recent garbage.
	maxLateThird = 0.6
	hogPeak      = 16 * mib
	// maxOthers bounds the report, which is sent once a second.
	maxOthers = 30
)

// judge turns a session's recordings into a report. It is pure.
func judge(classes *classTable, recordings []recording) Report {
	f := weigh(len(classes.names), recordings)
	report := Report{Suspects: []Suspect{}, Others: []Suspect{}, Growth: f.growth}
	for class, e := range f.classes {
		row := f.describe(e, classes.names[class], classes.runs[class])
		report.Runs += row.Runs
		if row.Finding == FindingLeak && class < int(firstNamedClass) {
			row.Finding = FindingUnclear
		}
		if row.Finding == FindingLeak {
			report.Suspects = append(report.Suspects, row)
		} else if row.Runs > 0 || row.Lasting >= minLasting {
			report.Others = append(report.Others, row)
		}
	}
	slices.SortFunc(report.Suspects, func(a, b Suspect) int {
		return cmp.Or(cmp.Compare(b.Confidence, a.Confidence), bySize(a, b))
	})
	slices.SortFunc(report.Others, bySize)
	report.Verdict, report.Explanation = f.conclude(report)
	report.Others = mostTelling(report.Others)
	return report
}

func bySize(a, b Suspect) int {
	return cmp.Or(cmp.Compare(b.Lasting, a.Lasting), cmp.Compare(b.PeakPerRun, a.PeakPerRun), cmp.Compare(a.WorkerClass, b.WorkerClass))
}

// mostTelling cuts the rows down to maxOthers, the last harmless ones first.
func mostTelling(rows []Suspect) []Suspect {
	for i := len(rows) - 1; i >= 0 && len(rows) > maxOthers; i-- {
		if rows[i].Finding == FindingHarmless {
			rows = slices.Delete(rows, i, i+1)
		}
	}
	return slices.Clone(rows[:min(len(rows), maxOthers)])
}

func (f *findings) describe(e evidence, name string, runs int) Suspect {
	row := Suspect{WorkerClass: name, Runs: runs}
	row.Finding, row.Confidence = f.classify(e)
	lasting := e.first + e.recurring
	perRun := lasting / max(e.judgedRuns, 1)
	if row.Finding == FindingLeak {
		// The leak is steady, so the runs that are too recent to judge count as well.
		perRun = e.recurring / max(e.judgedRuns-1, 1)
		lasting = max(lasting, e.first+perRun*float64(runs-1))
	}
	row.Lasting = uint64(lasting)
	if runs > 0 {
		row.LastingPerRun = uint64(perRun)
		row.PeakPerRun = uint64(max(e.gained/max(e.runs, 1), perRun))
	}
	return row
}

// classify returns a class's finding and the confidence that it leaks. A class
// is named from 0.9 up.
func (f *findings) classify(e evidence) (Finding, float64) {
	// A class that is nearly always running is present at many occasions and
	// gains little support from each. That is also how a churning class's
	// leftovers look, so it needs up to twice as much.
	needed := min(max(minSupport, supportPerOccasion*e.occasions), 2*minSupport)
	strength := min(e.support/needed, e.occasions/minOccasions)
	confidence := math.Floor(100*min(1-math.Pow(0.1, strength), 0.99)) / 100
	doubt := min(confidence, 0.5)

	lasting := e.first + e.recurring
	recurs := e.recurring >= minLasting && e.thirds[2] >= minThird
	steady := recurs && e.thirds[0] >= minThird
	credible := f.written >= minWritten && float64(f.growth) >= minGrowthShare*e.recurring && f.regular(e)
	peak := e.gained / max(e.runs, 1)
	switch {
	case steady && credible && strength >= 1:
		return FindingLeak, confidence
	case recurs && strength >= 1:
		return FindingUnclear, doubt
	case e.runs > 0 && peak >= hogPeak && lasting/max(e.judgedRuns, 1) < peak/4:
		return FindingHog, 0
	case lasting < minLasting:
		return FindingHarmless, 0
	case e.judgedRuns >= 2 && e.recurring < e.first/4:
		return FindingWarmUp, 0
	case e.runs > 0 && e.judgedRuns < 2*minOccasions:
		return FindingUnclear, doubt
	case steady && e.occasions >= minOccasions && e.thirds[2] < maxLateThird:
		return FindingUnclear, doubt
	case e.first > e.recurring || e.thirds[2] < minThird:
		return FindingWarmUp, 0
	}
	return FindingHarmless, 0
}

// regular guards against filler, such as "x" * n. Whoever reuses it may write
// the same again, and then its first writer looks like its keeper. Such a
// writer gains memory in a few bursts, so filler counts only if it was left on
// about as many occasions as it would be if every run left the same.
func (f *findings) regular(e evidence) bool {
	if e.filler < e.recurring/2 {
		return true
	}
	samples := e.recurring / f.sampleBytes
	return e.occasions >= minRegularity*samples*e.judgedRuns/(samples+e.judgedRuns)
}

func (f *findings) conclude(r Report) (Verdict, string) {
	if len(r.Suspects) > 0 {
		top := r.Suspects[0]
		return VerdictLeak, fmt.Sprintf("%s leaks: it keeps about %s a run.", top.WorkerClass, policy.FormatSize(top.LastingPerRun))
	}
	if finding, _ := f.classify(f.classes[noJob]); finding == FindingLeak {
		return VerdictTooLittleEvidence, "Memory builds up whichever jobs run. Look at the app's own threads, or at what every job does."
	}
	if runs, _ := f.judgedRuns(); runs < minRuns || f.written < minWritten {
		return VerdictTooLittleEvidence, "Too little has run to tell a leak from garbage that awaits collection. Watch for longer, or at a busier time."
	}
	if slices.ContainsFunc(r.Others, func(s Suspect) bool { return s.Finding == FindingUnclear }) {
		if slices.ContainsFunc(f.classes, func(e evidence) bool { return e.recurring >= minLasting && !f.regular(e) }) {
			return VerdictTooLittleEvidence, "Much of what lasted is one repeated byte, which shows who wrote it first but not who keeps it. No class is named."
		}
		return VerdictTooLittleEvidence, "Some memory lasted, but there is too little evidence to name a class. Watch for longer."
	}
	// Below this a leak leaves too few samples among the judged runs.
	floor := max(2*minOccasions*f.sampleBytes, minLasting) / judgedShare
	return VerdictNoLeak, fmt.Sprintf("No class leaks. One that kept less than about %s in this time would not show.", policy.FormatSize(uint64(floor)))
}
