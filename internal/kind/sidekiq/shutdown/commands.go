package shutdown

import (
	"bytes"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/memkiller/memkiller/internal/appenv"
)

// Limits on following commands. What lies past one is not read.
const (
	maxScript = 64 << 10
	maxDepth  = 4
	maxFiles  = 64
	maxStarts = 16
	maxWords  = 1024
	maxWord   = 4 << 10
)

// unreadable stands for text that only running the command would give. No real argument holds a NUL.
const unreadable = "\x00"

// search follows commands through wrappers to those that start Sidekiq.
type search struct {
	access    *files
	variables appenv.Variables
	// assigned holds what the commands themselves have set so far.
	assigned map[string]string
	starts   []start
	files    int
}

func (s *search) lookup(name string) (string, bool) {
	if value, ok := s.assigned[name]; ok {
		return value, true
	}
	variable, ok := s.variables[name]
	return variable.Value, ok
}

// expandArguments does what systemd does to ExecStart: $NAME alone is split into words, and ${NAME} is replaced.
func (s *search) expandArguments(command []string) []string {
	if len(command) == 1 && !strings.Contains(command[0], unreadable) {
		if _, err := s.access.Stat(command[0]); err != nil {
			command = strings.Fields(command[0]) // a rewritten title has all the arguments in the first
		}
	}
	var words []string
	for i, word := range command[:min(len(command), maxWords)] {
		switch {
		case i > 0 && isCommandOption(command[i-1]) && slices.ContainsFunc(command[:i], isShell):
			words = append(words, strings.ReplaceAll(word, "$$", "$")) // the shell expands the rest
		case strings.HasPrefix(word, "$") && !strings.HasPrefix(word, "${"):
			// systemd drops a variable that is not set, but one that the agent could not read may be.
			words = append(words, strings.Fields(s.valueOrUnreadable(word[1:]))...)
		case len(word) > maxWord:
			words = append(words, unreadable)
		default:
			words = append(words, os.Expand(word, s.valueOrUnreadable))
		}
	}
	return words
}

func (s *search) valueOrUnreadable(name string) string {
	if value, ok := s.lookup(name); ok && len(value) <= maxWord/16 {
		return value
	}
	return unreadable
}

// command looks at each word in turn, since any number of wrappers such as env, chpst or bundle may come first.
func (s *search) command(words []string, depth int) {
	if depth > maxDepth || len(words) == 0 || takesOnlyNames(words[0]) {
		return
	}
	for i, word := range words {
		before, after := words[:i], words[i+1:]
		if name, value, ok := strings.Cut(word, "="); ok && !strings.HasPrefix(word, "-") && !strings.Contains(name, " ") {
			s.assigned[name] = value
			continue
		}
		if isCommandOption(word) && len(after) > 0 && slices.ContainsFunc(before, isShell) {
			s.script(after[0], after[min(2, len(after)):], depth+1)
			return
		}
		if s.scriptFile(word, before, after, depth) {
			return
		}
		if isSidekiq(word) && (i == 0 || !takesUser(words[i-1])) {
			if len(s.starts) < maxStarts {
				s.starts = append(s.starts, parseStart(word, after, s.environment()))
			}
			return
		}
	}
}

// scriptFile reports whether a word names a shell script that starts Sidekiq.
func (s *search) scriptFile(word string, before, after []string, depth int) bool {
	givenToShell := len(before) > 0 && isShell(before[len(before)-1])
	if strings.HasPrefix(word, "-") || !givenToShell && !strings.Contains(word, "/") || s.files == maxFiles {
		return false
	}
	s.files++
	content, err := s.access.ReadFile(word, maxScript)
	if err != nil {
		return false
	}
	first, _, _ := bytes.Cut(content, []byte("\n"))
	interpreter, hasShebang := strings.CutPrefix(string(first), "#!")
	if !givenToShell && (!hasShebang || !slices.ContainsFunc(strings.Fields(interpreter), isShell)) {
		return false
	}
	found := len(s.starts)
	s.script(string(content), after, depth+1)
	if len(s.starts) == found {
		return false
	}
	s.access.rely(word)
	return true
}

func isSidekiq(word string) bool {
	name := path.Base(word)
	return name == "sidekiq" || name == "sidekiq-cluster" || name == "sidekiqswarm"
}

func isShell(word string) bool {
	switch strings.TrimPrefix(path.Base(word), "-") {
	case "sh", "bash", "dash", "ash", "zsh", "ksh", "su", "runuser", "rvm-shell", ".", "source":
		return true
	}
	return false
}

// isCommandOption recognises -c, also in a group such as -lc.
func isCommandOption(word string) bool {
	return word == "--command" || len(word) > 1 && word[0] == '-' && word[1] != '-' && strings.Contains(word, "c")
}

// takesUser and takesOnlyNames recognise where "sidekiq" is a user, a directory or a service.
func takesUser(word string) bool {
	return slices.Contains([]string{"-u", "-U", "-g", "-C", "-e", "--user", "--group", "--name", "su", "runuser", "gosu", "su-exec", "setuidgid", "-"}, path.Base(word))
}

func takesOnlyNames(program string) bool {
	return slices.Contains([]string{"cd", "echo", "printf", "mkdir", "chown", "rm", "test", "[", "runsv", "runsvdir", "svlogd", "sv", "logger"}, path.Base(program))
}
