package main

import (
	"fmt"
	"math"
)

// A target is a figure that follows from the results, and the bound that it should keep.
type target struct {
	what     string
	measured float64 // NaN if it was not
	atLeast  bool    // else at most
	bound    float64
}

const (
	atLeast, atMost = true, false
	anonymous       = "Anonymous, MiB"
)

func (r results) targets() [][]string {
	reaction := func(where, subject string) float64 { return r["reaction-"+where].Value(subject, "Median, ms") }
	suspension := func(subject string) float64 { return r["edge"].Value(subject, "Worst suspension, s") }
	idle := func(subject string) float64 { return r["idle"].Value(subject, "CPU, ms") }
	footprint := func(column string) float64 {
		return max(r["footprint"].Value("memkiller after start-up", column), r["footprint"].Value("memkiller after 50 restarts", column))
	}
	targets := []target{
		{"Native median reaction, ms", reaction("native", "memkiller"), atMost, 0.4},
		{"The same, for the first reaction after a rest, ms", reaction("native", "memkiller, the first after a rest"), atMost, 0.4},
		{"Native 99th percentile with every core busy, ms", r["reaction-native"].Value("memkiller, every core busy", "99th percentile, ms"), atMost, 2},
		{"Times faster than the poller, native", reaction("native", "poller at 3 s") / reaction("native", "memkiller"), atLeast, 1000},
		{"Times faster than monit, in the guest", reaction("guest", "monit at 1 s") / reaction("guest", "memkiller"), atLeast, 30},
		{"Native median overshoot, MiB", r["overshoot"].Value("memkiller", "Median, MiB"), atMost, 4},
		{"Suspension of a 2 GiB worker at the edge, the worst, s", max(suspension("2 GiB of large strings"), suspension("2 GiB of small hashes with JSON")), atMost, 1},
		{"Idle CPU, as a share of earlyoom's", max(idle("memkiller, idle workers"), idle("memkiller, busy workers")) / idle("earlyoom"), atMost, 0.5},
		{"Anonymous memory, MiB", footprint(anonymous), atMost, 10},
		{"RSS, MiB", footprint("RSS, MiB"), atMost, 12},
		{"Tax on Sidekiq's jobs, at the top of its 95% interval, %", r["work"].Value("Sidekiq's jobs, with memkiller", "to"), atMost, 0.5},
		{"The same, for a compile beside it, %", r["work"].Value("A compile, with memkiller", "to"), atMost, 0.5},
		{"Tax on an unwatched page fault, %", r["tax"].Value("unwatched process", "Tax, %"), atMost, 2},
		{"Tax on a watched page fault, %", r["tax"].Value("watched process", "Tax, %"), atMost, 4},
		{"Jobs lost, with no policy", r["outcome"].Value("memkiller, no policy, under `MemoryMax=`", "Jobs lost"), atMost, 0},
		{"1,000 units, guest: start-up, s", r["scale-guest"].Value("1000 units", "Start-up, s"), atMost, 50},
		{"1,000 units, guest: first hard limit served, s", r["scale-guest"].Value("1000 units", "First hard limit served, s"), atMost, 5},
	}
	targets = append(append(targets, r.scaleTargets("native")...), r.scaleTargets("guest")...)

	rows := [][]string{{"", "Measured", "Target", ""}}
	for _, t := range targets {
		rows = append(rows, t.row())
	}
	return rows
}

// scaleTargets bound the figures at 1,000 units by those at 10.
func (r results) scaleTargets(where string) []target {
	table, prefix := r["scale-"+where], "1,000 units, "+where+": "
	within := func(what, column string, times float64) target {
		return target{prefix + what, table.Value("1000 units", column), atMost, times * table.Value("10 units", column)}
	}
	perUnit := (table.Value("1000 units", anonymous) - table.Value("10 units", anonymous)) * 1024 / 990
	return []target{
		within("reaction within twice that at 10, ms", "Median reaction, ms", 2),
		within("idle CPU within twice that at 10, ms", "Idle CPU, ms", 2),
		within("start-up no worse than linear, s", "Start-up, s", 100),
		{prefix + "memory for each, KiB", perUnit, atMost, 16},
	}
}

func (t target) row() []string {
	if math.IsNaN(t.measured) {
		return []string{t.what, "", "", "not measured"}
	}
	sign, met := "≤", t.measured <= t.bound
	if t.atLeast {
		sign, met = "≥", t.measured >= t.bound
	}
	verdict := "**missed**"
	if met {
		verdict = "met"
	}
	return []string{t.what, figure(t.measured), fmt.Sprint(sign, " ", figure(t.bound)), verdict}
}
