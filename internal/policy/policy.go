// Package policy turns the policy file and GitLab's variables into valid rules.
//
// Load is the one way in for check, start-up and reload. A Policy and its
// Rules never change after it, so any goroutine may use them.
package policy

import (
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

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
	Path          string // "" where there is no file
	Digest        Digest
	Rules         []*Rule // in order; never empty
	LogFormat     LogFormat
	MetricsListen string   // HOST:PORT; "": off
	OnEvent       []string // a command's argv; empty: off

	// Disabled is true where GITLAB_MEMORY_WATCHDOG_ENABLED is false in the
	// agent's environment. Every rule is then a dry run.
	Disabled bool
}

// Digest stands for the text of a policy. It is zero for a file that cannot be read.
type Digest [sha256.Size]byte

// Source is a policy's text. Its path is "" where there is no file.
type Source struct {
	Path string `json:"path"`
	Text []byte `json:"text"`
}

// Digest tells one text from another.
func (s Source) Digest() Digest { return sha256.Sum256(s.Text) }

// Load reads the policy at path, with the agent's own environment. The path ""
// is DefaultPath, which may be missing; a named file must exist. An error is
// always Problems.
func Load(path string, agent Variables, kinds workload.Kinds) (*Policy, error) {
	source, err := Read(path)
	if err != nil {
		return nil, err
	}
	return Parse(source.Path, source.Text, agent, kinds)
}

// Read is the first half of Load.
func Read(path string) (Source, error) {
	if path == "" {
		return readIfPresent(DefaultPath)
	}
	text, err := readFile(path)
	if err != nil {
		if pathError, ok := errors.AsType[*fs.PathError](err); ok {
			err = pathError.Err // the problem names the file already
		}
		return Source{}, Problems{{File: path, Message: "cannot be read: " + err.Error(), Suggestion: "check the path and its permissions"}}
	}
	return Source{Path: path, Text: text}, nil
}

// readIfPresent uses Lstat so that a link to nowhere is a problem, and not the built-in policy.
func readIfPresent(path string) (Source, error) {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return Source{}, nil
	}
	return Read(path)
}

// readFile reads just enough to tell that a file is too large.
func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return io.ReadAll(io.LimitReader(file, largestFile+1))
}

// Parse is Load for text that is in memory. The path only names it in problems.
func Parse(path string, text []byte, agent Variables, kinds workload.Kinds) (*Policy, error) {
	p := newParser(path, agent, kinds)
	policy := p.policy(p.document(text))
	if len(p.problems) > 0 {
		return nil, p.sortedProblems()
	}
	policy.Digest = Source{Text: text}.Digest()
	return policy, nil
}

// Match returns the first rule for a unit's workers of one kind, or nil if they are left alone.
func (p *Policy) Match(unit, kind string) *Rule {
	for _, rule := range p.Rules {
		if rule.Kind.Name == kind && (len(rule.Units) == 0 || slices.ContainsFunc(rule.Units, func(glob string) bool { return MatchUnit(glob, unit) })) {
			return rule
		}
	}
	return nil
}
