package main

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// manPage turns the Markdown that the manual uses into a man page. A table becomes a list, which fits any terminal.
type manPage struct {
	name, volume, summary string
	section               int
	// synopsis and seeAlso are Markdown.
	synopsis, seeAlso string
}

func (m manPage) from(markdown string) string {
	summary := strings.ToLower(m.summary[:1]) + m.summary[1:]
	seeAlso := m.seeAlso + ", and the full manual in /usr/share/doc/memkiller/docs."
	return fmt.Sprintf(".\\\" %s\n.TH %s %d \"\" memkiller %q\n.nh\n.ad l\n.SH NAME\n%s \\- %s\n", generatedBy, strings.ToUpper(m.name), m.section, m.volume, m.name, summary) +
		roff("## Synopsis\n"+m.synopsis+"\n"+markdown+"\n## See also\n"+seeAlso+"\n")
}

var (
	codeSpan   = regexp.MustCompile("`([^`]+)`")
	strong     = regexp.MustCompile(`\*\*([^*]+)\*\*`)
	emphasis   = regexp.MustCompile(`\*(\w[\w -]*)\*`)
	linkToPage = regexp.MustCompile(`\[([^][]+)\]\((\w+\.md)[^)]*\)`)
	otherLink  = regexp.MustCompile(`\[([^][]+)\]\([^)]*\)`)
	listItem   = regexp.MustCompile(`^(-|\d+\.) (.*)`)
	escapes    = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "~", `\(ti`, "│", `\(br`)
)

func roff(markdown string) string {
	var out, columns []string
	var inExample bool
	// A blank line begins a paragraph only if text follows it, and no heading comes before it.
	var afterBlank, afterHeading bool
	for line := range strings.SplitSeq(markdown, "\n") {
		trimmed := strings.TrimSpace(line)
		item := listItem.FindStringSubmatch(trimmed)
		switch {
		case strings.HasPrefix(trimmed, "```"):
			if inExample = !inExample; inExample {
				out = append(out, ".IP", ".EX")
			} else {
				out = append(out, ".EE")
			}
		case inExample:
			out = append(out, asText(escapes.Replace(line)))
		case trimmed == "", strings.HasPrefix(trimmed, "<!--"):
			afterBlank, columns = true, nil
			continue
		case strings.HasPrefix(line, "# "):
			out = append(out, ".SH DESCRIPTION")
		case strings.HasPrefix(line, "## "):
			out = append(out, ".SH "+strings.ToUpper(line[len("## "):]))
		case strings.HasPrefix(line, "### "):
			out = append(out, ".SS "+line[len("### "):])
		case strings.HasPrefix(line, "|---"):
		case strings.HasPrefix(line, "|") && columns == nil:
			columns = cells(line)
		case strings.HasPrefix(line, "|"):
			out = append(out, entry(columns, cells(line))...)
		case item != nil:
			out = append(out, ".IP "+strings.Replace(item[1], "-", `\(bu`, 1)+" 3", inline(item[2]))
		case afterBlank && !afterHeading:
			out = append(out, ".PP", inline(trimmed))
		default:
			out = append(out, inline(trimmed))
		}
		afterBlank, afterHeading = false, strings.HasPrefix(line, "#") && !inExample
	}
	return strings.Join(out, "\n") + "\n"
}

func cells(row string) []string {
	cells := strings.Split(strings.Trim(row, "|"), " | ")
	for i, cell := range cells {
		cells[i] = strings.ReplaceAll(strings.TrimSpace(cell), `\|`, "|")
	}
	return cells
}

// entry has a row's first cell as its tag, and its last as its text. The others follow the tag, with their columns' names.
func entry(columns, row []string) []string {
	tag, last := row[0], len(row)-1
	for i := 1; i < last; i++ {
		if row[i] == "required" {
			tag += " (required)"
		} else {
			tag += " (" + strings.ToLower(columns[i]) + ": " + row[i] + ")"
		}
	}
	return []string{".TP", inline(tag), inline(row[last])}
}

func inline(text string) string {
	text = otherLink.ReplaceAllString(linkToPage.ReplaceAllString(text, "$1 (see $2)"), "$1")
	text = strong.ReplaceAllString(escapes.Replace(text), `\fB$1\fR`)
	return asText(codeSpan.ReplaceAllString(emphasis.ReplaceAllString(text, `\fI$1\fR`), `\fB$1\fR`))
}

// asText keeps a line from being read as a request.
func asText(line string) string {
	if strings.HasPrefix(line, ".") {
		return `\&` + line
	}
	return line
}

func TestRoff(t *testing.T) {
	const markdown = "## Keys\n\nSee [*this*](a.md#b)\n.env too.\n\n| Key | Default | Meaning |\n|---|---|---|\n| `--a x\\|y` | 1 | [It](#it) |\n\n```sh\n# a \\ b\n```\n\n- one\n\nLast\n"
	const want = `.SH KEYS
See \fIthis\fR (see a.md)
\&.env too.
.TP
\fB\-\-a x|y\fR (default: 1)
It
.IP
.EX
# a \e b
.EE
.IP \(bu 3
one
.PP
Last
`
	if diff := cmp.Diff(want, roff(markdown)); diff != "" {
		t.Error(diff)
	}
}
