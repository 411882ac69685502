package view

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/memkiller/memkiller/internal/display"
	"github.com/memkiller/memkiller/internal/policy"
)

// Covered is the running workers of one unit, with the rule that a policy has for them.
type Covered struct {
	Unit      string `json:"unit"`
	Container string `json:"container,omitempty"`
	User      string `json:"user,omitempty"`
	Service   string `json:"service,omitempty"`
	Kind      string `json:"kind"`
	PIDs      []int  `json:"pids"`
	// Rule is nil if there is none.
	Rule *string `json:"rule"`
}

// Coverage lists the running workers by rule. It is empty on a host that has none.
func Coverage(rules []*policy.Rule, covered []Covered) []display.Line {
	if len(covered) == 0 {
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
	for _, rule := range rules {
		if names := byRule[rule.Name]; len(names) > 0 {
			lines = append(lines, plain("  %s covers %s", rule.Name, strings.Join(names, ", ")))
		} else {
			lines = append(lines, display.Yellow.Of("  "+rule.Name+" covers no running worker"))
		}
	}
	return append(lines, uncovered...)
}
