package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/memkiller/memkiller/internal/display"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/workload"
)

// Covered is the running workers of one unit, with the rule that a policy has for them.
type Covered struct {
	Unit      string `json:"unit"`
	Container string `json:"container,omitempty"`
	User      string `json:"user,omitempty"`
	Service   string `json:"service,omitempty"`
	Kind      string `json:"kind"`
	PIDs      []int  `json:"pids"`
	// Command is the first one's command line, for a kind that is known by that.
	Command string `json:"command,omitempty"`
	// Rule is nil if there is none.
	Rule *string `json:"rule"`
}

// Coverage lists the running workers by rule. It is empty on a host that has none.
func Coverage(p *policy.Policy, covered []Covered) []display.Line {
	matches := matchesOf(p.Kinds, covered)
	if len(covered)+len(matches) == 0 {
		return nil
	}
	byRule := map[string][]string{}
	var uncovered []display.Line
	for _, c := range covered {
		name := fmt.Sprintf("%s (%s)", unitName(cmp.Or(c.Container, c.Unit), c.User, c.Service), Count(len(c.PIDs), c.Kind+" worker"))
		if c.Rule == nil {
			uncovered = append(uncovered, display.Yellow.Of("  No rule covers "+name))
		} else {
			byRule[*c.Rule] = append(byRule[*c.Rule], name)
		}
	}
	lines := []display.Line{nil, plain("On this host:")}
	for _, rule := range p.Rules {
		if names := byRule[rule.Name]; len(names) > 0 {
			lines = append(lines, plain("  %s covers %s", rule.Name, strings.Join(names, ", ")))
		} else {
			lines = append(lines, display.Yellow.Of("  "+rule.Name+" covers no running worker"))
		}
	}
	return slices.Concat(lines, uncovered, matches)
}

// matchesOf shows what the patterns of the operator's own kinds match. Covered is nil if that is not known.
func matchesOf(kinds workload.Kinds, covered []Covered) (lines []display.Line) {
	const longestCommand = 80
	for _, kind := range kinds.Declared() {
		if kind.Declared.BuiltIn || covered == nil {
			continue
		}
		before := len(lines)
		for _, c := range covered {
			if c.Kind == kind.Name {
				lines = append(lines, plain("  The kind %s matches pid %d: %.*s", kind.Name, c.PIDs[0], longestCommand, c.Command))
			}
		}
		if len(lines) == before {
			lines = append(lines, display.Yellow.Of("  The kind "+kind.Name+" matches no process that catches "+workload.SignalName(kind.Stop)))
		}
	}
	return lines
}
