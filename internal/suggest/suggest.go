// Package suggest adds limits to a policy, from what the agent has seen. It does no I/O and reads no clock.
//
// What it prints can replace the policy's main file as it stands. It keeps every other key, and leaves every worker covered.
package suggest

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/history"
	"github.com/memkiller/memkiller/internal/policy"
)

// replica matches the number by which systemd, Compose and Dokku tell the copies of one program apart.
var replica = regexp.MustCompile(`^(.+@)[^@]+\.service$|^(.+[-_.])\d+$`)

// Unit is what is known of one unit.
type Unit struct {
	// Unit has its workers' running jobs.
	control.Unit
	Restarts []history.Record
}

// Host is what the agent has seen.
type Host struct {
	Units []Unit
	RAM   uint64
	Now   time.Time
	// Policy is the one in force, and Text its main file.
	Policy *policy.Policy
	Text   []byte
}

// group is the units that get one proposal.
type group struct {
	units []Unit
	rule  *policy.Rule
	// key and glob select them, where they get a rule of their own. Otherwise their rule is changed.
	key, glob string
}

// Policy is the text of the main file with the proposals in it.
func Policy(host Host) (string, error) {
	file, err := parseFile(host.Text)
	if err != nil {
		return "", err
	}
	groups := host.groups()
	names := &policy.Policy{Rules: slices.Clone(host.Policy.Rules)}
	unusedName := func(wanted string) string {
		names.Rules = append(names.Rules, &policy.Rule{Name: names.UnusedName(wanted)})
		return names.Rules[len(names.Rules)-1].Name
	}
	var rules []*yaml.Node
	var elsewhere []string
	for _, rule := range host.Policy.Rules {
		var written *yaml.Node
		switch {
		case rule.BuiltIn:
			written = builtInRule(rule, unusedName("other-"+rule.Kind.Name))
		case !slices.Contains(host.Policy.DropIns, rule.File()):
			written = file.nextRule()
		}
		for _, g := range groups {
			if g.rule != rule {
				continue
			}
			switch proposal := host.propose(g, groups); {
			case written == nil:
				elsewhere = append(elsewhere, fmt.Sprintf("For the rule %q in %s:", rule.Name, rule.File()), proposal.String())
			case g.glob == "":
				proposal.applyTo(written)
			default:
				own := ruleLike(written, unusedName(strings.TrimRight(strings.TrimSuffix(strings.Split(g.glob, "[")[0], ".service"), "@*-_.")+"/"+rule.Kind.Name), g)
				proposal.applyTo(own)
				rules = append(rules, own)
			}
		}
		if written != nil {
			rules = append(rules, written)
		}
	}
	heading := fmt.Sprintf("The policy in force, with what memkiller suggests on %s.", host.Now.Format(time.DateOnly))
	return file.text(heading, rules, elsewhere)
}

// groups has the longest globs first, since a shorter one may match their units too.
func (host *Host) groups() (groups []*group) {
	for _, u := range host.Units {
		i := slices.IndexFunc(host.Policy.Rules, func(r *policy.Rule) bool { return r.Name == u.Rule && r.Kind.Name == u.Kind })
		if i < 0 {
			continue
		}
		own := &group{rule: host.Policy.Rules[i]}
		// The units of a rule share its lease, by its name.
		if settings, _ := own.rule.Resolve(policy.Context{}); own.rule.SelectsAll() && settings.Lease == nil &&
			!slices.Contains(host.Policy.DropIns, own.rule.File()) {
			own.key, own.glob = selectorFor(u)
		}
		i = slices.IndexFunc(groups, func(g *group) bool { return g.rule == own.rule && g.key == own.key && g.glob == own.glob })
		if i < 0 {
			i, groups = len(groups), append(groups, own)
		}
		groups[i].units = append(groups[i].units, u)
	}
	slices.SortStableFunc(groups, func(a, b *group) int { return cmp.Or(len(b.glob)-len(a.glob), strings.Compare(a.glob, b.glob)) })
	return groups
}

// selectorFor matches all the replicas of a program, so that they go on taking turns.
func selectorFor(u Unit) (key, glob string) {
	key, glob = policy.SelectorFor(u.Name, u.Workload)
	switch parts := replica.FindStringSubmatch(glob); {
	case parts == nil:
	case parts[1] != "":
		glob = parts[1] + "*"
	default:
		glob = parts[2] + "[0-9]*"
	}
	return key, glob
}
