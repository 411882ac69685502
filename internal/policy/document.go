package policy

import (
	"bytes"
	"errors"
	"io"

	"go.yaml.in/yaml/v3"
)

// largestExpansion bounds the policy with its aliases written out, and so the work of reading it.
const largestExpansion = 2 * largestFile

// document returns the top node of the file's one YAML document, or nil if it has none or is refused.
func (p *parser) document(text []byte) *yaml.Node {
	if len(text) > largestFile {
		p.report(0, "", refuse("check that this is the right file", "is larger than %s", FormatSize(largestFile)))
		return nil
	}
	var top *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return top
		}
		if err != nil {
			p.reportSyntax(text, err)
			return top
		}
		node := document.Content[0]
		switch {
		case isNull(node): // such as the one after a closing "---"
		case top != nil:
			p.report(document.Line, "", refuse("remove the --- and join the two", "a second YAML document begins here"))
			return top
		case p.expandedSize(node, map[*yaml.Node]int{}) > largestExpansion:
			return nil
		default:
			top = node
		}
	}
}

// expandedSize measures a node as if its aliases were written out, in linear
// time. It reports the place at which the size passes largestExpansion.
func (p *parser) expandedSize(node *yaml.Node, anchors map[*yaml.Node]int) int {
	if node.Kind == yaml.AliasNode {
		return anchors[node.Alias]
	}
	if node.Anchor != "" {
		anchors[node] = largestExpansion + 1 // an alias inside its own anchor has no end
	}
	total := 1 + len(node.Value)
	for _, child := range node.Content {
		part := p.expandedSize(child, anchors)
		total += part
		if total <= largestExpansion {
			continue
		}
		if part <= largestExpansion || child.Kind == yaml.AliasNode { // else the child has reported it
			p.report(child.Line, "", refuse("put what rules share under defaults",
				"aliases expand the policy to more than %s", FormatSize(largestExpansion)))
		}
		return total
	}
	if node.Anchor != "" {
		anchors[node] = total
	}
	return total
}
