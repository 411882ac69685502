// Package eventlog writes the agent's log, to the journal or as JSON lines.
// Logging never blocks its caller, since journald can stall for seconds.
package eventlog

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/coreos/go-systemd/v22/journal"
	"github.com/rs/zerolog"
	"github.com/rs/zerolog/journald"
)

const (
	backlog    = 4096
	flushWait  = 2 * time.Second
	timeLayout = "2006-01-02T15:04:05.000Z"
)

// Severity is how much an entry matters, in GitLab's spelling.
type Severity string

// The severities.
const (
	Info  Severity = "INFO"
	Warn  Severity = "WARN"
	Error Severity = "ERROR"
)

var levels = map[Severity]zerolog.Level{Info: zerolog.InfoLevel, Warn: zerolog.WarnLevel, Error: zerolog.ErrorLevel}

// Reaches says whether it is at least as grave as another, which may be empty.
func (s Severity) Reaches(least Severity) bool { return levels[s] >= levels[least] }

// Entry is one line of the log. It must not change once it has been written.
type Entry struct {
	Time     time.Time
	Severity Severity
	Event    Event
	// Message tells it to a person. It may quote a worker's text.
	Message string
	// Phrase, if set, replaces Message in JSON, where GitLab's dashboards match on it.
	Phrase string
	// PID is the worker that the line is about, or 0.
	PID int
	// Fields alternates names and values.
	Fields []any
}

// JSON gives the entry as one object, with no line end.
func (e *Entry) JSON() []byte {
	var line bytes.Buffer
	logger := zerolog.New(&line)
	e.fill(logger.Log(), "time").Msg(printable(cmp.Or(e.Phrase, e.Message)))
	return bytes.TrimSuffix(line.Bytes(), []byte("\n"))
}

// hostName is that of the node where the agent runs in a pod.
var hostName = sync.OnceValue(func() string {
	name, _ := os.Hostname() // a host with no name has an empty one
	return cmp.Or(os.Getenv("NODE_NAME"), name)
})

// JSONWithText also has the whole sentence and the host's name, for a hook to post.
func (e *Entry) JSONWithText() []byte {
	with := *e
	with.Fields = append(slices.Clip(e.Fields), "host", hostName(), "text", printable(e.Message))
	return with.JSON()
}

// Text is the message, fit to be shown.
func (e *Entry) Text() string { return printable(e.Message) }

// Field returns the value of this name, or nil.
func (e *Entry) Field(name string) any {
	for pair := range slices.Chunk(e.Fields, 2) {
		if pair[0] == name {
			return pair[1]
		}
	}
	return nil
}

func (e *Entry) fill(event *zerolog.Event, timeKey string) *zerolog.Event {
	event.Str("severity", string(e.Severity)).Str(timeKey, e.Time.UTC().Format(timeLayout)).Str("event", string(e.Event))
	if e.PID != 0 {
		event.Int("pid", e.PID)
	}
	return event.Fields(e.Fields)
}

// printable keeps a worker's text from forging a line or steering a terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) {
			return r
		}
		return unicode.ReplacementChar
	}, text)
}

type queued struct {
	entry *Entry
	json  bool
}

// Logger writes entries in order. Any goroutine may use it.
type Logger struct {
	out     io.Writer
	journal io.Writer // nil outside a service
	// outIsJournal is false where a service has its standard output sent to a file.
	outIsJournal bool
	json         atomic.Bool
	dropped      atomic.Int64
	pending      atomic.Int64
	queue        chan queued
	flushed      chan struct{}
}

// New returns a Logger that writes to the journal if the program's standard error leads there, and otherwise to out.
// JSON always goes where out leads. In the journal it has the same fields and priority as a sentence.
func New(out io.Writer) *Logger {
	l := &Logger{out: out, queue: make(chan queued, backlog), flushed: make(chan struct{})}
	if inService, _ := journal.StderrIsJournalStream(); inService && out == os.Stdout {
		l.journal = journald.NewJournalDWriter()
		l.outIsJournal, _ = journal.StdoutIsJournalStream()
	}
	go l.run()
	return l
}

// UseJSON chooses the format of the entries that are written from now on.
func (l *Logger) UseJSON(json bool) { l.json.Store(json) }

// Write queues an entry. Past the backlog it drops the entry, and a later line says so.
func (l *Logger) Write(e *Entry) {
	l.pending.Add(1)
	select {
	case l.queue <- queued{entry: e, json: l.json.Load()}:
	default:
		l.pending.Add(-1)
		l.dropped.Add(1)
	}
}

// Pending counts the entries that are queued and not yet written.
func (l *Logger) Pending() int { return int(l.pending.Load()) }

// Close gives what is queued a moment to be written.
func (l *Logger) Close() {
	late := time.After(flushWait)
	select {
	case l.queue <- queued{json: l.json.Load()}:
	case <-late:
		return
	}
	select {
	case <-l.flushed:
	case <-late:
	}
}

func (l *Logger) run() {
	defer close(l.flushed)
	for next := range l.queue {
		if n := l.dropped.Swap(0); n > 0 {
			l.write(&Entry{
				Time:     time.Now(),
				Severity: Warn,
				Event:    Warning,
				Message:  fmt.Sprintf("%d log lines were dropped because the log was not being read", n),
			}, next.json)
		}
		if next.entry == nil {
			return
		}
		l.write(next.entry, next.json)
		l.pending.Add(-1)
	}
}

// write ignores errors: there is nowhere left to report them.
func (l *Logger) write(e *Entry, json bool) {
	switch {
	case json && !l.outIsJournal:
		_, _ = l.out.Write(append(e.JSON(), '\n'))
	case l.journal != nil:
		logger := zerolog.New(l.journal)
		// The journald writer leaves out a field that is named "time" in lower case.
		event := e.fill(logger.WithLevel(levels[e.Severity]), "TIME").Str("SYSLOG_IDENTIFIER", "memkiller")
		if e.PID != 0 {
			event.Int("OBJECT_PID", e.PID) // shows the line in the worker's own journal too
		}
		if json {
			event.Msg(string(e.JSON()))
		} else {
			event.Msg(printable(e.Message))
		}
	default:
		_, _ = fmt.Fprintf(l.out, "%s %-5s %s\n", e.Time.UTC().Format(timeLayout), e.Severity, printable(e.Message))
	}
}
