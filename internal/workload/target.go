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

	// TakesCommands says that its own supervisor starts and stops it, though it lies within another.
	TakesCommands bool `json:"takes_commands,omitempty"`
	// Provisional says that it has been claimed from /proc alone, and that an Identifier has yet to name it.
	Provisional bool `json:"provisional,omitempty"`
	// Container is set for a target that is a container, or runs in one.
	Container *Container `json:"container,omitempty"`
	// Alias is one more name by which rules and commands know it.
	Alias string `json:"alias,omitempty"`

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

// Outermost is the target of the first supervisor that has claimed the worker.
func (t *Target) Outermost() *Target {
	if t.Within != nil {
		return t.Within.Outermost()
	}
	return t
}

// Commanded is the target that operators start and stop, and so the one that the agent commands and follows.
func (t *Target) Commanded() *Target {
	if t.Within != nil && !t.TakesCommands {
		return t.Within.Commanded()
	}
	return t
}

// Unit is the value of the field "unit". For a container that is its scope or service, where it has one.
func (t *Target) Unit() string { return cmp.Or(t.container().Unit, t.Name) }

// ContainerName is empty for a target outside a container.
func (t *Target) ContainerName() string { return t.container().Name }

// Workload is empty for a target outside a container.
func (t *Target) Workload() string { return t.container().Workload }

func (t *Target) container() *Container { return cmp.Or(t.Container, &Container{}) }

// Identified says that an Identifier has named it.
func (t *Target) Identified() bool {
	return !t.Provisional && (t.Commanded().TakesCommands || t.ContainerName() != "")
}

// Names lists all that a command may call it. Some may be empty.
func (t *Target) Names() []string { return []string{t.Name, t.Unit(), t.Workload(), t.Alias} }

// Lineage is the same for a container and for the one that a deploy puts in its place. It is empty for any other target.
func (t *Target) Lineage() string {
	if t.Workload() == "" {
		return ""
	}
	return t.Container.KeyPrefix + t.Workload() + "/" + t.Labels[LabelService]
}

// Sibling is the target of this name beside the outermost one, with the same supervisor and owner.
// The copy of a container is a container of the same engine.
func (t *Target) Sibling(name string) *Target {
	if own := t.Commanded(); own.Container != nil && (own.Within == nil || copyPrefix.MatchString(name)) {
		prefix := own.Container.KeyPrefix
		return &Target{
			Supervisor: own.Supervisor,
			Key:        prefix + name,
			Name:       name,
			User:       own.User,
			UID:        own.UID,
			Container:  &Container{KeyPrefix: prefix, Name: name},
		}
	}
	sibling := *t.Outermost()
	sibling.Key, sibling.Name = strings.TrimSuffix(sibling.Key, sibling.Name)+name, name
	return &sibling
}

// SiblingOfKey is the Sibling that has this key.
func (t *Target) SiblingOfKey(key string) *Target {
	if name, isContainer := strings.CutPrefix(key, t.container().KeyPrefix); isContainer && t.Container != nil {
		return t.Sibling(name)
	}
	return t.Sibling(strings.TrimPrefix(key, t.Sibling("").Key))
}

// Inside is a target of another supervisor that runs within this one. It has the same name, owner and cgroup.
func (t *Target) Inside(supervisor string) *Target {
	inner := *t
	inner.Supervisor, inner.Within, inner.TakesCommands = supervisor, t, false
	return &inner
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
