package suggest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/memkiller/memkiller/internal/policy"
)

// This file edits the policy as YAML nodes, which keeps the operator's keys, their order and their comments.

// file is the policy's main file.
type file struct {
	top *yaml.Node
	// rules are those that nextRule has yet to return.
	rules []*yaml.Node
}

func parseFile(text []byte) (*file, error) {
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		return nil, err
	}
	f := &file{top: &yaml.Node{Kind: yaml.MappingNode}}
	if len(document.Content) > 0 && document.Content[0].Kind == yaml.MappingNode {
		f.top = document.Content[0]
	}
	f.top.Style = 0
	if i := indexOf(f.top, "rules"); i >= 0 {
		f.rules = f.top.Content[i+1].Content
	}
	return f, nil
}

func (f *file) nextRule() *yaml.Node {
	next := f.rules[0]
	f.rules, next.Style = f.rules[1:], 0 // comments need the block style
	return next
}

func (f *file) text(heading string, rules []*yaml.Node, footnotes []string) (string, error) {
	set(f.top, "rules", &yaml.Node{Kind: yaml.SequenceNode, Content: rules}, "")
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	err := encoder.Encode(&yaml.Node{
		Kind:        yaml.DocumentNode,
		Content:     []*yaml.Node{f.top},
		HeadComment: heading,
		FootComment: strings.Join(footnotes, "\n"),
	})
	return text.String(), errors.Join(err, encoder.Close())
}

func scalar(text string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Value: text} }

func quoted(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Value: text, Style: yaml.DoubleQuotedStyle}
}

// indexOf returns the place of a key in a mapping's content, or -1.
func indexOf(mapping *yaml.Node, key string) int {
	for i := 0; i < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return i
		}
	}
	return -1
}

// set leaves the old nodes as they are, since another rule may share them. An anchor stays, so that its aliases do.
func set(mapping *yaml.Node, key string, value *yaml.Node, comment string) {
	name := scalar(key)
	i := indexOf(mapping, key)
	if i < 0 {
		name.HeadComment, mapping.Content = comment, append(mapping.Content, name, value)
		return
	}
	name.HeadComment, value.Anchor = cmp.Or(comment, mapping.Content[i].HeadComment), mapping.Content[i+1].Anchor
	mapping.Content[i], mapping.Content[i+1] = name, value
}

// builtInRule writes one out, since the first rule in a file replaces them all.
func builtInRule(rule *policy.Rule, name string) *yaml.Node {
	node := &yaml.Node{Kind: yaml.MappingNode, HeadComment: fmt.Sprintf("Any other %s is guarded as it is by the built-in rule.", rule.Kind.Title)}
	set(node, "name", quoted(name), "")
	for _, setting := range rule.AsWritten() {
		set(node, setting.Key, scalar(setting.Value), "")
	}
	return node
}

// ruleLike is a rule for one group, with all the keys of the rule for any unit that has covered it.
func ruleLike(general *yaml.Node, name string, g *group) *yaml.Node {
	node := &yaml.Node{Kind: yaml.MappingNode}
	set(node, "name", quoted(name), "")
	set(node, g.key, &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle, Content: []*yaml.Node{quoted(g.glob)}}, "")
	for pair := range slices.Chunk(general.Content, 2) {
		if pair[0].Value != "name" {
			node.Content = append(node.Content, pair...)
		}
	}
	return node
}
