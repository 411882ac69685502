// Package policy turns the policy file and GitLab's variables into valid rules.
//
// Load is the one way in for check, start-up and reload. A Policy and its
// Rules never change after it, so any goroutine may use them.
package policy

import (
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/memkiller/memkiller/internal/workload"
)

const (
	// DefaultPath is where the policy is unless another file is named.
	DefaultPath = "/etc/memkiller/policy.yaml"

	// BuiltInRule is the name of the rule that applies where a policy has none.
	BuiltInRule = "built-in"

	largestFile = 1 * mib
)

// Policy is a whole, valid policy.
type Policy struct {
	Path    string // "" where there is no file
	Digest  Digest
	DropIns []string // their paths
	Rules   []*Rule  // in order; never empty
	// Kinds are those with code of their own, then the operator's, and then the built-in ones.
	Kinds         workload.Kinds
	LogFormat     LogFormat
	MetricsListen string   // HOST:PORT; "": off
	OnEvent       []string // a command's argv; empty: off
	// OnEventSeverity is the least that OnEvent is run for, as the log spells it; "": any.
	OnEventSeverity string

	// Disabled is true where GITLAB_MEMORY_WATCHDOG_ENABLED is false in the
	// agent's environment. Every rule is then a dry run.
	Disabled bool
}

// Load is Read and then Source.Parse, with the agent's own environment. An error is always Problems.
func Load(path string, agent Variables, kinds workload.Kinds) (*Policy, error) {
	source, err := Read(path)
	if err != nil {
		return nil, err
	}
	return source.Parse(agent, kinds)
}

// Parse is Load for one text that is in memory. The path only names it in problems.
func Parse(path string, text []byte, agent Variables, kinds workload.Kinds) (*Policy, error) {
	return Source{Path: path, Text: text}.Parse(agent, kinds)
}

// Parse gives the policy, or the Problems of all its files.
func (s Source) Parse(agent Variables, kinds workload.Kinds) (*Policy, error) {
	return s.parseWith(newParser(agent, kinds))
}

func (s Source) parseWith(p *parser) (*Policy, error) {
	// First the kinds, since a rule may use that of any file.
	files := append(slices.Clone(s.DropIns), s)
	documents := make([]*yaml.Node, len(files))
	for i, file := range files {
		p.path = file.Path
		documents[i] = p.document(file.Text)
		p.addKinds(documents[i], false)
	}
	p.addKinds(p.document(builtInKinds), true)

	var rules []*Rule
	var dropIns []string
	for i, dropIn := range s.DropIns {
		p.path = dropIn.Path
		rules, dropIns = append(rules, p.dropIn(documents[i])...), append(dropIns, dropIn.Path)
	}
	p.path = s.Path
	policy := p.policy(documents[len(s.DropIns)])
	policy.Rules, policy.DropIns, policy.Digest = append(rules, policy.Rules...), dropIns, s.Digest()
	p.checkAcrossRules(policy.Rules)
	if len(p.problems) > 0 {
		return nil, p.sortedProblems()
	}
	return policy, nil
}
