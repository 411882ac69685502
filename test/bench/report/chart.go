package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/memkiller/memkiller/test/bench"
)

// The chart's measures, in pixels. It has a panel for each of two guards, with a pixel for each MiB.
const (
	panelWidth, panelGap, axisLeft = 340, 40, 70
	ceilingMiB, baseline           = 150, 210
)

// chart draws the size of the worker during the slow leak, with no guard and with memkiller.
func (r results) chart() string {
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13">`+"\n", axisLeft+2*(panelWidth+panelGap), baseline+30)
	svg.WriteString(`<rect width="100%" height="100%" fill="#fff"/>` + "\n")
	for _, mib := range []int{0, ceilingMiB / 2, ceilingMiB} {
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%d MiB</text>`+"\n", axisLeft-8, baseline-mib+4, mib)
	}
	timeline := cmp.Or(r["timeline"], &bench.Table{})
	seconds := 1
	for _, line := range timeline.Lines {
		seconds = max(seconds, len(line.Values))
	}
	for _, line := range timeline.Lines {
		left, title, colour := axisLeft, "With no guard", "#cf222e"
		if line.Subject == bench.NoPolicy {
			left, title, colour = axisLeft+panelWidth+panelGap, "With memkiller", "#1f6feb"
		}
		count := func(column string) string {
			return figure(r["outcome"].Value(bench.SlowLeak+bench.Beside+line.Subject, column))
		}
		fmt.Fprintf(&svg, `<g transform="translate(%d 0)"><text y="22" font-size="15">%s. Jobs lost: %s, cut short: %s</text>`+"\n", left, title, count("Jobs lost"), count("Jobs cut short"))
		fmt.Fprintf(&svg, `<path d="M0 %dh%d" stroke="#888"/><path d="M0 %dh%[2]d" stroke="#888" stroke-dasharray="4"/>`, baseline, panelWidth, baseline-ceilingMiB)
		fmt.Fprintf(&svg, `<text y="%d" fill="#666">memory limit (RSS also counts shared libraries)</text>`+"\n", baseline-ceilingMiB-16)
		fmt.Fprintf(&svg, `<text y="%d">0</text><text x="%d" y="%[1]d" text-anchor="end">%[3]d s</text>`+"\n", baseline+18, panelWidth, seconds)
		fmt.Fprintf(&svg, `<polyline fill="none" stroke="%s" stroke-width="2" points="`, colour)
		for second, mib := range line.Values {
			fmt.Fprintf(&svg, "%d,%.0f ", second*panelWidth/seconds, baseline-mib)
		}
		svg.WriteString(`"/></g>` + "\n")
	}
	return svg.String() + "</svg>\n"
}
