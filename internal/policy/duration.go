package policy

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
)

const (
	day  = 24 * time.Hour
	week = 7 * day

	// longestDuration leaves room to add durations to each other and to a clock.
	longestDuration = 3650 * day

	durationExample = "write a duration such as 90s, 15m, 1h30m or 2d"
)

// ParseDuration reads a duration as the policy spells it: "90s", "15min", "1h30m", "2d".
// It refuses a bare number other than 0, and more than ten years.
func ParseDuration(text string) (time.Duration, error) {
	d, problem := parseDuration(strings.TrimSpace(text))
	if problem != nil {
		return 0, *problem
	}
	return d, nil
}

func parseDuration(text string) (time.Duration, *Problem) {
	var total time.Duration
	for rest := text; ; {
		number, tail, problem := cutNumber(rest, "duration", durationExample)
		if problem != nil {
			if rest != text {
				problem = refuse(durationExample, "%s is not a duration", quote(text))
			}
			return 0, problem
		}
		first := rest == text
		rest = strings.TrimLeftFunc(tail, unicode.IsLetter)
		unit := tail[:len(tail)-len(rest)]
		switch {
		case first && tail == "" && number.Sign() == 0:
			return 0, nil
		case first && tail == "":
			return 0, refuse(fmt.Sprintf("write %[1]ss for seconds or %[1]sm for minutes", text), "%s has no unit", quote(text))
		case unit == "":
			return 0, refuse(durationExample, "%s has a number without a unit", quote(text))
		case unit == "M":
			return 0, refuse("write m or min for minutes", "%s is ambiguous, since M is months to systemd", quote(text))
		case durationFactor(unit) == 0:
			return 0, refuse("use ms, s, m, min, h, d or w", "%s has an unknown unit", quote(text))
		}
		part, ok := scale(number, int64(durationFactor(unit)))
		if !ok || time.Duration(part) > longestDuration-total {
			return 0, refuse("write at most "+FormatDuration(longestDuration), "%s is out of range", quote(text))
		}
		total += time.Duration(part)
		rest = strings.TrimLeftFunc(rest, unicode.IsSpace)
		if rest == "" {
			return total, nil
		}
	}
}

// durationFactor gives the length of a unit as systemd.time(7) spells it, or 0.
func durationFactor(unit string) time.Duration {
	switch strings.ToLower(unit) {
	case "ms", "msec":
		return time.Millisecond
	case "s", "sec", "secs", "second", "seconds":
		return time.Second
	case "m", "min", "mins", "minute", "minutes":
		return time.Minute
	case "h", "hr", "hrs", "hour", "hours":
		return time.Hour
	case "d", "day", "days":
		return day
	case "w", "week", "weeks":
		return week
	}
	return 0
}

// FormatDuration gives a duration to the millisecond, as the policy spells it:
// "1h30m", "2d", "1.5s", "250ms", "0s".
func FormatDuration(d time.Duration) string {
	var text strings.Builder
	d = d.Round(time.Millisecond)
	if d < 0 {
		text.WriteString("-")
		d = d.Abs()
	}
	if d > 0 && d < time.Second {
		return text.String() + d.String()
	}
	for _, unit := range []string{"d", "h", "m"} {
		if length := durationFactor(unit); d >= length {
			fmt.Fprintf(&text, "%d%s", d/length, unit)
			d %= length
		}
	}
	if d > 0 || text.Len() == 0 {
		text.WriteString(strconv.FormatFloat(float64(d.Milliseconds())/1000, 'f', -1, 64) + "s")
	}
	return text.String()
}
