package policy

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/memkiller/memkiller/internal/appenv"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	// mostProblems keeps the answer to a wrong file short enough to read and to log.
	mostProblems = 100

	defaultMaxDelay = time.Hour
)

var topSection = section{known: topKeys, example: `"rules:"`}

// parser reads one policy. It goes on after a problem, so that all are reported at once.
type parser struct {
	path       string   // of the file that is being read
	ruleKeys   []string // held here because settingKeys refers to the parser
	kinds      workload.Kinds
	agent      map[*workload.Kind]layer
	disabledBy *origin
	// flags is nil but for "memkiller exec".
	flags layer

	problems Problems
	overflow bool // there were more than mostProblems
}

func newParser(agent Variables, kinds workload.Kinds) *parser {
	p := &parser{ruleKeys: ruleKeyNames(), kinds: slices.Clone(kinds), agent: map[*workload.Kind]layer{}}
	for _, kind := range kinds {
		values, problems := readVariables(agent, kind)
		p.agent[kind] = values
		p.problems = append(p.problems, problems...)
	}
	if !appenv.WatchdogEnabled(agent) {
		p.disabledBy = &origin{file: agent[appenv.WatchdogVariable].Source, key: appenv.WatchdogVariable}
	}
	return p
}

func (p *parser) at(line int, key string) origin {
	return origin{file: p.path, line: line, key: key}
}

func (p *parser) report(line int, key string, problem *Problem) {
	p.add(p.at(line, key).locate(*problem))
}

// add records a problem once, however many rules reach it through defaults or an alias.
func (p *parser) add(problem Problem) {
	switch {
	case p.overflow || slices.Contains(p.problems, problem):
	case len(p.problems) == mostProblems:
		p.overflow = true
	default:
		p.problems = append(p.problems, problem)
	}
}

func (p *parser) sortedProblems() Problems {
	slices.SortFunc(p.problems, func(a, b Problem) int {
		// A variable's problem has no line, and comes first.
		return cmp.Or(cmp.Compare(min(a.Line, 1), min(b.Line, 1)), cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Error(), b.Error()))
	})
	if p.overflow {
		return append(p.problems, Problem{
			File:       p.path,
			Message:    fmt.Sprintf("has more than %d problems", mostProblems),
			Suggestion: "mend these and check again",
		})
	}
	return p.problems
}

func (p *parser) policy(top *yaml.Node) *Policy {
	policy := &Policy{Path: p.path, Kinds: p.kinds, LogFormat: LogJournal, Disabled: p.disabledBy != nil}
	var fields map[string]field
	if top != nil {
		fields = p.fields(top, topSection)
	}
	readField(p, fields, "", keyLogFormat, &policy.LogFormat, oneOf(LogJournal, LogJSON))
	readField(p, fields, "", keyMetricsListen, &policy.MetricsListen, orWord(off, parseListen))
	readField(p, fields, "", keyOnEventSeverity, &policy.OnEventSeverity, parseSeverity)
	if f, given := fields[keyOnEvent]; given {
		policy.OnEvent = p.command(f.value)
	}

	defaults := p.defaults(fields)
	if node := fields[keyRules].value; hasRules(node) {
		policy.Rules = p.rules(node, defaults)
	} else if p.flags != nil {
		policy.Rules = p.ruleForEachKind(defaults)
	} else {
		policy.Rules = []*Rule{p.complete(&Rule{Name: BuiltInRule, BuiltIn: true}, nil, defaults)}
		for _, kind := range p.kinds[1:] {
			if kind.GuardedByDefault {
				policy.Rules = append(policy.Rules, p.guardOnly(kind, defaults))
			}
		}
	}
	return policy
}

// guardOnly is the built-in rule for another kind than the first. The limits under defaults are not meant for it.
func (p *parser) guardOnly(kind *workload.Kind, defaults layer) *Rule {
	rule := &Rule{Name: BuiltInRule, BuiltIn: true, Kind: kind, GuardOnly: true, written: layer{}, disabledBy: p.disabledBy}
	for _, key := range guardKeys {
		if v := defaults[key]; v.set != nil {
			rule.written[key] = v
		}
	}
	for _, key := range slices.Sorted(maps.Keys(defaults)) {
		if !slices.Contains(guardKeys, key) && kind.Refuses[key] == "" {
			rule.unused = append(rule.unused, key)
		}
	}
	return rule
}

// dropIn reads a file that has only rules, and defaults for those.
func (p *parser) dropIn(top *yaml.Node) []*Rule {
	if top == nil {
		return nil
	}
	fields := p.fields(top, topSection)
	for _, key := range []string{keyLogFormat, keyMetricsListen, keyOnEvent, keyOnEventSeverity} {
		if f, given := fields[key]; given {
			p.report(f.line, key, refuse("move it to the main file", "is for the whole host, and a drop-in has only rules, defaults and kinds"))
		}
	}
	defaults := p.defaults(fields)
	if node := fields[keyRules].value; hasRules(node) {
		return p.rules(node, defaults)
	}
	if len(defaults) > 0 {
		p.report(fields[keyDefaults].line, keyDefaults, refuse("add a rule, or move them to the main file", "apply only to the rules of their own file, and this has none"))
	}
	return nil
}

