package policy

import (
	"slices"
	"strings"
)

// watchdogVariable is GitLab's switch for its own memory watchdog.
const watchdogVariable = "GITLAB_MEMORY_WATCHDOG_ENABLED"

// Variable is the value of an environment variable and the place that set it.
type Variable struct {
	Value  string
	Source string // "/etc/default/memkiller", "Environment=", a file's path
}

// Variables is an environment, by name.
type Variables map[string]Variable

// Environ reads NAME=VALUE entries that all come from one source. The last entry for a name wins.
func Environ(environ []string, source string) Variables {
	variables := make(Variables, len(environ))
	for _, entry := range environ {
		if name, value, ok := strings.Cut(entry, "="); ok && name != "" {
			variables[name] = Variable{Value: value, Source: source}
		}
	}
	return variables
}

// WatchdogEnabled reads GITLAB_MEMORY_WATCHDOG_ENABLED as GitLab does: it is
// true unless it is set to one of the words for false.
func WatchdogEnabled(variables Variables) bool {
	switch strings.ToLower(strings.TrimSpace(variables[watchdogVariable].Value)) {
	case "false", "f", "no", "n", "0", off:
		return false
	}
	return true
}

// WatchdogGuardsSidekiq says whether GitLab's watchdog would restart a Sidekiq with these variables.
// It has no limit of its own: Omnibus sets one, and an installation from source does not.
func WatchdogGuardsSidekiq(variables Variables) bool {
	return WatchdogEnabled(variables) && slices.ContainsFunc(gitlabVariables, func(v gitlabVariable) bool {
		// As Ruby's to_i reads it.
		number := strings.TrimLeft(variables[v.name].Value, " \t+-0_")
		return v.unit == "KiB" && number != "" && '1' <= number[0] && number[0] <= '9'
	})
}

// Reads reports whether Resolve or WatchdogEnabled looks at a variable.
func Reads(name string) bool {
	return name == watchdogVariable ||
		slices.ContainsFunc(gitlabVariables, func(v gitlabVariable) bool { return v.name == name })
}

// VariableNames lists the variables for which Reads is true.
func VariableNames() []string {
	var names []string
	for _, v := range gitlabVariables {
		names = append(names, v.name)
	}
	return append(names, watchdogVariable)
}

// gitlabVariable is a variable that stands for a key in the rules of one kind.
type gitlabVariable struct {
	name, key string
	kind      Kind
	unit      string // of a bare number; "" for the variable that chooses the mode
}

var gitlabVariables = []gitlabVariable{
	{"SIDEKIQ_MEMORY_KILLER_MAX_RSS", keySoftLimit, KindSidekiq, "KiB"},
	{"SIDEKIQ_MEMORY_KILLER_HARD_LIMIT_RSS", keyHardLimit, KindSidekiq, "KiB"},
	{"SIDEKIQ_MEMORY_KILLER_GRACE_TIME", keyGraceTime, KindSidekiq, "seconds"},
	{"SIDEKIQ_MEMORY_KILLER_CHECK_INTERVAL", keyCheckInterval, KindSidekiq, "seconds"},
	{"SIDEKIQ_MEMORY_KILLER_SHUTDOWN_WAIT", keyShutdownWait, KindSidekiq, "seconds"},
	{"SIDEKIQ_DAEMON_MEMORY_KILLER", keyMode, KindSidekiq, ""},
	{"PUMA_WORKER_MAX_MEMORY", keySoftLimit, KindPuma, "MiB"},
}

// readVariables gives the keys that an environment sets for workers of one
// kind. An empty variable counts as unset, and a bad one is reported and left out.
func readVariables(variables Variables, kind Kind) (layer, Problems) {
	values := layer{}
	var problems Problems
	for _, v := range gitlabVariables {
		given := variables[v.name]
		text := strings.TrimSpace(given.Value)
		if v.kind != kind || text == "" {
			continue
		}
		at := origin{file: given.Source, key: v.name}
		set, problem := v.parse(text)
		if problem != nil {
			problems = append(problems, at.locate(*problem))
			continue
		}
		values[v.key] = value{set: set, origin: at}
	}
	return values, problems
}

func (v gitlabVariable) parse(text string) (setter, *Problem) {
	key := findKey(v.key)
	digits := strings.ReplaceAll(text, "_", "") // Ruby reads 2_000_000 as a number
	number, rest, notNumber := cutNumber(digits, "number", "")
	bare := notNumber == nil && rest == ""

	if v.key == keyMode {
		switch {
		case !bare:
			return nil, refuse("write 1 for daemon mode or 0 for legacy mode", "%s is not a number", quote(text))
		case number.Sign() == 0:
			return key.parse(string(ModeLegacy))
		}
		return key.parse(string(ModeDaemon))
	}
	if bare {
		return key.parse(digits + " " + v.unit)
	}
	set, problem := key.parse(text)
	if problem != nil {
		problem.Suggestion = "write a number of " + v.unit
	}
	return set, problem
}
