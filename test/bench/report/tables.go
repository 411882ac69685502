package main

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/memkiller/memkiller/test/bench"
)

// outcome has a row for each incident and a column for each guard.
func (r results) outcome() [][]string {
	guards := []string{bench.NoPolicy, "`standby: auto`", "`exec`", bench.NoGuard, "monit", "earlyoom", "poller"}
	rows := [][]string{slices.Concat([]string{"Lost / cut short / longest wait", "memkiller, " + guards[0]}, guards[1:])}
	for _, line := range r["outcome"].Lines {
		incident, guard, _ := strings.Cut(line.Subject, bench.Beside)
		if rows[len(rows)-1][0] != incident {
			rows = append(rows, append([]string{incident}, make([]string, len(guards))...))
		}
		lost := figure(line.Values[0])
		if line.Values[0] > 0 {
			lost = "**" + lost + "**"
		}
		rows[len(rows)-1][1+slices.Index(guards, guard)] = fmt.Sprintf("%s / %s / %.0f s", lost, figure(line.Values[1]), line.Values[2])
	}
	return rows
}

// costs picks one figure or two from each of the other tables.
func (r results) costs() [][]string {
	value := func(table, subject, column, unit string) string {
		if v := r[table].Value(subject, column); !math.IsNaN(v) {
			return figure(v) + unit
		}
		return "not measured"
	}
	const median = "Median, ms"
	native := func(subject string) string { return value("reaction-native", subject, median, " ms") }
	guest := func(subject string) string { return value("reaction-guest", subject, median, " ms") }
	idle := func(subject string) string { return value("idle", subject, "CPU, ms", " ms") }
	memory := func(subject string) string { return value("footprint", subject, "Anonymous, MiB", " MiB") }
	tax := func(subject string) string { return value("tax", subject, "Tax, %", "%") }
	scale := func(column, unit string) string { return value("scale-native", "1000 units", column, unit) }
	overshoot := func(subject string) string { return value("overshoot", subject, "Median, MiB", " MiB") }
	return [][]string{
		{"", "memkiller", "Beside it"},
		{"Reaction", native("memkiller"), "poller " + native(bench.Poller)},
		{"Reaction after a rest, in the guest", guest("memkiller after a rest"), "commit 6475825 " + guest("6475825 after a rest") + ", monit " + guest("monit at 1 s")},
		{"Overshoot", overshoot("memkiller"), "poller " + overshoot(bench.Poller)},
		{"Suspension of a 2 GiB worker", value("edge", "2 GiB of large strings", "Median suspension, s", " s"), ""},
		{"Idle CPU in 3 minutes, in the guest", idle("memkiller, busy workers"), "earlyoom " + idle("earlyoom") + ", monit " + idle("monit at 1 s")},
		{"Anonymous memory after 50 restarts", memory("memkiller after 50 restarts"), "earlyoom " + memory("earlyoom") + ", monit " + memory("monit")},
		{"Tax on a worker's page fault", tax("watched process"), "an empty BPF program " + tax("an empty BPF program") + ", a poller none"},
		{"With 1,000 units", "starts in " + scale("Start-up, s", " s") + ", takes " + scale("Anonymous, MiB", " MiB") + ", reacts in " + scale("Median reaction, ms", " ms"), ""},
	}
}
