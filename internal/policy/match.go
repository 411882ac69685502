package policy

import (
	"maps"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/memkiller/memkiller/internal/workload"
)

// Selector says which targets a rule is for. A target needs one of the names, if there are any, and all of the labels.
type Selector struct {
	Units, Containers, Pods []string          // names and globs
	Labels                  map[string]string // their values are globs
}

// SelectsAll says that it has neither names nor labels.
func (s *Selector) SelectsAll() bool { return !s.hasNames() && len(s.Labels) == 0 }

func (s *Selector) hasNames() bool { return len(s.Units)+len(s.Containers)+len(s.Pods) > 0 }

// RuleFor returns the first rule for a target's workers of one kind, or nil if they are left alone.
func (p *Policy) RuleFor(t *workload.Target, kind string) *Rule {
	return p.firstRule(kind, func(s *Selector) bool { return s.names(t) && s.fitsLabelsOf(t) })
}

// Match is RuleFor where only a name is known. That may be a unit's, a container's or a pod's, with any labels.
func (p *Policy) Match(name, kind string) *Rule {
	short := strings.TrimSuffix(name, serviceSuffix)
	t := &workload.Target{Name: name, Container: &workload.Container{Name: short, Pod: path.Dir(short)}}
	return p.firstRule(kind, func(s *Selector) bool { return s.names(t) })
}

func (p *Policy) firstRule(kind string, selects func(*Selector) bool) *Rule {
	for _, rule := range p.Rules {
		if rule.Kind.Name == kind && selects(&rule.Selector) {
			return rule
		}
	}
	return nil
}

func (s *Selector) names(t *workload.Target) bool {
	units := []string{t.RuleName(), t.Alias}
	c := t.Container
	if c != nil && c.Unit != "" {
		units[0] = c.Unit
	}
	if !s.hasNames() || anyMatches(s.Units, units, MatchUnit) {
		return true
	}
	if c == nil || c.Name == "" {
		return false
	}
	own := &workload.Target{Name: c.Name}
	return anyMatches(s.Containers, []string{path.Base(own.RuleName()), c.Workload}, matchGlob) ||
		anyMatches(s.Pods, []string{c.Pod}, matchGlob)
}

func (s *Selector) fitsLabelsOf(t *workload.Target) bool {
	for name, glob := range s.Labels {
		if t.Container == nil {
			return false
		}
		// A slash in a value is a character like any other.
		const slash = "\x00"
		if value, has := t.Container.Labels[name]; !has ||
			!matchGlob(strings.ReplaceAll(glob, "/", slash), strings.ReplaceAll(value, "/", slash)) {
			return false
		}
	}
	return true
}

func anyMatches(globs, names []string, match func(glob, name string) bool) bool {
	return slices.ContainsFunc(globs, func(glob string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return name != "" && match(glob, name) })
	})
}

func matchGlob(glob, name string) bool {
	matched, _ := path.Match(goPattern(glob), name) // a bad glob is refused on loading
	return matched
}

// IsCalled says whether a command means a target by a name that UnitName has completed.
func IsCalled(t *workload.Target, name string) bool {
	return slices.ContainsFunc(t.Names(), func(own string) bool { return own != "" && UnitName(own) == name })
}

// words names the targets in a sentence. It is empty for all of them.
func (s *Selector) words() string {
	names := slices.Clone(s.Units)
	for _, glob := range s.Containers {
		names = append(names, "container "+glob)
	}
	for _, glob := range s.Pods {
		names = append(names, "pod "+glob)
	}
	switch {
	case len(s.Labels) == 0:
		return either(names)
	case len(names) == 0:
		return "any container labelled " + s.labelWords()
	}
	return either(names) + " labelled " + s.labelWords()
}

func (s *Selector) labelWords() string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(s.Labels)) {
		pairs = append(pairs, name+"="+s.Labels[name])
	}
	return strings.Join(pairs, " and ")
}

