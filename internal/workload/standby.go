package workload

import (
	"context"
	"fmt"
	"regexp"
)

// MaxCopies is how many copies of one target may exist at once. One may still be finishing a long job when the next is needed.
const MaxCopies = 3

var copyPrefix = regexp.MustCompile(`^memkiller-standby[1-9]-`)

// Cloner is a Supervisor that can run a copy of a target. Stop removes a copy, and does nothing if there is none.
type Cloner interface {
	// Clone makes a Target.Copy ready for Start, and marks it as the owner's. It gets this memory limit
	// in place of the original's, unless that is 0.
	Clone(ctx context.Context, original, copied *Target, owner string, memoryMax uint64) error
	// Copies lists those of an owner, whether or not they run.
	Copies(ctx context.Context, owner string) []*Target
}

// Copy is the nth copy of the target, from 0.
func (t *Target) Copy(n int) *Target {
	return t.Sibling(fmt.Sprintf("memkiller-standby%d-%s", n+1, t.Name))
}

// IsCopy goes by the name alone, which is the agent's own. So a copy is known even where its record is lost.
func (t *Target) IsCopy() bool { return t.Name != t.RuleName() }

// RuleName is the name that rules match. A copy has its original's rule.
func (t *Target) RuleName() string { return t.Name[len(copyPrefix.FindString(t.Name)):] }
