package joblog

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/memkiller/memkiller/internal/workload"
)

// Stream is a log that a container engine keeps.
type Stream struct{ workload.Stream }

// Tail implements Log.
func (s Stream) Tail(ctx context.Context, pid int, _ time.Time) ([]Line, error) {
	var lines []Line
	err := s.Read(ctx, maxTailLines, time.Time{}, stamped(pid, func(line Line) { lines = append(lines, line) }))
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", s, err)
	}
	return lines, nil
}

// CatchUp implements Log.
func (Stream) CatchUp(ctx context.Context) error { return File{}.CatchUp(ctx) }

// Follow implements Log.
func (s Stream) Follow(ctx context.Context, pid int, since time.Time, each func(Line)) error {
	err := s.Read(ctx, 0, since, stamped(pid, func(line Line) {
		if line.Stage != Other && !line.At.Before(since.Truncate(time.Millisecond)) {
			each(line)
		}
	}))
	return fmt.Errorf("follow %s: %w", s, cmp.Or(ctx.Err(), err, io.EOF))
}

func stamped(pid int, each func(Line)) io.Writer {
	return &splitter{limit: MaxLine, each: func(text []byte) {
		if line, ok := parseStamped(text, 0); ok && line.PID == pid {
			each(line)
		}
	}}
}

// parseStamped reads a line that has a time and some more words before it. Under Dokku and Heroku's buildpacks Sidekiq logs no time of its own.
func parseStamped(text []byte, words int) (Line, bool) {
	parts := bytes.SplitN(text, []byte(" "), words+2)
	line, ok := Parse(parts[len(parts)-1])
	if line.At.IsZero() {
		line.At = parseTime(string(parts[0]))
	}
	return line, ok
}
