package policy

import (
	"math"
	"testing"
	"time"
)

func TestParseSize(t *testing.T) {
	for text, want := range map[string]uint64{
		"0": 0, "off": 0, "0MiB": 0, "0%": 0, "512B": 512, "2000000KiB": 2_048_000_000, "0800M": 800 << 20,
		"1.5GiB": 3 << 29, "2 gib": 2 << 30, "2\u00a0GiB": 2 << 30, ".5g": 1 << 29, "512Mi": 1 << 29, "1k": 1024, "1T": 1 << 40,
		"1kB": 1000, "1.1 mb": 1_100_000, "2GB": 2_000_000_000, "80 %": 800, "0.1%": 1,
	} {
		if got, problem := parseSize(text); problem != nil || got.of(1000) != want {
			t.Errorf("%q is %d (%v), want %d", text, got.of(1000), problem, want)
		}
	}
}

func TestFormatSize(t *testing.T) {
	for bytes, want := range map[uint64]string{
		0: "0 B", 1023: "1023 B", 1024: "1 KiB", 800 << 20: "800 MiB", 1<<30 - 1: "1 GiB", 2_048_000_000: "1.9 GiB", math.MaxUint64: "16 EiB",
	} {
		same(t, want, FormatSize(bytes))
	}
}

func TestDurations(t *testing.T) {
	for _, tt := range []struct {
		text  string
		value time.Duration
		shown string
	}{
		{"0", 0, "0s"},
		{"250ms", 250 * time.Millisecond, "250ms"},
		{"1.5s", 1500 * time.Millisecond, "1.5s"},
		{"90s", 90 * time.Second, "1m30s"},
		{" 15 Min ", 15 * time.Minute, "15m"},
		{"1h30m", 90 * time.Minute, "1h30m"},
		{"1 hour 5 seconds", time.Hour + 5*time.Second, "1h5s"},
		{"2d", 48 * time.Hour, "2d"},
		{"1w", 168 * time.Hour, "7d"},
	} {
		got, err := ParseDuration(tt.text)
		if err != nil || got != tt.value {
			t.Errorf("%q is %v (%v), want %v", tt.text, got, err, tt.value)
		}
		same(t, tt.shown, FormatDuration(tt.value))
	}
	same(t, "-1m30s", FormatDuration(-90*time.Second))
	for _, text := range []string{"", "5", "m", "1y", "1..5s"} {
		if got, err := ParseDuration(text); err == nil {
			t.Errorf("%q is read as %v", text, got)
		}
	}
}

func TestUnitName(t *testing.T) {
	for name, want := range map[string]string{
		"": "", "jobs": "jobs.service", "jobs.service": "jobs.service", "worker.1": "worker.1.service", "docker-1f.scope": "docker-1f.scope",
	} {
		same(t, want, UnitName(name))
	}
}
