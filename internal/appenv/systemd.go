package appenv

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

const blanks = " \t\r"

var errNotText = errors.New("the file holds NUL bytes; save it as UTF-8")

// parseEnvironmentFile follows systemd, whose syntax is not dotenv's: nothing is expanded, a # after a value
// is part of the value, and "export NAME=" sets nothing.
func (r *reader) parseEnvironmentFile(text string) (map[string]string, error) {
	if strings.Contains(text, "\x00") {
		return nil, errNotText
	}
	values := map[string]string{}
	var ignored error
	for text = strings.ReplaceAll(text, "\r\n", "\n"); text != ""; {
		text = strings.TrimLeft(text, blanks+"\n")
		end := strings.IndexAny(text, "=\r\n")
		switch {
		case end < 0:
			return values, ignored
		case text[0] == '#' || text[0] == ';' || text[end] != '=':
			_, text = cutAny(text, "\r\n")
		default:
			name := strings.TrimRight(text[:end], blanks)
			values[name], text = cutValue(text[end+1:])
			if exported, ok := strings.CutPrefix(name, "export "); ok && slices.Contains(r.wanted, exported) {
				ignored = fmt.Errorf(`systemd ignores the line that sets %s; remove its "export"`, exported)
			}
		}
	}
	return values, ignored
}

// cutValue reads quoted parts for as long as they come, and then the bare rest of the line.
func cutValue(text string) (value, rest string) {
	var out strings.Builder
	for {
		text = strings.TrimLeft(text, " \t")
		switch {
		case strings.HasPrefix(text, "'"):
			var quoted string
			quoted, text = cutAny(text[1:], "'")
			out.WriteString(quoted)
		case strings.HasPrefix(text, `"`):
			text = unescape(&out, text[1:], `"`, "\"\\`$")
		default:
			var bare strings.Builder
			text = unescape(&bare, text, "\r\n", "")
			return out.String() + strings.TrimRight(bare.String(), blanks), text
		}
	}
}

// unescape copies text up to one of the bytes in stop, and returns what follows. A backslash joins two lines,
// and is dropped before a byte in escapable, or before any byte if that is empty.
func unescape(out *strings.Builder, text, stop, escapable string) string {
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case strings.IndexByte(stop, c) >= 0:
			return text[i+1:]
		case c != '\\':
			out.WriteByte(c)
		case i+1 < len(text):
			i++
			if text[i] == '\n' {
				continue
			}
			if escapable != "" && strings.IndexByte(escapable, text[i]) < 0 {
				out.WriteByte('\\')
			}
			out.WriteByte(text[i])
		}
	}
	return ""
}

func cutAny(text, separators string) (before, after string) {
	if end := strings.IndexAny(text, separators); end >= 0 {
		return text[:end], text[end+1:]
	}
	return text, ""
}
