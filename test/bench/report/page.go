package main

import (
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

// slot matches a part of the page that is drawn from the results. It names a table, "costs" or "machines".
var slot = regexp.MustCompile(`(?s)<!-- results: (\S+) -->.*?<!-- end -->`)

// fill redraws every slot of the page, and leaves its prose alone.
func (r results) fill(page string) string {
	return slot.ReplaceAllStringFunc(page, func(old string) string {
		name := slot.FindStringSubmatch(old)[1]
		return fmt.Sprintf("<!-- results: %s -->\n%s<!-- end -->", name, markdown(r.rows(name)))
	})
}

// rows returns the cells of a slot, headings first.
func (r results) rows(name string) [][]string {
	switch name {
	case "costs":
		return r.costs()
	case "outcome":
		return r.outcome()
	case "machines":
		return r.machines()
	}
	table := r[name]
	if table == nil {
		return [][]string{{"Not measured"}}
	}
	rows := [][]string{append([]string{""}, table.Columns...)}
	for _, line := range table.Lines {
		row := []string{line.Subject}
		for _, value := range line.Values {
			row = append(row, figure(value))
		}
		rows = append(rows, row)
	}
	return rows
}

func (r results) machines() [][]string {
	tables := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(r)) {
		tables[r[name].Machine] = append(tables[r[name].Machine], name)
	}
	rows := [][]string{{"Machine", "Tables"}}
	for _, machine := range slices.Sorted(maps.Keys(tables)) {
		rows = append(rows, []string{machine, strings.Join(tables[machine], ", ")})
	}
	return rows
}

func markdown(rows [][]string) string {
	var text strings.Builder
	for i, row := range rows {
		fmt.Fprintf(&text, "| %s |\n", strings.Join(row, " | "))
		if i == 0 {
			fmt.Fprintf(&text, "|%s\n", strings.Repeat("---|", len(row)))
		}
	}
	return text.String()
}

// figure rounds to about three digits, and never hides a whole number's.
func figure(value float64) string {
	scale := 1.0
	for size := math.Abs(value); size*scale < 100 && scale < 1000; {
		scale *= 10
	}
	return humanize.Commaf(math.Round(value*scale) / scale)
}
