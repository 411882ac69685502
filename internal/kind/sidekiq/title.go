package sidekiq

import (
	"path"
	"strconv"
	"strings"
)

// maxTitle is far above any real title, even one whose tag lists every queue of a GitLab.
const maxTitle = 32 << 10

// Title is what a Sidekiq process says of itself: "sidekiq 7.3.2 app [1 of 5 busy] stopping".
// It is refreshed with the heartbeat, so it may be ten seconds old.
type Title struct {
	Version, Tag      string
	Busy, Concurrency int
	Stopping          bool
}

// ParseTitle reads a process title, with or without the padding that /proc/PID/cmdline has.
func ParseTitle(title string) (Title, bool) {
	rest, ok := strings.CutPrefix(trimTitle(title), "sidekiq ")
	if !ok {
		return Title{}, false
	}
	version, rest, _ := strings.Cut(rest, " ")
	end := strings.LastIndex(rest, " busy]")
	if version == "" || !isDigit(version[0]) || end < 0 {
		return Title{}, false
	}
	start := strings.LastIndexByte(rest[:end], '[')
	if start < 0 {
		return Title{}, false
	}
	busyText, concurrencyText, _ := strings.Cut(rest[start+1:end], " of ")
	busy, busyOK := parseCount(busyText)
	concurrency, concurrencyOK := parseCount(concurrencyText)
	if !busyOK || !concurrencyOK {
		return Title{}, false
	}
	return Title{
		Version:     version,
		Tag:         strings.TrimSpace(rest[:start]),
		Busy:        busy,
		Concurrency: concurrency,
		// Plugins and Sidekiq Enterprise add words of their own, such as "leader".
		Stopping: strings.Contains(rest[end:]+" ", " stopping "),
	}, true
}

// BeginsAsTitle also accepts a title whose end is missing. Ruby cuts a title to 1,023 bytes.
func BeginsAsTitle(title string) bool {
	rest, ok := strings.CutPrefix(title, "sidekiq ")
	return ok && rest != "" && isDigit(rest[0])
}

// IsClusterParent reports whether a command line is that of GitLab's sidekiq-cluster, which exits when a worker does.
func IsClusterParent(args []string) bool { return scriptOf(args) == "sidekiq-cluster" }

// IsSwarm reports whether it is that of Sidekiq Enterprise's sidekiqswarm, which replaces a worker that exits.
// Its title is "sidekiqswarm, managing 4 processes".
func IsSwarm(args []string) bool { return strings.TrimSuffix(scriptOf(args), ",") == "sidekiqswarm" }

// scriptOf names the script that a command line runs, directly or by Ruby.
func scriptOf(args []string) string {
	// Bundler rewrites the title, which leaves all the arguments in the first.
	for word := range strings.FieldsSeq(strings.Join(args, " ")) {
		if name := path.Base(word); !strings.HasPrefix(name, "ruby") && name != "bundle" &&
			word != "exec" && !strings.HasPrefix(word, "-") {
			return name
		}
	}
	return ""
}

func trimTitle(title string) string {
	title, _, _ = strings.Cut(title, "\x00")
	if len(title) > maxTitle {
		return ""
	}
	return strings.TrimRight(title, " ")
}

func parseCount(text string) (int, bool) {
	count, err := strconv.ParseUint(text, 10, 31)
	return int(count), err == nil
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }
