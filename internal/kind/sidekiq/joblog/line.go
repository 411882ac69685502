// Package joblog reads the lines that Sidekiq logs when a job starts and ends, from the journal or a file.
package joblog

import (
	"bytes"
	"cmp"
	"encoding/json"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/memkiller/memkiller/internal/workload"
)

// MaxLine bounds a line. A longer one is skipped.
const MaxLine = 64 << 10

const bootMessage = "Running in ruby "

// The types that every kind with jobs shares.
type (
	// Job names a job.
	Job = workload.Job
	// Line is one line of a worker's log.
	Line = workload.JobLine
	// Stage says what a line reports.
	Stage = workload.Stage
)

// The stages of a job.
const (
	Other   = workload.Other
	Started = workload.Started
	Done    = workload.Done
	Failed  = workload.Failed
	Skipped = workload.Skipped
)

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
	if line.JID != "" {
		line.Boot, line.Notice, line.Count = false, workload.NoNotice, 0 // a job may log anything
	}
	if !ok && !line.Notice.IsWarning() || line.PID <= 0 {
		return Line{}, false
	}
	if line.Stage == Other || !line.Valid() {
		return Line{At: line.At, PID: line.PID, Boot: line.Boot, Notice: line.Notice, Count: line.Count}, true
	}
	if !workload.IsID(line.Thread) {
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
	return withMessage(line, string(message)), ok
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
		return Line{
			At:     parseTime(cmp.Or(entry.Time, entry.Timestamp)),
			Job:    job,
			PID:    entry.PID,
			Thread: entry.SidekiqTID,
			Stage:  stageOf(entry.Status),
		}, true
	}
	message, _ := entry.Message.(string)
	job := Job{JID: entry.Context.JID, Class: entry.Context.Class}
	return withMessage(Line{At: parseTime(entry.TS), Job: job, PID: entry.PID, Thread: entry.TID}, message), entry.Level == "INFO"
}

func withMessage(line Line, message string) Line {
	line.Stage, line.Boot = stageOf(message), strings.HasPrefix(message, bootMessage)
	switch first, rest, _ := strings.Cut(message, " "); {
	case message == "Shutting down":
		line.Notice = workload.ShutsDown
	case strings.HasPrefix(message, "Received TSTP"):
		line.Notice = workload.Quiets
	case first == "Terminating" && strings.Contains(rest, " busy "):
		line.Notice = workload.Cuts
	case first == "Pushed" && strings.HasSuffix(rest, " jobs back to Redis"):
		count, _ := strconv.ParseUint(strings.TrimSuffix(rest, " jobs back to Redis"), 10, 16) // anything else proves no job requeued
		line.Notice, line.Count = workload.PushesBack, int(count)
	case strings.HasPrefix(message, "Failed to requeue "):
		line.Notice = workload.FailsToPush
	case message == "Bye!":
		line.Notice = workload.Exits
	}
	return line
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
