package workload

import (
	"cmp"
	"fmt"
	"maps"
	"strings"
)

// The labels that the log, the status and the metrics show.
const (
	// LabelService tells apart the targets that share a name.
	LabelService = "service"
	// LabelUser names the owner of a target that is not the system's.
	LabelUser = "user"
)

// Target is what a rule is applied to: workers that one supervisor replaces. It is replaced,
// never changed. Its JSON form is stored.
type Target struct {
	Supervisor string `json:"supervisor"`
	// Key is the same for all the workers of a target, and for their replacements.
	Key string `json:"key"`
	// Name is what rules match and commands name.
	Name   string            `json:"name"`
	Labels map[string]string `json:"labels,omitempty"`
	// User says that it belongs to the user with this UID, and not to the system.
	User bool `json:"user,omitempty"`
	UID  int  `json:"uid,omitempty"`
	// Within is the target of the next supervisor out, such as the unit that runs runit.
	Within *Target `json:"within,omitempty"`

	// Journal says that its output goes to the journal, under its name.
	Journal bool `json:"journal,omitempty"`
	// Cgroup is the one that the worker is in, and Home the one that it was started in. Both may be empty.
	Cgroup string `json:"-"`
	Home   string `json:"-"`
}

// String is the target as messages call it.
func (t *Target) String() string {
	var details []string
	if service := t.Labels[LabelService]; service != "" {
		details = append(details, service)
	}
	if user := t.Labels[LabelUser]; user != "" {
		details = append(details, "of "+user)
	}
	if len(details) == 0 {
		return t.Name
	}
	return t.Name + " (" + strings.Join(details, " ") + ")"
}

// Placed says that the worker has been moved into a cgroup of its own.
func (t *Target) Placed() bool { return t.Cgroup != t.Home }

// Outermost is the target that operators start and stop, and so the one that the agent commands and follows.
func (t *Target) Outermost() *Target {
	if t.Within != nil {
		return t.Within.Outermost()
	}
	return t
}

// Sibling is the target of this name beside the outermost one, with the same supervisor and owner.
func (t *Target) Sibling(name string) *Target {
	sibling := *t.Outermost()
	sibling.Key, sibling.Name = strings.TrimSuffix(sibling.Key, sibling.Name)+name, name
	return &sibling
}

// SiblingOfKey is the Sibling that has this key.
func (t *Target) SiblingOfKey(key string) *Target {
	return t.Sibling(strings.TrimPrefix(key, t.Sibling("").Key))
}

// Part is the target for one service among the workers of this one.
func (t *Target) Part(service string) *Target {
	part := *t
	part.Key += "/" + service
	if outer := t.Labels[LabelService]; outer != "" {
		service = outer + "/" + service
	}
	part.Labels = map[string]string{}
	maps.Copy(part.Labels, t.Labels)
	part.Labels[LabelService] = service
	return &part
}

// Numbered is the target for the nth program, from 1, of those that its supervisor does not tell apart.
func (t *Target) Numbered(n int) *Target {
	if n == 1 {
		return t
	}
	numbered := t.Part(fmt.Sprint(n))
	numbered.Within = cmp.Or(t.Within, t)
	return numbered
}
