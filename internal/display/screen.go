// Package display draws text, tables and small charts for the commands.
//
// All text passes through Clean on its way out, so a worker's title or job
// class cannot send the terminal an escape sequence.
package display

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/term"
)

// Style is how a span looks where there is colour.
type Style string

// The styles are the terminal's own colours, so that they suit any theme.
const (
	Plain  Style = ""
	Bold   Style = "1"
	Dim    Style = "2"
	Red    Style = "1;31"
	Green  Style = "32"
	Yellow Style = "33"
)

// Span is text in one style.
type Span struct {
	Text  string
	Style Style
}

// Line is a line of text, or a part of one such as a table's cell.
type Line []Span

// Of returns text in this style.
func (s Style) Of(text string) Line {
	return Line{{Text: text, Style: s}}
}

// Join puts parts one after another.
func Join(parts ...Line) Line {
	var line Line
	for _, part := range parts {
		line = append(line, part...)
	}
	return line
}

func (l Line) width() int {
	width := 0
	for _, span := range l {
		width += utf8.RuneCountInString(span.Text)
	}
	return width
}

// Clean replaces each character that is not visible text, and each byte that is
// not UTF-8, with U+FFFD. That covers C0 and C1 controls and bidirectional overrides.
func Clean(text string) string {
	if isPrintableASCII(text) {
		return text
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) {
			return r
		}
		return utf8.RuneError
	}, text)
}

// isPrintableASCII spares a long table the decoding of almost every cell.
func isPrintableASCII(text string) bool {
	for i := range len(text) {
		if text[i] < ' ' || text[i] > '~' {
			return false
		}
	}
	return true
}

// Screen is where a command prints: a terminal, a pipe or a file.
type Screen struct {
	out      io.Writer
	terminal *os.File // nil unless out is a terminal that takes escape sequences
	colour   bool
	drawn    int // lines of the last Redraw
}

// NewScreen prints to out, in colour only if out is a terminal and NO_COLOR is not set.
func NewScreen(out io.Writer) *Screen {
	s := &Screen{out: out}
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		s.terminal, s.colour = file, os.Getenv("NO_COLOR") == ""
	}
	return s
}

// IsTerminal says whether Redraw draws in place.
func (s *Screen) IsTerminal() bool {
	return s.terminal != nil
}

// Print writes lines.
func (s *Screen) Print(lines ...Line) error {
	return s.PrintAll(slices.Values(lines))
}

// PrintAll writes lines as they come, without holding on to them.
func (s *Screen) PrintAll(lines iter.Seq[Line]) error {
	out := bufio.NewWriterSize(s.out, 64<<10)
	for line := range lines {
		if _, err := out.Write(append(s.render(out.AvailableBuffer(), line), '\n')); err != nil {
			return err
		}
	}
	return out.Flush()
}

// Redraw replaces the lines of the last Redraw, cut to the terminal's size; with
// no lines it erases them. Anywhere else it prints them and an empty line.
func (s *Screen) Redraw(lines ...Line) error {
	if s.terminal == nil {
		if len(lines) == 0 {
			return nil
		}
		return s.Print(append(lines, nil)...)
	}
	// The cursor cannot go back up over a line that wrapped or scrolled away.
	const noWrap, wrap, eraseLine, eraseBelow = "\x1b[?7l", "\x1b[?7h", "\x1b[2K", "\x1b[J"
	if _, height, err := term.GetSize(int(s.terminal.Fd())); err == nil && height > 2 && len(lines) >= height {
		shown := height - 2
		lines = append(lines[:shown:shown], Dim.Of(fmt.Sprintf("… and %d more lines", len(lines)-shown)))
	}
	buffer := []byte("\r" + noWrap)
	if s.drawn > 0 {
		buffer = fmt.Appendf(buffer, "\x1b[%dA", s.drawn)
	}
	for _, line := range lines {
		buffer = append(s.render(append(buffer, eraseLine...), line), '\n')
	}
	s.drawn = len(lines)
	_, err := s.out.Write(append(buffer, eraseBelow+wrap...))
	return err
}

func (s *Screen) render(buffer []byte, line Line) []byte {
	for _, span := range line {
		if s.colour && span.Style != Plain && span.Text != "" {
			buffer = fmt.Appendf(buffer, "\x1b[%sm%s\x1b[0m", span.Style, Clean(span.Text))
		} else {
			buffer = append(buffer, Clean(span.Text)...)
		}
	}
	return buffer
}

// JSON writes value as one line of JSON.
func (s *Screen) JSON(value any) error {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	return s.RawJSON(bytes.TrimSpace(encoded.Bytes()))
}

// RawJSON writes encoded and a newline. JSON lets DEL and the C1 controls stand
// in a string as they are; here they are escaped, which keeps their value.
func (s *Screen) RawJSON(encoded []byte) error {
	safe := make([]byte, 0, len(encoded)+1)
	for len(encoded) > 0 {
		if encoded[0] < unicode.MaxASCII {
			// In valid JSON a raw control character can only be white space.
			safe, encoded = append(safe, max(encoded[0], ' ')), encoded[1:]
			continue
		}
		r, size := utf8.DecodeRune(encoded)
		encoded = encoded[size:]
		if unicode.IsGraphic(r) {
			safe = utf8.AppendRune(safe, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			safe = fmt.Appendf(safe, `\u%04x`, unit)
		}
	}
	_, err := s.out.Write(append(safe, '\n'))
	return err
}
