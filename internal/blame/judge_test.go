package blame

import (
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

const quick = 10 * time.Millisecond

func names(rows []Suspect) []string {
	var all []string
	for _, row := range rows {
		all = append(all, row.WorkerClass)
	}
	return all
}

func rowOf(t *testing.T, r Report, class string) Suspect {
	t.Helper()
	rows := slices.Concat(r.Suspects, r.Others)
	i := slices.Index(names(rows), class)
	if i < 0 {
		t.Fatalf("no row for %s in %+v", class, r)
	}
	return rows[i]
}

func near(got uint64, want float64) bool { return math.Abs(float64(got)/want-1) < 0.2 }

func TestJudgeNamesOnlyWhatLeaks(t *testing.T) {
	rare := habit{name: "Leak", share: 1, duration: quick, keeps: always(mib)}
	with := func(change func(*habit)) []habit {
		h := rare
		change(&h)
		return bystanders(h)
	}
	tenth := func(run int) float64 { return float64(max(1-run%10, 0)) * 4 * mib }
	for name, c := range map[string]struct {
		simulation
		verdict  Verdict
		suspects []string
	}{
		"rare and quick":     {simulation{habits: bystanders(rare)}, VerdictLeak, []string{"Leak"}},
		"less than a sample": {simulation{habits: with(func(h *habit) { h.share, h.keeps = 3, always(64*kib) })}, VerdictLeak, []string{"Leak"}},
		"frequent":           {simulation{habits: with(func(h *habit) { h.share, h.keeps = 60, always(64*kib) })}, VerdictLeak, []string{"Leak"}},
		"slow":               {simulation{habits: with(func(h *habit) { h.duration = 20 * time.Second })}, VerdictLeak, []string{"Leak"}},
		"one run in ten":     {simulation{habits: with(func(h *habit) { h.share, h.keeps = 10, tenth })}, VerdictLeak, []string{"Leak"}},
		"a hog as well":      {simulation{habits: with(func(h *habit) { h.peak = 100 * mib })}, VerdictLeak, []string{"Leak"}},
		"filler in each run": {simulation{habits: with(func(h *habit) { h.filler = true })}, VerdictLeak, []string{"Leak"}},
		"the only class": {
			simulation{habits: []habit{{name: "Leak", share: 1, duration: 100 * time.Millisecond, keeps: always(32 * kib)}}},
			VerdictLeak, []string{"Leak"},
		},
		"two leaks": {
			simulation{habits: bystanders(rare, habit{name: "Worse", share: 1, duration: quick, keeps: always(3 * mib)})},
			VerdictLeak, []string{"Worse", "Leak"},
		},
		"no leak":             {simulation{habits: bystanders()}, VerdictNoLeak, nil},
		"a gradual warm-up":   {simulation{habits: with(func(h *habit) { h.keeps = firstRuns(15, 2*mib) })}, VerdictNoLeak, nil},
		"filler in bursts":    {simulation{habits: with(func(h *habit) { h.share, h.keeps, h.filler = 10, tenth, true })}, VerdictTooLittleEvidence, nil},
		"a cache that evicts": {simulation{habits: bystanders(rare), evicts: true}, VerdictTooLittleEvidence, nil},
		"outside the jobs":    {simulation{habits: bystanders(), outside: 300 * kib}, VerdictTooLittleEvidence, nil},
		"one second":          {simulation{habits: bystanders(rare), length: time.Second}, VerdictTooLittleEvidence, nil},
		"before any collection": {
			simulation{habits: []habit{{name: "Leak", share: 1, duration: 10 * time.Second, keeps: always(128 * kib)}}},
			VerdictTooLittleEvidence, nil,
		},
	} {
		t.Run(name, func(t *testing.T) {
			if c.length == 0 {
				c.length = 3 * time.Minute
			}
			for seed := range uint64(3) {
				if r := c.report(seed); r.Verdict != c.verdict || !slices.Equal(names(r.Suspects), c.suspects) {
					t.Errorf("seed %d: got %s %v, want %s %v\n%+v", seed, r.Verdict, names(r.Suspects), c.verdict, c.suspects, r)
				}
			}
		})
	}
}

// First runs that share a tick share what it left, so this seed has the cache fill alone.
func TestJudgeSizesEachKindOfClass(t *testing.T) {
	r := simulation{habits: bystanders(habit{name: "Leak", share: 1, duration: quick, keeps: always(mib)}), length: 5 * time.Minute}.report(2)
	if leak := rowOf(t, r, "Leak"); !near(leak.LastingPerRun, mib) || !near(leak.Lasting, float64(leak.Runs)*mib) || leak.Confidence < 0.9 {
		t.Errorf("a leak of 1 MiB a run: %+v", leak)
	}
	if hog := rowOf(t, r, "Hog"); hog.Finding != FindingHog || !near(hog.PeakPerRun, 200*mib) || hog.Lasting > mib {
		t.Errorf("a hog of 200 MiB: %+v", hog)
	}
	if cache := rowOf(t, r, "Cache"); cache.Finding != FindingWarmUp || !near(cache.Lasting, 40*mib) {
		t.Errorf("a cache of 40 MiB: %+v", cache)
	}
	if churn := rowOf(t, r, "Churn"); churn.Finding != FindingHarmless || churn.Lasting > mib {
		t.Errorf("a class that keeps nothing: %+v", churn)
	}
}

func TestJudgePoolsTheWorkersOfAUnit(t *testing.T) {
	classes := newClassTable()
	clean := simulation{habits: bystanders(), length: 2 * time.Minute}
	leaky := simulation{habits: bystanders(habit{name: "Leak", share: 1, duration: quick, keeps: always(mib)}), length: 2 * time.Minute}
	r := judge(classes, []recording{clean.record(1, classes), leaky.record(2, classes)})
	if got := names(r.Suspects); !slices.Equal(got, []string{"Leak"}) {
		t.Errorf("suspects: %v", got)
	}
}

func TestALongSessionOfManyClassesStaysBoundedAndRight(t *testing.T) {
	habits := bystanders(habit{name: "Leak", share: 1, duration: quick, keeps: always(512 * kib)})
	for i := range 3 * maxClasses {
		habits = append(habits, habit{name: "Generated" + strconv.Itoa(i), share: 0.002, duration: quick})
	}
	classes := newClassTable()
	recorded := simulation{habits: habits, length: 40 * time.Minute}.record(1, classes)
	if len(recorded.ticks) > maxTicks || len(classes.names) != maxClasses || classes.runs[otherClasses] == 0 {
		t.Errorf("%d ticks, %d classes, %d runs of other classes", len(recorded.ticks), len(classes.names), classes.runs[otherClasses])
	}
	r := judge(classes, []recording{recorded})
	if !slices.Equal(names(r.Suspects), []string{"Leak"}) || !near(r.Suspects[0].LastingPerRun, 512*kib) {
		t.Errorf("suspects: %+v", r.Suspects)
	}
	if len(r.Others) != maxOthers || rowOf(t, r, "Hog").Finding != FindingHog {
		t.Errorf("others: %+v", r.Others)
	}
}

func TestAnEmptyReportHasListsAndNoNulls(t *testing.T) {
	text, err := json.Marshal(judge(newClassTable(), []recording{{}}))
	if err != nil || !strings.HasPrefix(string(text), `{"suspects":[],"others":[],"verdict":"too_little_evidence"`) {
		t.Errorf("got %s, %v", text, err)
	}
}
