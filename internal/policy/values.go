package policy

import (
	"net"
	"path"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// Words that stand for no value. In a rule they undo what defaults set.
const (
	off  = "off"
	auto = "auto"
)

const (
	longestName  = 100
	largestCount = 10_000
)

func isOff(text string) bool {
	return strings.EqualFold(text, off) || strings.EqualFold(text, "false")
}

// oneOf returns a parser for a closed set of words, in any case.
func oneOf[T ~string](choices ...T) func(string) (T, *Problem) {
	return func(text string) (T, *Problem) {
		words := make([]string, len(choices))
		for i, choice := range choices {
			if strings.EqualFold(text, string(choice)) {
				return choice, nil
			}
			words[i] = string(choice)
		}
		return "", refuse("write "+either(words), "%s is not one of its values", quote(text))
	}
}

// orWord returns a parser that also takes a word for the zero value.
func orWord[T any](word string, parse func(string) (T, *Problem)) func(string) (T, *Problem) {
	return func(text string) (zero T, problem *Problem) {
		if strings.EqualFold(text, word) || word == off && isOff(text) {
			return zero, nil
		}
		return parse(text)
	}
}

// atLeast returns a parser for durations that have a floor.
func atLeast(floor time.Duration) func(string) (time.Duration, *Problem) {
	return func(text string) (time.Duration, *Problem) {
		d, problem := parseDuration(text)
		if problem == nil && d < floor {
			return 0, refuse("write "+FormatDuration(floor)+" or more", "%s is too short", quote(text))
		}
		return d, problem
	}
}

func parseBool(text string) (bool, *Problem) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", off:
		return false, nil
	}
	return false, refuse("write true or false", "%s is neither true nor false", quote(text))
}

func parseSeverity(text string) (string, *Problem) {
	if strings.EqualFold(text, "warning") {
		text = "warn"
	}
	severity, problem := oneOf("info", "warn", "error")(text)
	return strings.ToUpper(severity), problem
}

func parseCount(text string) (int, *Problem) {
	count, err := strconv.Atoi(text)
	if err != nil || count < 1 || count > largestCount {
		return 0, refuse("write 1 for one restart at a time", "%s is not a whole number from 1 to %d", quote(text), largestCount)
	}
	return count, nil
}

func parseName(text string) (string, *Problem) {
	if len(text) > longestName || !printable(text) {
		return "", refuse("write a short name such as mailers", "%s is not one printable line of at most %d bytes", quote(text), longestName)
	}
	return text, nil
}

// printable reports whether text is safe in a log line. Persian and emoji need the joiners.
func printable(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) && !unicode.Is(unicode.Join_Control, r) })
}

func parseLogFile(text string) (string, *Problem) {
	if !printable(text) || strings.HasPrefix(text, "~") || strings.HasSuffix(text, "/") || strings.Contains(text, "://") {
		return "", refuse("write the path as the worker sees it, such as /srv/app/log/sidekiq.log", "%s is not a file's path", quote(text))
	}
	return text, nil
}

func parseClass(text string) (string, *Problem) {
	if _, err := path.Match(text, ""); err != nil || !printable(text) || strings.ContainsAny(text, " ,/") {
		return "", refuse(`give each class or glob by itself, as in [BackupJob, "Export::*"]`, "%s cannot match a job's class", quote(text))
	}
	return strings.TrimPrefix(text, "::"), nil
}

func parseListen(text string) (string, *Problem) {
	host, port, err := net.SplitHostPort(text)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil || !printable(host) || strings.ContainsAny(host, " /@") {
		return "", refuse("write HOST:PORT, such as 127.0.0.1:9471, or off", "%s is not an address to listen on", quote(text))
	}
	return text, nil
}
