package appenv

import (
	"strings"

	"github.com/memkiller/memkiller/internal/workload"
)

// WatchdogVariable is GitLab's switch for its own memory watchdog.
const WatchdogVariable = "GITLAB_MEMORY_WATCHDOG_ENABLED"

type (
	// Variable is the value of an environment variable and the place that set it.
	Variable = workload.Variable
	// Variables is an environment, by name.
	Variables = workload.Variables
	// Environment is a worker's variables.
	Environment = workload.Environment
)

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
	switch strings.ToLower(strings.TrimSpace(variables[WatchdogVariable].Value)) {
	case "false", "f", "no", "n", "0", "off":
		return false
	}
	return true
}
