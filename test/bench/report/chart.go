package main

import (
	"fmt"
	"html"
	"math"
	"strings"
)

// The chart's measures, in pixels. Its axis is logarithmic and runs from 10 µs to 10 s.
const (
	chartWidth, axisLeft, decadeWidth = 800, 240, 80
	rowHeight, barHeight              = 26, 16
	fastestDecade                     = -2 // of a millisecond
)

var decades = []string{"10 µs", "100 µs", "1 ms", "10 ms", "100 ms", "1 s", "10 s"}

func position(milliseconds float64) float64 {
	return axisLeft + decadeWidth*max(0, math.Log10(milliseconds)-fastestDecade)
}

// chart draws each guard's median reaction as a bar, and its worst as a whisker.
func (r results) chart() string {
	var bars strings.Builder
	const top = 36
	y := top
	for _, group := range []struct{ table, heading string }{{"reaction-native", "Native"}, {"reaction-guest", "In the guest"}} {
		table := r[group.table]
		if table == nil {
			continue
		}
		y += rowHeight
		fmt.Fprintf(&bars, `<text x="12" y="%d" font-weight="bold">%s</text>`+"\n", y-6, group.heading)
		for _, line := range table.Lines {
			median, worst := line.Values[1], line.Values[2]
			colour := "#9aa5b1"
			if strings.HasPrefix(line.Subject, "memkiller") {
				colour = "#1f6feb"
			}
			fmt.Fprintf(&bars, `<g transform="translate(0 %d)"><text x="24" y="13">%s</text>`, y, html.EscapeString(line.Subject))
			fmt.Fprintf(&bars, `<rect x="%d" width="%.1f" height="%d" fill="%s"/>`, axisLeft, position(median)-axisLeft, barHeight, colour)
			fmt.Fprintf(&bars, `<path d="M%.1f 8H%.1fm0 -5v10" stroke="#444"/>`, position(median), position(worst))
			fmt.Fprintf(&bars, `<text x="%.1f" y="13">%s ms</text></g>`+"\n", position(worst)+6, figure(median))
			y += rowHeight
		}
	}

	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13">`+"\n", chartWidth, y+rowHeight)
	svg.WriteString(`<rect width="100%" height="100%" fill="#fff"/>` + "\n")
	svg.WriteString(`<text x="12" y="22" font-size="15">From the page fault to TSTP: median, with a whisker to the worst (log scale)</text>` + "\n")
	for i, label := range decades {
		x := axisLeft + i*decadeWidth
		fmt.Fprintf(&svg, `<path d="M%d %dV%d" stroke="#e3e6ea"/><text x="%[1]d" y="%[4]d" text-anchor="middle">%[5]s</text>`+"\n", x, top, y, y+16, label)
	}
	return svg.String() + bars.String() + "</svg>\n"
}
