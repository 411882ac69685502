// Package joblog reads the lines that Sidekiq logs when a job starts and ends, from the journal or a file.
package joblog

import (
	"bytes"
	"cmp"
	"encoding/json"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Limits on what is taken from a worker. A longer line or name is skipped.
const (
	MaxLine  = 64 << 10
	maxJID   = 64
	maxClass = 256
)

const bootMessage = "Running in ruby "

// Job names a job. It never holds the job's arguments.
type Job struct {
	JID   string `json:"jid"`
	Class string `json:"worker_class"`
}

// Valid reports whether both fields look like names, and so are safe to print.
func (j Job) Valid() bool {
	return isName(j.JID, maxJID) && isName(j.Class, maxClass)
}

func isName(text string, limit int) bool {
	return text != "" && len(text) <= limit && !strings.ContainsFunc(text, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-:.#/", r)
	})
}

// Stage says what a line reports.
type Stage int

// The stages of a job.
const (
	// Other is any other line at the level of job lines. It shows that the log works, and how far it has come.
	Other Stage = iota
	Started
	Done
	Failed
	// Skipped is a job that GitLab deferred or dropped without running it.
	Skipped
)

// Line is one line of a worker's log.
type Line struct {
	// At is zero if neither the line nor its source has a time.
	At time.Time
	Job
	// PID is the worker's, in its own pid namespace.
	PID int
	// Thread is Sidekiq's name for the thread, not the kernel's. GitLab may log none.
	Thread string
	Stage  Stage
	// Boot marks the line that Sidekiq writes before it takes its first job.
	Boot bool
}

// Parse reads a line in the format of Sidekiq 6, 7 or 8, in Sidekiq's JSON, in GitLab's or in sidekiq-logstash's.
func Parse(text []byte) (Line, bool) {
	if len(text) > MaxLine {
		return Line{}, false
	}
	text = bytes.TrimSpace(text)
	parse := parseText
	if bytes.HasPrefix(text, []byte("{")) {
		parse = parseJSON
	}
	line, ok := parse(text)
	if !ok || line.PID <= 0 {
		return Line{}, false
	}
	if line.Stage == Other || !line.Valid() {
		return Line{At: line.At, PID: line.PID, Boot: line.Boot && line.JID == ""}, true
	}
	if !isName(line.Thread, maxJID) {
		line.Thread = ""
	}
	return line, true
}

// parseText reads both orders:
//
//	TIME pid=N tid=T class=C jid=J INFO: start
//	INFO  TIME pid=N tid=T jid=J class=C: start
func parseText(text []byte) (line Line, ok bool) {
	header, message, found := bytes.Cut(text, []byte(": "))
	if !found || !utf8.Valid(header) {
		return Line{}, false
	}
	for field := range bytes.FieldsSeq(header) {
		key, value, isPair := bytes.Cut(field, []byte("="))
		switch {
		case !isPair && line.PID == 0 && line.At.IsZero() && len(field) >= len("2006-01-02T15:04:05Z") && field[4] == '-':
			line.At = parseTime(string(field))
		case !isPair:
			// Sidekiq 8 colours the level, even in a file.
			ok = ok || bytes.Contains(field, []byte("INFO"))
		case string(key) == "pid" && line.PID == 0:
			line.PID, _ = strconv.Atoi(string(value))
		case string(key) == "tid" && line.Thread == "":
			line.Thread = string(value)
		case string(key) == "jid" && line.JID == "":
			line.JID = string(value)
		case string(key) == "class" && line.Class == "":
			line.Class = string(value)
		}
	}
	line.Stage, line.Boot = stageOf(string(message)), bytes.HasPrefix(message, []byte(bootMessage))
	return line, ok
}

func parseJSON(text []byte) (Line, bool) {
	type names struct {
		JID     string `json:"jid"`
		Class   string `json:"class"`
		Wrapped string `json:"wrapped"`
	}
	var entry struct {
		PID int `json:"pid"`
		// Sidekiq's formatter.
		TS      string `json:"ts"`
		TID     string `json:"tid"`
		Level   string `json:"lvl"`
		Message any    `json:"msg"`
		Context names  `json:"ctx"`
		// GitLab's.
		names
		Time       string `json:"time"`
		SidekiqTID string `json:"sidekiq_tid"`
		Status     string `json:"job_status"`
		// sidekiq-logstash's is GitLab's with this for the time.
		Timestamp string `json:"@timestamp"`
	}
	if json.Unmarshal(text, &entry) != nil {
		return Line{}, false
	}
	if entry.Status != "" {
		job := Job{JID: entry.JID, Class: entry.Class}
		if entry.Wrapped != "" {
			job.Class = entry.Wrapped
		}
		return Line{At: parseTime(cmp.Or(entry.Time, entry.Timestamp)), Job: job, PID: entry.PID, Thread: entry.SidekiqTID, Stage: stageOf(entry.Status)}, true
	}
	message, _ := entry.Message.(string)
	job := Job{JID: entry.Context.JID, Class: entry.Context.Class}
	line := Line{At: parseTime(entry.TS), Job: job, PID: entry.PID, Thread: entry.TID, Stage: stageOf(message), Boot: strings.HasPrefix(message, bootMessage)}
	return line, entry.Level == "INFO"
}

func parseTime(text string) time.Time {
	at, err := time.Parse(time.RFC3339Nano, text)
	if err != nil {
		return time.Time{}
	}
	return at
}

func stageOf(message string) Stage {
	switch message {
	case "start", "started":
		return Started
	case "done":
		return Done
	case "fail":
		return Failed
	case "deferred", "dropped":
		return Skipped
	default:
		return Other
	}
}
