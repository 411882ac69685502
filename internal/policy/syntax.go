package policy

import (
	"bytes"
	"slices"
	"sort"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// largestSearch bounds the files in which failingLine parses again and again.
const largestSearch = 64 * kib

// reportSyntax turns the YAML library's error, which is only text, into a problem.
func (p *parser) reportSyntax(text []byte, err error) {
	message, line := strings.TrimPrefix(err.Error(), "yaml: "), 0
	if rest, hasLine := strings.CutPrefix(message, "line "); hasLine {
		number, after, _ := strings.Cut(rest, ": ")
		line, _ = strconv.Atoi(number)
		message = after
	}
	if exact, found := failingLine(text, err); found {
		line = exact
	}

	mentions := func(part string) bool { return strings.Contains(message, part) }
	suggestion := "check the indentation, the brackets, the quotes and the space after each colon"
	switch {
	case mentions("unknown anchor"), mentions("alphabetic or numeric"):
		message = "a value that starts with * or & is read as an alias or an anchor" // the library's text quotes the input
		suggestion = `put a glob in quotes, as in "*.service"`
	case mentions("UTF-"), mentions("control characters"), mentions("Unicode"):
		suggestion = "save the file as plain UTF-8 text"
	case mentions("escape"), mentions("hexdecimal"):
		suggestion = "put a value with a backslash in single quotes"
	case bytes.HasPrefix(text, []byte("```")):
		suggestion = "remove the Markdown fence"
	case mentions("tab character"), mentions("cannot start any token"):
		suggestion = "indent with spaces, not tabs, and quote a value that starts with a sign"
	case bytes.ContainsRune(text, '\u00a0'):
		suggestion = "replace each no-break space (U+00A0) with a plain space, and " + suggestion
	}
	p.report(line, "", &Problem{Message: "is not valid YAML: " + message, Suggestion: suggestion})
}

// failingLine finds the fewest lines that give the same error. The library
// names no line for some errors, and for a wrong indent it names the one before
// the enclosing block, which can be the whole list of rules.
func failingLine(text []byte, failure error) (line int, found bool) {
	if len(text) > largestSearch {
		return 0, false
	}
	lines := slices.Collect(bytes.Lines(text))
	last := sort.Search(len(lines), func(i int) bool {
		err := yaml.Unmarshal(bytes.Join(lines[:i+1], nil), new(yaml.Node))
		return err != nil && err.Error() == failure.Error()
	})
	return last + 1, last < len(lines)
}
