package workload

import (
	"fmt"
	"regexp"
)

// StandbyRole is how a standby relates to the target whose work it takes during a restart. Its values are stored.
type StandbyRole string

// The zero role is that of no standby.
const (
	// SharedStandby is one that the operator has set up. Several targets may use it, and only for restarts that can wait.
	SharedStandby StandbyRole = "shared"
	// TemporaryStandby is made for one restart, runs the target's own code, and is drained after it.
	TemporaryStandby StandbyRole = "temporary"
	// Successor is the target's replacement, started early and perhaps on another host. It stays.
	Successor StandbyRole = "successor"
)

// StandbyRoles lists every role.
var StandbyRoles = []StandbyRole{"", SharedStandby, TemporaryStandby, Successor}

// IsOwn says that the standby serves one target alone.
func (r StandbyRole) IsOwn() bool { return r == TemporaryStandby || r == Successor }

// MaxCopies is how many copies of one target may exist at once. One may still be finishing a long job when the next is needed.
const MaxCopies = 3

var copyPrefix = regexp.MustCompile(`^memkiller-standby[1-9]-`)

// Copy is the nth copy of the target, from 0.
func (t *Target) Copy(n int) *Target {
	return t.Sibling(fmt.Sprintf("memkiller-standby%d-%s", n+1, t.Name))
}

// IsCopy goes by the name alone, which is the agent's own. So a copy is known even where its record is lost.
func (t *Target) IsCopy() bool { return t.Name != t.RuleName() }

// RuleName is the name that rules match. A copy has its original's rule.
func (t *Target) RuleName() string { return t.Name[len(copyPrefix.FindString(t.Name)):] }
