package main

import (
	"testing"
	"time"
)

func TestMomentsAreReadAsJournalctlReadsThem(t *testing.T) {
	now := time.Date(2026, 3, 1, 0, 30, 0, 0, time.FixedZone("", 3600))
	for text, want := range map[string]string{
		"now": "2026-02-28T23:30:00Z", "today": "2026-02-28T23:00:00Z", "yesterday": "2026-02-27T23:00:00Z", "tomorrow": "2026-03-01T23:00:00Z",
		"today UTC": "2026-02-28T00:00:00Z", "07:00": "2026-03-01T06:00:00Z", "07:00:05": "2026-03-01T06:00:05Z",
		"2025-12-28": "2025-12-27T23:00:00Z", "2025-12-28 07:00": "2025-12-28T06:00:00Z", "2025-12-28 07:00:09 UTC": "2025-12-28T07:00:09Z",
		"2025-12-28T07:00:00+02:00": "2025-12-28T05:00:00Z", "@1700000000": "2023-11-14T22:13:20Z",
		"24h": "2026-02-27T23:30:00Z", "-1h": "2026-02-28T22:30:00Z", "2 hours ago": "2026-02-28T21:30:00Z", "+1h30m": "2026-03-01T01:00:00Z",
		"": "", "0": "", "7": "", "25:00": "", "2025-13-01": "", "28.12.2025": "", "last night": "",
	} {
		at, err := parseMoment(text, now)
		if got := at.UTC().Format(time.RFC3339); (err != nil) != (want == "") || err == nil && got != want {
			t.Errorf("%q is %s, %v; want %q", text, got, err, want)
		}
	}
}
