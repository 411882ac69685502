package policy

import (
	"strings"

	"github.com/memkiller/memkiller/internal/appenv"
	"github.com/memkiller/memkiller/internal/workload"
)

// The agent's own variables and a worker's are read in the same way.
type (
	// Variable is the value of an environment variable and the place that set it.
	Variable = appenv.Variable
	// Variables is an environment, by name.
	Variables = appenv.Variables
)

// VariableNames lists the variables that a policy reads, given its kinds.
func VariableNames(kinds workload.Kinds) []string {
	var names []string
	for _, kind := range kinds {
		for _, v := range kind.Variables {
			names = append(names, v.Name)
		}
	}
	return append(names, appenv.WatchdogVariable)
}

// readVariables gives the keys that an environment sets for workers of one
// kind. An empty variable counts as unset, and a bad one is reported and left out.
func readVariables(variables Variables, kind *workload.Kind) (layer, Problems) {
	values := layer{}
	var problems Problems
	for _, v := range kind.Variables {
		given := variables[v.Name]
		text := strings.TrimSpace(given.Value)
		if text == "" {
			continue
		}
		at := origin{file: given.Source, key: v.Name}
		set, problem := parseVariable(v, text)
		if problem != nil {
			problems = append(problems, at.locate(*problem))
			continue
		}
		values[v.Key] = value{set: set, origin: at}
	}
	return values, problems
}

func parseVariable(v workload.VariableKey, text string) (setter, *Problem) {
	key := findKey(v.Key)
	digits := strings.ReplaceAll(text, "_", "") // Ruby reads 2_000_000 as a number
	number, rest, notNumber := cutNumber(digits, "number", "")
	bare := notNumber == nil && rest == ""

	if v.Key == keyMode {
		switch {
		case !bare:
			return nil, refuse("write 1 for daemon mode or 0 for legacy mode", "%s is not a number", quote(text))
		case number.Sign() == 0:
			return key.parse(string(ModeLegacy))
		}
		return key.parse(string(ModeDaemon))
	}
	if bare {
		return key.parse(digits + " " + v.Unit)
	}
	set, problem := key.parse(text)
	if problem != nil {
		problem.Suggestion = "write a number of " + v.Unit
	}
	return set, problem
}
