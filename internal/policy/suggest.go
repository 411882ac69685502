package policy

import (
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/memkiller/memkiller/internal/workload"
)

// suggestKey says what to write for a key that a section does not have.
func suggestKey(name string, in section, ruleKeys []string, kinds workload.Kinds) string {
	plain := strings.NewReplacer("-", "_", " ", "_").Replace(strings.ToLower(name))
	if plain == name && in.key != keyKinds {
		if home := homeOf(name, in, ruleKeys); home != "" {
			return home
		}
	}
	if meant := ourWordFor(plain, kinds); slices.Contains(in.known, meant) {
		return "did you mean " + meant + "?"
	}
	if meant := nearest(plain, in.known); meant != "" {
		return "did you mean " + meant + "?"
	}
	return "use " + either(in.known)
}

// homeOf says where a key belongs that is spelled right and indented wrong.
func homeOf(name string, in section, ruleKeys []string) string {
	switch {
	case slices.Contains(topKeys, name):
		return "move it to the top level, with no indentation"
	case name == keyName || slices.Contains(selectorKeys, name):
		return "move it into a rule under rules"
	case slices.Contains(ruleKeys, name) && in.prefix != "":
		return "indent it like " + in.key + ", not under it"
	case slices.Contains(ruleKeys, name):
		return "move it under defaults or into a rule"
	case slices.Contains(leaseKeys, name):
		return "move it under " + keyLease
	case slices.Contains(protectKeys, name):
		return "move it under " + keyProtect
	}
	return ""
}

// ourWordFor translates what GitLab and other memory killers call a key.
func ourWordFor(name string, kinds workload.Kinds) string {
	for _, kind := range kinds {
		for _, v := range kind.Variables {
			if strings.EqualFold(name, v.Name) || strings.HasSuffix(v.Name, "_KILLER_"+strings.ToUpper(name)) {
				return v.Key
			}
		}
	}
	switch name {
	case "limit", "max_memory", "memory_limit", "ram", "threshold":
		return keySoftLimit
	case "frequency", "interval":
		return keyCheckInterval
	case "service", "services", "match":
		return keyUnits
	}
	return ""
}

// nearest returns the key that name is most likely a slip for, or "".
func nearest(name string, known []string) string {
	best, bestDistance := "", max(2, len(name)/3)+1
	for _, candidate := range known {
		distance := levenshtein.ComputeDistance(name, candidate)
		if stem, _, _ := strings.Cut(name, "_"); len(stem) > 3 && strings.HasPrefix(candidate, stem) {
			distance = min(distance, 2) // grace_period for grace_time
		}
		if distance < bestDistance {
			best, bestDistance = candidate, distance
		}
	}
	return best
}
