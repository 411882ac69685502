package shutdown

import (
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// maxBrackets bounds the parser's recursion, and so its stack.
const maxBrackets = 2000

// script follows every command of a shell script, whatever branch it is in. args are its "$@".
func (s *search) script(text string, args []string, depth int) {
	if len(text) > maxScript || strings.Count(text, "(")+strings.Count(text, "{") > maxBrackets {
		return
	}
	file, err := syntax.NewParser().Parse(strings.NewReader(text), "")
	if err != nil {
		return
	}
	set := map[string]bool{}
	syntax.Walk(file, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.DeclClause:
			s.assign(node.Args, set)
		case *syntax.CallExpr:
			s.assign(node.Assigns, set)
			var words []string
			for _, word := range node.Args {
				if len(words) < maxWords {
					words = append(words, s.fields(word, args)...)
				}
			}
			s.command(words, depth)
		}
		return true
	})
}

// assign records assignments. Where a script gives a name two values, only running it would tell which holds.
func (s *search) assign(assignments []*syntax.Assign, set map[string]bool) {
	for _, assignment := range assignments {
		if assignment.Name == nil || assignment.Naked {
			continue
		}
		name, value := assignment.Name.Value, ""
		if assignment.Value != nil {
			value = s.text(assignment.Value.Parts)
		}
		if assignment.Append || assignment.Array != nil || set[name] && s.assigned[name] != value {
			value = unreadable
		}
		s.assigned[name], set[name] = value, true
	}
}

// fields expands one word into the arguments that the shell would pass.
func (s *search) fields(word *syntax.Word, args []string) []string {
	parts := word.Parts
	if quoted, ok := parts[0].(*syntax.DblQuoted); ok && len(parts) == 1 {
		parts = quoted.Parts
	}
	if len(parts) == 1 {
		if parameter, ok := parts[0].(*syntax.ParamExp); ok && isPlain(parameter) && strings.ContainsAny(parameter.Param.Value, "@*") {
			return args
		}
	}
	text := s.text(word.Parts)
	if _, bare := word.Parts[0].(*syntax.ParamExp); bare {
		return strings.Fields(text)
	}
	return []string{text}
}

func (s *search) text(parts []syntax.WordPart) string {
	var text strings.Builder
	for _, part := range parts {
		switch part := part.(type) {
		case *syntax.Lit:
			text.WriteString(part.Value)
		case *syntax.SglQuoted:
			text.WriteString(part.Value)
		case *syntax.DblQuoted:
			text.WriteString(s.text(part.Parts))
		case *syntax.ParamExp:
			text.WriteString(s.parameter(part))
		default:
			text.WriteString(unreadable)
		}
		if text.Len() > maxWord {
			return unreadable
		}
	}
	return text.String()
}

// parameter expands $NAME, and ${NAME:-default} if NAME is known. If not, a profile may still have set it.
func (s *search) parameter(parameter *syntax.ParamExp) string {
	plain := *parameter
	if plain.Exp != nil && (plain.Exp.Op == syntax.DefaultUnset || plain.Exp.Op == syntax.DefaultUnsetOrNull) {
		plain.Exp = nil
	}
	if !isPlain(&plain) {
		return unreadable
	}
	value := s.valueOrUnreadable(plain.Param.Value)
	if value == "" && parameter.Exp != nil {
		return unreadable
	}
	return value
}

func isPlain(p *syntax.ParamExp) bool {
	return p.Param != nil && !p.Excl && !p.Length && p.Index == nil && p.Slice == nil && p.Repl == nil && p.Exp == nil
}
