package display

import (
	"iter"
	"slices"
	"strings"
)

const gap = 2

// Column is the head of a table's column.
type Column struct {
	Title string
	// Right aligns the column as numbers are aligned.
	Right bool
}

// Table aligns rows under its Columns.
type Table struct {
	Columns []Column
	rows    []row
}

type row struct {
	cells []Line
	note  Line
}

// Row adds a row of at most one cell a column.
func (t *Table) Row(cells ...Line) {
	t.rows = append(t.rows, row{cells: cells})
}

// Note adds a line below the last row that takes no part in the alignment.
func (t *Table) Note(note Line) {
	t.rows = append(t.rows, row{note: note})
}

// Lines returns the heading and the rows. No line ends in a space.
func (t *Table) Lines() []Line {
	var lines []Line
	for line := range t.All() {
		lines = append(lines, slices.Clone(line))
	}
	return lines
}

// All yields the same as Lines, for a long table. Each line is valid until the next.
func (t *Table) All() iter.Seq[Line] {
	heading := row{}
	for _, column := range t.Columns {
		heading.cells = append(heading.cells, Bold.Of(column.Title))
	}
	rows := append([]row{heading}, t.rows...)

	widths := make([]int, len(t.Columns))
	total := 0
	for _, r := range rows {
		for i, cell := range r.cells {
			widths[i] = max(widths[i], cell.width())
		}
	}
	for _, width := range widths {
		total += width + gap
	}
	spaces := strings.Repeat(" ", total)

	return func(yield func(Line) bool) {
		var line Line
		for _, r := range rows {
			line = append(t.align(line[:0], r.cells, widths, spaces), r.note...)
			if !yield(line) {
				return
			}
		}
	}
}

func (t *Table) align(line Line, cells []Line, widths []int, spaces string) Line {
	owed := 0 // spaces that are written only if some text follows them
	for i, cell := range cells {
		width := cell.width()
		before, after := 0, widths[i]-width
		if t.Columns[i].Right {
			before, after = after, before
		}
		owed += before
		if width > 0 {
			line = append(append(line, Span{Text: spaces[:owed]}), cell...)
			owed = 0
		}
		owed += after + gap
	}
	return line
}
