package policy

import (
	"fmt"
	"strconv"
	"strings"
)

// Problem is one thing that is wrong in a policy or a variable. It never holds a password.
type Problem struct {
	File       string `json:"file"`           // the policy's path, or a variable's source
	Line       int    `json:"line,omitempty"` // 0 where there is none
	Key        string `json:"key,omitempty"`  // "soft_limit", "lease.slots" or a variable's name
	Message    string `json:"message"`
	Suggestion string `json:"suggestion,omitempty"`
}

// Error gives the problem as "FILE:LINE: KEY: MESSAGE; SUGGESTION".
func (p Problem) Error() string {
	text := p.Message
	if p.Suggestion != "" {
		text += "; " + p.Suggestion
	}
	if p.Key != "" {
		text = p.Key + ": " + text
	}
	if p.File != "" {
		text = position(p.File, p.Line) + ": " + text
	}
	return text
}

// Problems is everything that is wrong, in the order of the file.
type Problems []Problem

// Error gives one problem a line.
func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.Error()
	}
	return strings.Join(lines, "\n")
}

func position(file string, line int) string {
	if line == 0 {
		return file
	}
	return fmt.Sprintf("%s:%d", file, line)
}

// refuse describes a bad value. Whoever knows where the value stands adds that.
func refuse(suggestion, format string, args ...any) *Problem {
	return &Problem{Message: fmt.Sprintf(format, args...), Suggestion: suggestion}
}

// quote makes input fit for a message: short, on one line, and without the
// password of a URL that has ended up under the wrong key.
func quote(text string) string {
	const longest = 60
	if scheme, _, isURL := strings.Cut(text, "://"); isURL {
		text = scheme + "://..."
	}
	if colon := strings.Index(text, ":"); colon >= 0 && strings.Contains(text[colon:], "@") {
		text = text[:colon] + ":..."
	}
	if len(text) > longest {
		text = strings.ToValidUTF8(text[:longest], "") + "..."
	}
	return strconv.Quote(text)
}

// either joins words as "a, b or c".
func either(words []string) string {
	last := len(words) - 1
	if last < 1 {
		return strings.Join(words, "")
	}
	return strings.Join(words[:last], ", ") + " or " + words[last]
}
