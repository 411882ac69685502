package policy

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/memkiller/memkiller/internal/workload"
)

const (
	keyProtectClasses  = keyProtect + "." + keyClasses
	keyProtectMaxDelay = keyProtect + "." + keyMaxDelay

	longestLabel = 1024
)

// labelKeys are those that a container may set for itself. None names a path, a URL, a command or another target.
var labelKeys = []string{
	"measure", keySoftLimit, keyHardLimit, keyOOMGuard, keyGraceTime, keyCheckInterval, keyShutdownWait, "kill_after",
	"requeue", keyMode, keyDryRun, keyRestart, keyStandby, keyProtect, keyProtectClasses, keyProtectMaxDelay, "max_age",
}

// readLabels gives the keys that a container sets for itself. An empty label counts as unset, and a bad one is reported and left out.
func readLabels(own workload.OwnSettings, kind *workload.Kind) (layer, Problems) {
	values := layer{}
	var problems Problems
	protect := &Protect{MaxDelay: defaultMaxDelay}
	for _, name := range slices.Sorted(maps.Keys(own.Values)) {
		// The list form of Compose's labels keeps the quotes around a value.
		text := strings.TrimSpace(strings.Trim(strings.TrimSpace(own.Values[name]), `"'`))
		at := origin{key: own.Noun + " " + own.Prefix + name, isLabel: true}
		if !looksLikeKey(name) {
			at.key = own.Noun + " " + quote(own.Prefix+name)
		}
		key, _, _ := strings.Cut(name, ".")
		if text == "" || kind.Refuses[key] != "" || kind.Refuses[key+": "+text] != "" {
			continue // a container may also hold workers of a kind that has a use for it
		}
		switch set, problem := parseLabel(own, name, text, protect); {
		case problem != nil:
			problems = append(problems, at.locate(*problem))
		case set != nil:
			values[key] = value{set: set, origin: at}
		}
	}
	return values, problems
}

func parseLabel(own workload.OwnSettings, name, text string, protect *Protect) (setter, *Problem) {
	switch {
	case slices.Contains(Keys(), name) && !slices.Contains(labelKeys, name):
		return nil, refuse("set it in a rule of the policy", "is ignored, since a container may not choose that for itself")
	case !slices.Contains(labelKeys, name):
		if meant := nearest(strings.ReplaceAll(strings.ToLower(name[:min(len(name), longestName)]), "-", "_"), labelKeys); meant != "" {
			return nil, refuse("did you mean "+own.Prefix+meant+"?", "unknown key")
		}
		return nil, refuse("use "+either(labelKeys), "unknown key")
	case len(text) > longestLabel:
		return nil, refuse("shorten it", "is longer than %d bytes", longestLabel)
	case name == keyStandby && !isOff(text) && !strings.EqualFold(text, auto):
		return nil, refuse("write auto or off", "%s is ignored, since a container may not name another target", quote(text))
	case name == keyRestart && strings.EqualFold(text, string(RestartUnit)):
		return nil, refuse("set it in a rule of the policy", "%s is ignored, since it would reach other programs", quote(text))
	case name == keyCheckInterval:
		return scalar(name, func(d *draft) *time.Duration { return &d.CheckInterval }, atLeast(time.Second), FormatDuration).parse(text)
	case name == keyProtectMaxDelay:
		delay, problem := atLeast(time.Second)(text)
		if problem == nil {
			protect.MaxDelay = delay
		}
		return nil, problem
	case name == keyProtect || name == keyProtectClasses:
		return parseProtectLabel(text, protect)
	}
	return findKey(name).parse(text)
}

// parseProtectLabel reads classes with commas between them.
func parseProtectLabel(text string, protect *Protect) (setter, *Problem) {
	if isOff(text) {
		return func(d *draft) { d.Protect = nil }, nil
	}
	var classes []string
	if inner, isList := strings.CutPrefix(text, "["); isList {
		text = strings.TrimSuffix(inner, "]")
	}
	for entry := range strings.SplitSeq(text, ",") {
		class, problem := parseClass(strings.Trim(entry, ` "'`))
		if problem != nil {
			return nil, problem
		}
		if class != "" {
			classes = append(classes, class)
		}
	}
	if len(classes) == 0 {
		return nil, refuse("list the jobs to wait for, as in BackupJob,Export::*", "names no class")
	}
	protect.Classes = classes
	return func(d *draft) { d.Protect = protect }, nil
}