func (p *parser) selector(fields map[string]field) (s Selector) {
	for key, read := range map[string]func(*yaml.Node){
		keyUnits:      func(node *yaml.Node) { s.Units = readList(p, keyUnits, node, parseUnitGlob) },
		keyContainers: func(node *yaml.Node) { s.Containers = readList(p, keyContainers, node, parseContainerGlob) },
		keyPods:       func(node *yaml.Node) { s.Pods = readList(p, keyPods, node, parsePodGlob) },
		keyLabels:     func(node *yaml.Node) { s.Labels = p.labels(node) },
	} {
		if f, given := fields[key]; given {
			read(f.value)
		}
	}
	return s
}

// labels reads a mapping, or a list of NAME=VALUE, since Compose takes both.
func (p *parser) labels(node *yaml.Node) map[string]string {
	const example = `write each as a name and its value, as in "labels: {role: job}"`
	labels := map[string]string{}
	add := func(line int, name, glob string) {
		_, repeated := labels[name]
		switch {
		case repeated:
			p.report(line, keyLabels, refuse("remove one of the two", "has %s twice", quote(name)))
		case name == "" || !printable(name+glob) || strings.ContainsAny(name, " =") || CheckGlob(glob) != nil:
			p.report(line, keyLabels, refuse(example, "%s is not a label with a value or a glob", quote(name)))
		}
		labels[name] = glob
	}
	if mapping := follow(node); mapping.Kind == yaml.MappingNode {
		for pair := range slices.Chunk(mapping.Content, 2) {
			if value := follow(pair[1]); value.Kind != yaml.ScalarNode || isNull(value) {
				p.report(pair[0].Line, keyLabels, refuse(example+`, or "*" for any value`, "%s has no single value", quote(follow(pair[0]).Value)))
			} else {
				add(pair[0].Line, follow(pair[0]).Value, value.Value)
			}
		}
		if len(mapping.Content) == 0 {
			p.report(node.Line, keyLabels, refuse("add a label, or remove the key", "is empty"))
		}
		return labels
	}
	for _, entry := range readList(p, keyLabels, node, func(text string) (string, *Problem) { return text, nil }) {
		name, glob, hasValue := strings.Cut(entry, "=")
		if !hasValue {
			glob = "*"
		}
		add(node.Line, name, glob)
	}
	return labels
}

func parseContainerGlob(text string) (string, *Problem) {
	// "docker inspect" shows a name with a slash before it.
	return checkNameGlob(strings.TrimPrefix(text, "/"), "", `give each name or glob by itself, as in ["shop-worker-*"]`, "a container's name")
}

func parsePodGlob(text string) (string, *Problem) {
	const example = `write NAMESPACE/NAME, as in ["shop/sidekiq-*"] or ["*/sidekiq-*"]`
	if namespace, name, _ := strings.Cut(text, "/"); namespace == "" || name == "" || strings.Contains(name, "/") {
		return "", refuse(example, "%s is not a namespace and a pod's name", quote(text))
	}
	return checkNameGlob(text, "/", example, "a pod's name")
}

func checkNameGlob(text, more, example, what string) (string, *Problem) {
	if text == "" || len(text) > 2*longestUnitName || hasOtherThan(text, "-_.*?[]!^"+more) {
		return "", refuse(example, "%s cannot match %s", quote(text), what)
	}
	if CheckGlob(text) != nil {
		return "", refuse("close each [ with ]", "%s is not a valid glob", quote(text))
	}
	return text, nil
}

// SelectorFor gives the key and the glob by which a rule matches a target, now and after a deploy. Only a container has a workload.
func SelectorFor(name, workload string) (key, glob string) {
	switch {
	case workload == "":
		return keyUnits, name
	case strings.Contains(workload, "/"):
		return keyPods, path.Dir(workload) + "*"
	}
	return keyContainers, workload
}
