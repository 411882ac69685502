// Package bench holds what the benchmark's rows share: stand-in workers, the stopwatch and the form of the
// results. The rows are tests in native/ and guest/, and report/ turns their results into docs/benchmarks.md.
package bench

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// MiB is the unit of most sizes here.
const MiB = 1 << 20

// The subjects that the report looks for. A line of the table "outcome" is an incident Beside a guard.
const (
	Beside   = " | "
	SlowLeak = "A slow leak"
	NoPolicy = "no policy"
	NoGuard  = "no guard"
)

// A Table is the result of one row of the benchmark.
type Table struct {
	Name    string   `json:"name"`
	Machine string   `json:"machine"`
	Columns []string `json:"columns"`
	Lines   []Line   `json:"lines"`
}

// A Line has one value for each column of its table.
type Line struct {
	Subject string    `json:"subject"`
	Values  []float64 `json:"values"`
}

// Add appends a line.
func (t *Table) Add(subject string, values ...float64) {
	t.Lines = append(t.Lines, Line{subject, values})
}

// Save writes the table into a folder, where the report finds it.
func (t *Table) Save(test *testing.T, dir string) {
	test.Helper()
	t.Machine = describeMachine(test)
	test.Logf("%s %q", t.Name, t.Columns)
	for _, line := range t.Lines {
		test.Logf("  %-40s %.4g", line.Subject, line.Values)
	}
	text, err := json.Marshal(t)
	Must(test, err)
	Must(test, os.WriteFile(filepath.Join(dir, t.Name+".json"), text, 0o644))
}

// Value returns the figure of a subject in a column, or NaN if it was not measured. The table may be nil.
func (t *Table) Value(subject, column string) float64 {
	if t == nil {
		return math.NaN()
	}
	line := slices.IndexFunc(t.Lines, func(l Line) bool { return l.Subject == subject })
	at := slices.Index(t.Columns, column)
	if line < 0 || at < 0 {
		return math.NaN()
	}
	return t.Lines[line].Values[at]
}

// Median returns the middle sample, or the mean of the two in the middle.
func Median(samples []float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// MedianInterval returns the 95% interval of the median. It comes from the ranks alone, and so stands up to
// samples that the machine spoilt.
func MedianInterval(samples []float64) (low, high float64) {
	sorted, n := slices.Sorted(slices.Values(samples)), float64(len(samples))
	rank := max(int(n/2-0.98*math.Sqrt(n)), 0)
	return sorted[rank], sorted[len(sorted)-1-rank]
}

// Percentile returns the least sample that so many percent of them do not exceed.
func Percentile(samples []float64, percent float64) float64 {
	return slices.Sorted(slices.Values(samples))[int(math.Ceil(float64(len(samples))*percent/100))-1]
}

// Summary returns the number of samples, their median and the worst.
func Summary(samples []float64) []float64 {
	return []float64{float64(len(samples)), Median(samples), slices.Max(samples)}
}

// Must ends the test on an error.
func Must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
