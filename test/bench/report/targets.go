package main

import (
	"errors"
	"fmt"
)

// A target is a figure that follows from the results, and the bound that it should keep.
type target struct {
	what     string
	measured float64
	atLeast  bool // else at most
	bound    float64
}

func (r results) targets() ([][]string, error) {
	var errs []error
	value := func(name, subject, column string) (v float64) {
		table, err := r.table(name)
		if err == nil {
			v, err = table.Value(subject, column)
		}
		errs = append(errs, err)
		return v
	}
	reaction := func(where, subject string) float64 { return value("reaction-"+where, subject, "Median, ms") }
	idle := func(subject string) float64 { return value("idle", subject, "CPU, ms") }
	footprint := func(column string) float64 {
		return max(value("footprint", "memkiller after start-up", column), value("footprint", "memkiller after 50 restarts", column))
	}
	growth := func(column string) float64 {
		return value("scale", "1000 units", column) / value("scale", "10 units", column)
	}
	const anonymous = "Anonymous, MiB"
	perUnit := (value("scale", "1000 units", anonymous) - value("scale", "10 units", anonymous)) * 1024 / 990

	const atLeast, atMost = true, false
	targets := []target{
		{"Native median reaction, ms", reaction("native", "memkiller"), atMost, 1},
		{"Times faster than the poller, native", reaction("native", "poller at 3 s") / reaction("native", "memkiller"), atLeast, 1000},
		{"Times faster than monit, in the guest", reaction("guest", "monit at 1 s") / reaction("guest", "memkiller"), atLeast, 30},
		{"Native median overshoot, MiB", value("overshoot", "memkiller", "Median, MiB"), atMost, 4},
		{"Idle CPU, as a share of earlyoom's", max(idle("memkiller, idle workers"), idle("memkiller, busy workers")) / idle("earlyoom"), atMost, 0.5},
		{"Anonymous memory, MiB", footprint(anonymous), atMost, 10},
		{"RSS, MiB", footprint("RSS, MiB"), atMost, 24},
		{"Tax on an unwatched page fault, %", value("tax", "unwatched process", "Tax, %"), atMost, 2},
		{"Tax on a watched page fault, %", value("tax", "watched process", "Tax, %"), atMost, 4},
		{"Reaction at 1,000 units, times that at 10", growth("Median reaction, ms"), atMost, 2},
		{"Idle CPU at 1,000 units, times that at 10", growth("Idle CPU, ms"), atMost, 2},
		{"Start-up at 1,000 units, times that at 10", growth("Start-up, s"), atMost, 100},
		{"Memory for each unit, KiB", perUnit, atMost, 16},
		{"Jobs lost, with the defaults", value("outcome", "memkiller, defaults", "Jobs lost"), atMost, 0},
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	rows := [][]string{{"", "Measured", "Target", ""}}
	for _, t := range targets {
		rows = append(rows, t.row())
	}
	return rows, nil
}

func (t target) row() []string {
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
