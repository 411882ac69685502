package shutdown

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	maxConfig = 256 << 10
	// erbOutput stands in for what <%= %> prints.
	erbOutput = "__erb__"
)

var sidekiqDefault = Timeout{Value: defaultTimeout, Known: true, Source: "Sidekiq's default"}

// configured reads the file that -C names, or the one that Sidekiq finds by itself.
func (s start) configured(access *files) Timeout {
	if access.DirRemoved() {
		return unknown("its working directory has been removed")
	}
	if strings.Contains(s.config, unreadable) || s.config == "" && strings.Contains(s.require, unreadable) {
		return unknown("the path of Sidekiq's config file cannot be read")
	}
	app := "."
	if info, err := access.Stat(s.require); s.require != "" && err == nil && info.IsDir() {
		app = s.require
	}
	if initializer := path.Join(app, "config/initializers/sidekiq.rb"); setsTimeout(access, initializer) {
		return unknown(initializer + " sets the timeout in Ruby")
	}
	candidates := []string{s.config}
	if s.config == "" {
		candidates = []string{path.Join(app, "config/sidekiq.yml"), path.Join(app, "config/sidekiq.yml.erb")}
	}
	for _, file := range candidates {
		access.rely(file)
		content, err := access.ReadFile(file, maxConfig)
		if err == nil {
			return parseConfig(string(content), file, s.environment)
		}
		if s.config != "" || !errors.Is(err, fs.ErrNotExist) {
			return unknown(err.Error())
		}
	}
	return sidekiqDefault
}

func setsTimeout(access *files, file string) bool {
	content, err := access.ReadFile(file, maxConfig)
	// Compiled here, like the others, so that an idle agent does not carry it.
	return err == nil && regexp.MustCompile(`(?m)^[^#\n]*\[:timeout\]\s*=[^=]`).Match(content)
}

// parseConfig reads a sidekiq.yml, where the environment's section beats the top level.
func parseConfig(text, file, environment string) Timeout {
	text, hasLogic := withoutERB(text)
	if regexp.MustCompile(`(?m)^[ \t]*` + erbOutput).MatchString(text) {
		return unknown(file + " has ERB that may write a timeout")
	}
	if !regexp.MustCompile(`(?m)^[^#\n]*\btimeout["']?[ \t]*:`).MatchString(text) {
		return sidekiqDefault
	}
	var config map[string]any
	if hasLogic {
		return unknown("the timeout in " + file + " may depend on ERB")
	} else if yaml.Unmarshal([]byte(text), &config) != nil {
		return unknown(file + " cannot be read as YAML")
	}

	general := timeoutIn(config, file, sidekiqDefault)
	if !strings.Contains(environment, unreadable) {
		section, _ := lookupKey(config, environment).(map[string]any)
		return timeoutIn(section, file, general)
	}
	// Any section may be the one, and too long a wait loses no job.
	longest := general
	for _, value := range config {
		section, _ := value.(map[string]any)
		longest = longest.Longer(timeoutIn(section, file, general))
	}
	return longest
}

func timeoutIn(section map[string]any, file string, otherwise Timeout) Timeout {
	value := lookupKey(section, "timeout")
	if value == nil {
		return otherwise
	}
	if text, _ := value.(string); strings.Contains(text, erbOutput) {
		return unknown("the timeout in " + file + " is ERB")
	}
	return fromSeconds(fmt.Sprint(value), "timeout in "+file)
}

// lookupKey accepts a key as a string or as a Ruby symbol.
func lookupKey(section map[string]any, key string) any {
	if value, ok := section[":"+key]; ok {
		return value
	}
	return section[key]
}

// withoutERB replaces what ERB would print, drops its other tags, and reports whether any of those held code.
func withoutERB(text string) (plain string, hasLogic bool) {
	plain = regexp.MustCompile(`(?s)<%.*?%>`).ReplaceAllStringFunc(text, func(tag string) string {
		if tag[2] == '=' {
			return erbOutput
		}
		hasLogic = hasLogic || tag[2] != '#'
		return ""
	})
	return plain, hasLogic
}
