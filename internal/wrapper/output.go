package wrapper

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/memkiller/memkiller/internal/workload"
)

const (
	chunkSize = 64 << 10
	// backlog is how many chunks wait for a slow reader before the worker has to. Their lines are known meanwhile.
	backlog = 16
	// keptLines and keptBytes bound the recent lines, and keptStarts the older starts of jobs that still run.
	keptLines  = 2000
	keptBytes  = 512 << 10
	keptStarts = 256
	// longestLine is the longest that is read. Longer ones only pass through.
	longestLine = 16 << 10
	// flushWait is how long the end of the output may take, which a process that outlives the command can hold open.
	flushWait = 2 * time.Second
	// batchTime is how long the lines of a busy worker collect in its pipe, so that each of its writes does not have to wake the wrapper.
	batchTime = 2 * time.Millisecond
	// followLinesEvery spaces the looks of a follower, which exists only while a restart is near.
	followLinesEvery = 20 * time.Millisecond
)

// output passes on what the children print, and keeps the lines that tell of their jobs. It implements workload.Stream.
type output struct {
	parsers     []func([]byte) (workload.JobLine, bool)
	onFirstLine func(pid int)
	chunks      chan []byte
	// readers counts the open pipes, and unwritten the chunks.
	readers, unwritten sync.WaitGroup

	mu     sync.Mutex
	recent []line
	bytes  int
	// dropped counts the lines before recent. Of those, starts holds the ones whose job has not ended.
	dropped int
	starts  []line
}

type line struct {
	at    time.Time
	text  []byte
	pid   int
	jid   string
	stage workload.Stage
}

func newOutput(to io.Writer, kinds workload.Kinds) *output {
	o := &output{chunks: make(chan []byte, backlog)}
	for _, kind := range kinds {
		if kind.ParseLine != nil {
			o.parsers = append(o.parsers, kind.ParseLine)
		}
	}
	go func() {
		for chunk := range o.chunks {
			_, _ = to.Write(chunk) // with its reader gone, the worker is still guarded
			o.unwritten.Done()
		}
	}()
	return o
}

// newPipe returns the end for a child to write to.
func (o *output) newPipe() (*os.File, error) {
	from, to, err := os.Pipe()
	if err != nil {
		return nil, fmt.Errorf("make a pipe for the command's output: %w", err)
	}
	o.readers.Go(func() {
		defer from.Close()
		o.relay(&batchingReader{from: from})
	})
	return to, nil
}

// batchingReader waits after a read that has found little. A pipe that fills quickly is read with no wait.
type batchingReader struct {
	from io.Reader
	next time.Time
}

func (r *batchingReader) Read(into []byte) (int, error) {
	const little = chunkSize / 4
	time.Sleep(time.Until(r.next))
	n, err := r.from.Read(into)
	if n < little {
		r.next = time.Now().Add(batchTime)
	}
	return n, err
}

func (o *output) relay(from io.Reader) {
	lines, announced := bufio.NewReaderSize(io.TeeReader(from, o), chunkSize), map[int]bool{}
	for isRest := false; ; {
		text, err := lines.ReadSlice('\n')
		if err == nil && !isRest && len(text) <= longestLine {
			if pid := o.note(text); pid != 0 && !announced[pid] && len(announced) < keptStarts {
				announced[pid] = true
				o.onFirstLine(pid)
			}
		}
		isRest = errors.Is(err, bufio.ErrBufferFull)
		if err != nil && !isRest {
			return
		}
	}
}

// Write queues a chunk to be passed on.
func (o *output) Write(chunk []byte) (int, error) {
	o.unwritten.Add(1)
	o.chunks <- bytes.Clone(chunk)
	return len(chunk), nil
}

// note keeps a line that a kind can read, and returns the pid that it names.
func (o *output) note(text []byte) int {
	for _, parse := range o.parsers {
		if parsed, ok := parse(text); ok {
			o.keep(line{at: time.Now(), text: bytes.Clone(text), pid: parsed.PID, jid: parsed.JID, stage: parsed.Stage})
			return parsed.PID
		}
	}
	return 0
}

func (o *output) keep(next line) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.recent, o.bytes = append(o.recent, next), o.bytes+len(next.text)
	for len(o.recent) > keptLines || o.bytes > keptBytes {
		old := o.recent[0]
		o.recent[0] = line{}
		o.recent, o.bytes, o.dropped = o.recent[1:], o.bytes-len(old.text), o.dropped+1
		switch old.stage {
		case workload.Other:
		case workload.Started:
			o.starts = append(o.starts[max(len(o.starts)+1-keptStarts, 0):], old)
		default:
			o.starts = slices.DeleteFunc(o.starts, func(start line) bool { return start.jid == old.jid && start.pid == old.pid })
		}
	}
}

// since returns the lines from a position on, and the position after them.
func (o *output) since(position int) ([]line, int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	end := o.dropped + len(o.recent)
	if position == 0 {
		return slices.Concat(o.starts, o.recent), end
	}
	return slices.Clone(o.recent[max(position-o.dropped, 0):]), end
}

// Read implements workload.Stream. It keeps fewer lines than anyone asks for.
func (o *output) Read(ctx context.Context, _ int, followFrom time.Time, to io.Writer) error {
	for lines, position := o.since(0); ; lines, position = o.since(position) {
		for _, l := range lines {
			if _, err := fmt.Fprintf(to, "%s %s", l.at.Format(time.RFC3339Nano), l.text); err != nil {
				return err
			}
		}
		if followFrom.IsZero() {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(followLinesEvery):
		}
	}
}

func (*output) String() string { return "the command's output" }

// flush gives the last of the output a moment to be passed on.
func (o *output) flush() {
	done := make(chan struct{})
	go func() {
		o.readers.Wait()
		o.unwritten.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(flushWait):
	}
}
