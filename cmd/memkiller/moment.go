package main

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/memkiller/memkiller/internal/policy"
)

// momentFlag is a flag that takes a time as journalctl does, or a bare duration for so long ago.
type momentFlag struct {
	at   time.Time
	text string
}

func (m *momentFlag) Set(text string) (err error) {
	m.text = strings.Join(strings.Fields(text), " ")
	m.at, err = parseMoment(m.text, time.Now())
	return err
}

func (m *momentFlag) String() string { return m.text }

func (*momentFlag) Type() string { return "TIME" }

var (
	daysAhead   = map[string]int{"yesterday": -1, "today": 0, "tomorrow": 1}
	dateLayouts = []string{time.RFC3339, time.DateTime, "2006-01-02 15:04", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly}
)

// parseMoment reads a time with no zone in that of now.
func parseMoment(text string, now time.Time) (time.Time, error) {
	if plain, inUTC := strings.CutSuffix(text, " UTC"); inUTC {
		text, now = plain, now.UTC()
	}
	year, month, day := now.Date()
	if text == "now" {
		return now, nil
	}
	if ahead, named := daysAhead[text]; named {
		return time.Date(year, month, day+ahead, 0, 0, 0, 0, now.Location()), nil
	}
	if seconds, err := strconv.ParseFloat(strings.TrimPrefix(text, "@"), 64); err == nil && text[0] == '@' {
		return time.UnixMilli(int64(seconds * 1000)), nil
	}
	for _, dated := range []string{text, now.Format(time.DateOnly) + " " + text} {
		for _, layout := range dateLayouts {
			if at, err := time.ParseInLocation(layout, dated, now.Location()); err == nil {
				return at, nil
			}
		}
	}
	if d, err := policy.ParseDuration(strings.TrimPrefix(text, "+")); err == nil && text[0] == '+' {
		return now.Add(d), nil
	}
	if d, err := policy.ParseDuration(strings.TrimSuffix(strings.TrimPrefix(text, "-"), " ago")); err == nil && d > 0 {
		return now.Add(-d), nil
	}
	return time.Time{}, fmt.Errorf(`write a time such as %q, 07:00, yesterday, "2 hours ago" or 24h`, now.Format("2006-01-02 15:04"))
}