func (p *parser) defaults(fields map[string]field) layer {
	values := layer{}
	if node := fields[keyDefaults].value; !isNull(node) {
		values = p.settings(p.fields(node, section{key: keyDefaults, known: settingKeyNames(), example: `"grace_time: 10m"`}))
	}
	maps.Copy(values, p.flags)
	return values
}

func hasRules(node *yaml.Node) bool { return !isNull(node) && len(items(node)) > 0 }

func (p *parser) rules(node *yaml.Node, defaults layer) []*Rule {
	if list := follow(node); list.Kind != yaml.SequenceNode {
		p.report(node.Line, keyRules, refuse(`begin each rule with a dash, as in "- name: mailers"`, "holds %s where a list belongs", shape(list)))
		return nil
	}
	var rules []*Rule
	in := section{key: keyRules, known: p.ruleKeys, example: `"- name: mailers"`}
	for _, entry := range items(node) {
		if fields := p.fields(entry, in); fields != nil && !p.overflow {
			rules = append(rules, p.rule(entry.Line, fields, defaults))
		}
	}
	return rules
}

func (p *parser) rule(line int, fields map[string]field, defaults layer) *Rule {
	rule := &Rule{at: p.at(line, keyName)}
	if _, named := fields[keyName]; !named {
		p.report(line, keyName, refuse(`add one such as "name: mailers", or remove the dash if this continues the rule above`, "the rule has no name"))
	}
	readField(p, fields, "", keyName, &rule.Name, parseName)
	rule.Selector = p.selector(fields)
	return p.complete(rule, p.settings(fields), defaults)
}

// settings reads the keys that a rule and defaults have in common. A bad value
// sets nothing but keeps its place, so that the default it was meant to replace
// causes no second problem.
func (p *parser) settings(fields map[string]field) layer {
	values := layer{}
	for _, k := range settingKeys {
		f, given := fields[k.name]
		if !given {
			continue
		}
		var set setter
		if k.read != nil {
			set = k.read(p, f.value)
		} else {
			set, _ = readValue(p, k.name, f.value, k.parse)
		}
		values[k.name] = value{set: set, origin: p.at(f.line, k.name)}
	}
	return values
}

func (p *parser) kind(node *yaml.Node) setter {
	names := make([]string, len(p.kinds))
	for i, kind := range p.kinds {
		names[i] = kind.Name
	}
	set, _ := readValue(p, keyKind, node, scalar(keyKind, func(d *draft) *string { return &d.Kind }, oneOf(names...), word).parse)
	return set
}

func (p *parser) lease(node *yaml.Node) setter {
	if isOffNode(node) {
		return func(d *draft) { d.Lease = nil }
	}
	in := section{key: keyLease, prefix: keyLease + ".", known: leaseKeys, example: `"lease: {slots: 1}"`}
	fields := p.fields(node, in)
	lease := Lease{Slots: 1}
	readField(p, fields, in.prefix, keyRedisURL, &lease.RedisURL, orWord(auto, parseRedisURL))
	readField(p, fields, in.prefix, keyName, &lease.Name, parseName)
	readField(p, fields, in.prefix, keySlots, &lease.Slots, parseCount)
	if fields == nil || lease.Slots == 0 {
		return nil
	}
	return func(d *draft) {
		named := lease
		named.Name = cmp.Or(lease.Name, d.Rule)
		d.Lease = &named
	}
}

func (p *parser) protect(node *yaml.Node) setter {
	if isOffNode(node) {
		return func(d *draft) { d.Protect = nil }
	}
	in := section{
		key:     keyProtect,
		prefix:  keyProtect + ".",
		known:   protectKeys,
		example: `"protect: {classes: [BackupJob], max_delay: 1h}"`,
	}
	fields := p.fields(node, in)
	protect := &Protect{MaxDelay: defaultMaxDelay}
	if f, given := fields[keyClasses]; given {
		protect.Classes = readList(p, in.prefix+keyClasses, f.value, parseClass)
	} else if fields != nil {
		p.report(node.Line, in.prefix+keyClasses, refuse(`list the jobs to wait for, as in "classes: [BackupJob]"`, "is missing"))
	}
	readField(p, fields, in.prefix, keyMaxDelay, &protect.MaxDelay, atLeast(time.Second))
	return func(d *draft) { d.Protect = protect }
}

// command reads on_event. No message quotes it, since an argument may be a token.
func (p *parser) command(node *yaml.Node) []string {
	const example = `write the program and each argument by itself, as in ["/usr/local/bin/notify", "--quiet"]`
	if isOffNode(node) {
		return nil
	}
	var argv []string
	for _, entry := range items(node) {
		argument := follow(entry)
		if argument.Kind != yaml.ScalarNode || strings.ContainsRune(argument.Value, 0) {
			p.report(entry.Line, keyOnEvent, refuse(example, "holds something other than text"))
			return nil
		}
		argv = append(argv, argument.Value)
	}
	if len(argv) == 0 {
		return nil
	}
	switch program := argv[0]; {
	case program == "" || isNull(node):
		p.report(node.Line, keyOnEvent, refuse(example, "names no program"))
	case len(argv) == 1 && strings.ContainsAny(program, " \t\n"):
		p.report(node.Line, keyOnEvent, refuse(example, "is one string with spaces, but no shell splits it"))
	case strings.Contains(program, "/") && !path.IsAbs(program):
		p.report(node.Line, keyOnEvent, refuse("give the program's full path", "names a program by a relative path"))
	}
	return argv
}
