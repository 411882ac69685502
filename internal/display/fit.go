package display

import (
	"slices"
	"strings"
)

// Shorten cuts the middle out of text that is longer than width.
func Shorten(text string, width int) string {
	runes := []rune(text)
	if len(runes) <= width {
		return text
	}
	head := (width - 1) / 2
	return string(runes[:head]) + "…" + string(runes[len(runes)-(width-1-head):])
}

// Wrap breaks a line at its spaces, and within a word that is longer than width.
func Wrap(line Line, width int) (lines []Line) {
	if line.width() <= width {
		return []Line{line}
	}
	var current Line
	for _, span := range line {
		for word := range strings.SplitAfterSeq(span.Text, " ") {
			for piece := range slices.Chunk([]rune(word), width) {
				if current.width()+len(piece) > width {
					last := &current[len(current)-1]
					last.Text = strings.TrimRight(last.Text, " ")
					lines, current = append(lines, current), nil
				}
				current = append(current, Span{Text: string(piece), Style: span.Style})
			}
		}
	}
	return append(lines, current)
}
