package joblog

import (
	"bytes"
	"context"
	"time"
)

// maxTailLines bounds the lines that Tail returns.
const maxTailLines = 5000

// Log is a place where workers write their lines. Several may share one.
type Log interface {
	// Tail returns the last lines that the process wrote, oldest first. It may leave out those after until, unless that is zero.
	Tail(ctx context.Context, pid int, until time.Time) ([]Line, error)
	// CatchUp returns once what was written before the call can be read.
	CatchUp(ctx context.Context) error
	// Follow calls each with the process's job lines from since on. It blocks until ctx ends or the log fails.
	Follow(ctx context.Context, pid int, since time.Time, each func(Line)) error
	// String names the log for a person.
	String() string
}

// splitter is a writer that cuts its input into lines. It drops a line that is longer than limit as the
// line goes by, where a bufio.Scanner would stop for good, and it keeps an unfinished line for the next write.
type splitter struct {
	limit    int
	each     func(line []byte)
	partial  []byte
	dropping bool
}

func (s *splitter) Write(chunk []byte) (int, error) {
	for piece := range bytes.Lines(chunk) {
		s.dropping = s.dropping || len(s.partial)+len(piece) > s.limit
		if !s.dropping {
			s.partial = append(s.partial, piece...)
		}
		if piece[len(piece)-1] != '\n' {
			break
		}
		if !s.dropping {
			s.each(s.partial)
		}
		s.partial, s.dropping = s.partial[:0], false
	}
	return len(chunk), nil
}
