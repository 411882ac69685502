package display

import (
	"math"
	"slices"
	"strings"
)

// Bar draws a fraction between 0 and 1 in width cells. Any fraction above 0 fills a cell.
func Bar(fraction float64, width int, style Style) Line {
	filled := cells(fraction, width)
	return Line{
		{Text: strings.Repeat("█", filled), Style: style},
		{Text: strings.Repeat("░", width-filled), Style: Dim},
	}
}

// MarkedBar is Bar with a line across it at the fraction mark. The bar goes
// beyond the line exactly when fraction is greater than mark.
func MarkedBar(fraction, mark float64, width int, style Style) Line {
	left := min(max(cells(mark, width-1), 1), width-2)
	return Join(
		Bar(fraction/mark, left, style),
		Plain.Of("│"),
		Bar((fraction-mark)/(1-mark), width-1-left, style),
	)
}

func cells(fraction float64, width int) int {
	if fraction <= 0 || math.IsNaN(fraction) {
		return 0
	}
	return max(1, int(math.Round(min(fraction, 1)*float64(width))))
}

// Sparkline draws one cell a value, from the least of them upwards. Values that
// differ by less than minRange do not use the full height, so noise looks flat.
func Sparkline(values []float64, minRange float64) string {
	if len(values) == 0 {
		return ""
	}
	levels := []rune("▁▂▃▄▅▆▇█")
	low := slices.Min(values)
	span := max(slices.Max(values)-low, minRange, math.SmallestNonzeroFloat64)
	line := make([]rune, len(values))
	for i, value := range values {
		line[i] = levels[int(math.Round((value-low)/span*float64(len(levels)-1)))]
	}
	return string(line)
}
