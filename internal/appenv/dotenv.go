package appenv

import (
	"fmt"
	"strings"

	"github.com/joho/godotenv"
)

// maxQuotedLines bounds a quoted value that runs over several lines, such as a private key.
const maxQuotedLines = 128

// parseDotenv hands the library one statement at a time. Given a whole file, it gives up at the first line
// that Ruby's dotenv would pass over, and lets references to earlier variables double in size without bound.
// The error names the first line that was skipped; the library's own would quote the file.
func parseDotenv(text string) (map[string]string, error) {
	if strings.Contains(text, "\x00") {
		return nil, errNotText
	}
	values := map[string]string{}
	var skipped error
	size := 0
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n")
	for first := 0; first < len(lines); {
		count := statementLength(lines[first:])
		parsed, ok := parseStatement(strings.Join(lines[first:first+count], "\n"), values)
		if !ok && skipped == nil {
			skipped = fmt.Errorf("line %d is skipped: it is not NAME=value, or its value is over %d bytes", first+1, maxValue)
		}
		for name, value := range parsed {
			values[name] = value
			size += len(value)
		}
		if size > 2*maxFile {
			return values, fmt.Errorf("skipped from line %d on: the values add up to more than %d bytes", first+count+1, 2*maxFile)
		}
		first += count
	}
	return values, skipped
}

// statementLength counts the lines up to the end of a quote that the first line leaves open.
func statementLength(lines []string) int {
	name, value, _ := strings.Cut(lines[0], "=")
	value = strings.TrimLeft(value, blanks)
	if strings.Contains(name, "#") || value == "" || value[0] != '"' && value[0] != '\'' {
		return 1
	}
	quote := value[:1]
	for i, line := range lines[:min(len(lines), maxQuotedLines)] {
		if i == 0 {
			line = value[1:]
		}
		if strings.Count(line, quote) > strings.Count(line, `\`+quote) {
			return i + 1
		}
	}
	return 1
}

func parseStatement(statement string, known map[string]string) (map[string]string, bool) {
	if trimmed := strings.TrimSpace(statement); trimmed == "" || trimmed[0] == '#' {
		return nil, true
	}
	// The library expands only what it has read itself, so the variables referred to go first.
	referred := map[string]string{}
	size := len(statement)
	for _, reference := range strings.Split(statement, "$")[1:] {
		reference = strings.TrimPrefix(reference, "{")
		name := reference[:len(reference)-len(strings.TrimLeft(reference, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"))]
		if value, ok := known[name]; ok && isName(name) {
			referred[name] = value
			size += len(value)
		}
	}
	if size > maxValue {
		return nil, false
	}
	// Each gets a marker for a value, which no quoting can change. The text holds no NUL of its own.
	var preamble strings.Builder
	var markers []string
	for name, value := range referred {
		marker := "\x00" + name + "\x00"
		preamble.WriteString(name + "=" + marker + "\n")
		markers = append(markers, marker, value)
	}
	parsed, err := godotenv.Unmarshal(preamble.String() + statement + "\n")
	if err != nil {
		return nil, false
	}
	expand := strings.NewReplacer(markers...)
	for name, value := range parsed {
		if value == "\x00"+name+"\x00" {
			delete(parsed, name)
		} else {
			parsed[name] = expand.Replace(value)
		}
	}
	return parsed, true
}
