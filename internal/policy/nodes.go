package policy

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// field is a key of a mapping, with its value.
type field struct {
	line  int
	value *yaml.Node
}

// follow returns what an alias stands for, and any other node as it is.
func follow(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool {
	return node == nil || follow(node).Kind == yaml.ScalarNode && follow(node).ShortTag() == "!!null"
}

func isOffNode(node *yaml.Node) bool {
	return follow(node).Kind == yaml.ScalarNode && isOff(follow(node).Value)
}

// section describes a mapping of the policy.
type section struct {
	key     string // what it stands under; "" at the top
	prefix  string // for its keys in problems, such as "lease."
	known   []string
	example string
}

// fields returns a mapping's known keys, with those of its "<<" merged in, and
// reports all others. It returns nil for a node that is no mapping.
func (p *parser) fields(node *yaml.Node, in section) map[string]field {
	mapping := follow(node)
	if mapping.Kind != yaml.MappingNode {
		p.report(node.Line, in.key, refuse("write keys with a colon and a space after each, such as "+in.example,
			"holds %s where keys belong", shape(mapping)))
		return nil
	}
	fields := map[string]field{}
	var merged []*yaml.Node
	for pair := range slices.Chunk(mapping.Content, 2) {
		name, f := follow(pair[0]).Value, field{line: pair[0].Line, value: pair[1]}
		first, repeated := fields[name]
		switch {
		case pair[0].ShortTag() == "!!merge":
			merged = append(merged, items(f.value)...)
		case repeated:
			p.report(f.line, in.prefix+name, refuse("remove one of the two", "is repeated from line %d", first.line))
		case slices.Contains(in.known, name):
			fields[name] = f
		case !looksLikeKey(name) || mapping.Style&yaml.FlowStyle != 0 && isNull(f.value):
			// Not echoed: a comma or a missing space makes a key of part of a password.
			p.report(f.line, in.key, refuse("put a space after each key's colon, and quotes around a value with a comma",
				"has text that is not a key and its value"))
		default:
			p.report(f.line, in.prefix+name, refuse(suggestKey(name, in, p.ruleKeys, p.kinds), "unknown key"))
		}
	}
	for _, other := range merged {
		for name, f := range p.fields(other, in) {
			if _, own := fields[name]; !own {
				fields[name] = f
			}
		}
	}
	return fields
}

func looksLikeKey(name string) bool {
	return name != "" && len(name) <= longestName && printable(name) && !strings.ContainsAny(name, ":/@=")
}

// items returns the entries of a list. Any other node counts as a list of one.
func items(node *yaml.Node) []*yaml.Node {
	if list := follow(node); list.Kind == yaml.SequenceNode {
		return list.Content
	}
	return []*yaml.Node{node}
}

func shape(node *yaml.Node) string {
	switch {
	case isNull(node):
		return "nothing"
	case node.Kind == yaml.SequenceNode:
		return "a list"
	case node.Kind == yaml.MappingNode:
		return "keys"
	}
	return "a single value"
}

// readValue parses a single value from its text, so that quotes and YAML's own
// ideas of numbers and booleans make no difference. It reports a bad one.
func readValue[T any](p *parser, key string, node *yaml.Node, parse func(string) (T, *Problem)) (v T, ok bool) {
	target := follow(node)
	text := strings.TrimSpace(target.Value)
	var problem *Problem
	switch {
	case target.Kind != yaml.ScalarNode:
		problem = refuse("write one value, in quotes if it has brackets, braces or a colon", "holds %s where a single value belongs", shape(target))
	case isNull(target) || text == "":
		problem = refuse("give it one, or remove it", "has no value")
	default:
		v, problem = parse(text)
	}
	if problem != nil {
		p.report(node.Line, key, problem)
	}
	return v, problem == nil
}

// readField is readValue for an optional key. It leaves *into alone if the key is absent.
func readField[T any](p *parser, fields map[string]field, prefix, name string, into *T, parse func(string) (T, *Problem)) {
	if f, given := fields[name]; given {
		*into, _ = readValue(p, prefix+name, f.value, parse)
	}
}

// readList parses a list that must not be empty, or a single value in its place.
func readList(p *parser, key string, node *yaml.Node, parse func(string) (string, *Problem)) []string {
	entries := items(node)
	if len(entries) == 0 {
		p.report(node.Line, key, refuse("add an entry, or remove the key", "is an empty list"))
	}
	var list []string
	for _, entry := range entries {
		if text, ok := readValue(p, key, entry, parse); ok {
			list = append(list, text)
		}
	}
	return list
}
