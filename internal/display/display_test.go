package display

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

func printed(lines ...Line) string {
	var out strings.Builder
	_ = NewScreen(&out).Print(lines...)
	return out.String()
}

// onTerminal returns what draw sends to a real pseudo-terminal of five rows.
func onTerminal(t *testing.T, draw func(*Screen) error) string {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	must(err)
	defer master.Close()
	must(unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	must(unix.IoctlSetWinsize(int(master.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: 5, Col: 80}))
	number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	must(err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(err)
	must(draw(NewScreen(terminal)))
	must(terminal.Close())
	out, _ := io.ReadAll(master) // ends with EIO, since the other side is closed
	return strings.ReplaceAll(string(out), "\r\n", "\n")
}

func TestColourOnlyOnATerminalThatWantsIt(t *testing.T) {
	for _, c := range []struct{ term, noColor, want string }{
		{"xterm", "", "\x1b[32mok\x1b[0m\n"},
		{"xterm", "1", "ok\n"},
		{"dumb", "", "ok\n"},
	} {
		t.Setenv("TERM", c.term)
		t.Setenv("NO_COLOR", c.noColor)
		if got := onTerminal(t, func(s *Screen) error { return s.Print(Green.Of("ok")) }); got != c.want {
			t.Errorf("TERM=%s NO_COLOR=%s: got %q, want %q", c.term, c.noColor, got, c.want)
		}
		if got := printed(Green.Of("ok")); got != "ok\n" {
			t.Errorf("a pipe got %q", got)
		}
	}
}

func TestRedrawGoesBackOverWhatFitted(t *testing.T) {
	t.Setenv("TERM", "xterm")
	t.Setenv("NO_COLOR", "1")
	got := onTerminal(t, func(s *Screen) error {
		x := Plain.Of("x")
		if err := s.Redraw(x, x, x, x, x, x); err != nil {
			return err
		}
		return s.Redraw(Plain.Of("y"))
	})
	want := "\r\x1b[?7l" + strings.Repeat("\x1b[2Kx\n", 3) + "\x1b[2K… and 3 more lines\n\x1b[J\x1b[?7h" +
		"\r\x1b[?7l\x1b[4A\x1b[2Ky\n\x1b[J\x1b[?7h"
	if got != want {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestNoControlCharacterIsEverWritten(t *testing.T) {
	hostile := rapid.SampledFrom([]string{"\x1b[2J", "\u009b", "\x9b", "\x7f", "\r", "\n", "\u202e", "\U000e0041", "é", "<"})
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOf(rapid.OneOf(hostile, rapid.String())).Draw(t, "parts"), "")
		var asJSON bytes.Buffer
		if err := NewScreen(&asJSON).JSON(text); err != nil {
			t.Fatal(err)
		}
		for _, out := range []string{printed(Bold.Of(text)), asJSON.String()} {
			out = strings.TrimSuffix(out, "\n")
			if !utf8.ValidString(out) || strings.ContainsFunc(out, func(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Cf) }) {
				t.Fatalf("wrote %q", out)
			}
		}
		var decoded string
		if err := json.Unmarshal(asJSON.Bytes(), &decoded); err != nil || decoded != string([]rune(text)) {
			t.Fatalf("JSON gave back %q, %v", decoded, err)
		}
	})
}

func TestTableAlignsByCharactersAndPadsNoLineEnd(t *testing.T) {
	table := Table{Columns: []Column{{Title: "NAME"}, {Title: "N", Right: true}, {Title: "NOTE"}}}
	table.Row(Plain.Of("größer"), Red.Of("100"), Plain.Of("x"))
	table.Note(Plain.Of("a long line that widens no column"))
	table.Row(Plain.Of("b"), Plain.Of("2"))
	table.Row(nil, nil, Plain.Of("y"))
	want := `NAME      N  NOTE
größer  100  x
a long line that widens no column
b         2
             y
`
	if got := printed(table.Lines()...); got != want {
		t.Errorf("got:\n%swant:\n%s", got, want)
	}
}

func TestCharts(t *testing.T) {
	for _, c := range []struct {
		got  Line
		want string
	}{
		{Bar(0, 4, Plain), "░░░░"},
		{Bar(math.NaN(), 4, Plain), "░░░░"},
		{Bar(0.001, 4, Plain), "█░░░"},
		{Bar(0.5, 4, Plain), "██░░"},
		{Bar(math.Inf(1), 4, Plain), "████"},
		{MarkedBar(0.5, 0.5, 9, Plain), "████│░░░░"},
		{MarkedBar(0.501, 0.5, 9, Plain), "████│█░░░"},
		{MarkedBar(2, 0.999, 9, Plain), "███████│█"},
		{Plain.Of(Sparkline([]float64{10, 11, 13, 17}, 0)), "▁▂▄█"},
		{Plain.Of(Sparkline([]float64{10, 11, 10}, 100)), "▁▁▁"},
		{Plain.Of(Sparkline([]float64{5, 5}, 0)), "▁▁"},
	} {
		if got := printed(c.got); got != c.want+"\n" {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}
