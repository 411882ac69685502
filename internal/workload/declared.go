package workload

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"time"
)

// NoTimeout stands for the timeout of a worker that finishes its work however long that takes.
const NoTimeout = 10 * 365 * 24 * time.Hour

// Declaration is how the workers of a kind with no code of its own are known.
type Declaration struct {
	// Command matches a worker unless Except does. Parent matches the master that replaces it, where it has one.
	Command, Except, Parent Patterns
	Timeout                 Timeout
	// BuiltIn says that the agent has declared it, and not the operator.
	BuiltIn bool
}

// Patterns are globs over a command line.
type Patterns struct {
	Globs []string
	// Any matches what one of the globs does. It is nil if there is none.
	Any *regexp.Regexp
}

var interpreter = regexp.MustCompile(`^(python|pypy|ruby|node|perl|php)[\d.]*$`)

// Match tries a command line as it stands, and in its short form.
func (p Patterns) Match(args []string) bool {
	if p.Any == nil {
		return false
	}
	words := strings.Fields(strings.Join(args, " "))
	return len(words) > 0 && (p.Any.MatchString(strings.Join(words, " ")) || p.Any.MatchString(shortForm(words)))
}

// shortForm has neither the interpreter nor the program's directory: "/usr/bin/python3 -u /srv/bin/rq worker" is "rq worker".
func shortForm(words []string) string {
	if interpreter.MatchString(path.Base(words[0])) {
		if script := slices.IndexFunc(words[1:], func(word string) bool { return word[0] != '-' }); script >= 0 {
			words = words[1+script:]
		}
	}
	return strings.TrimSpace(path.Base(words[0]) + " " + strings.Join(words[1:], " "))
}

// Matches says whether a command line is that of a worker, or of a fork of one.
func (d *Declaration) Matches(args []string) bool {
	return d.Command.Match(args) && !d.Except.Match(args)
}

// MayBe says whether a process with these arguments may be a worker of the kind. It is asked of every process.
func (k *Kind) MayBe(args []string) bool {
	if k.Declared != nil {
		return k.Declared.Matches(args)
	}
	return len(args) > 0 && k.HasTitle(args[0])
}
