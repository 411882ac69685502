package policy

import (
	"cmp"
	_ "embed"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/memkiller/memkiller/internal/workload"
)

// This file reads the kinds that are data: the operator's, and the built-in ones.

//go:embed kinds.yaml
var builtInKinds []byte

const (
	keyCommand = "command"
	keyExcept  = "except"
	keyParent  = "parent"
	keyStop    = "stop"
	keyQuiet   = "quiet"
	keyTimeout = "timeout"
	keyTitle   = "title"
	keyWork    = "work"

	// These bound the work that each process of the host costs.
	mostKinds   = 32
	mostGlobs   = 32
	longestGlob = 512
)

var (
	kindKeys = []string{keyName, keyCommand, keyStop, keyTimeout, keyQuiet, keyExcept, keyParent, keyTitle, keyWork}
	// catchable are the signals on which a program may act in order.
	catchable = strings.Fields("TERM QUIT INT HUP USR1 USR2 TSTP TTIN TTOU WINCH")
	// noWorkers stand for all that runs on any host, and that a pattern therefore must not match.
	noWorkers = []string{
		"/sbin/init", "/usr/lib/systemd/systemd-journald", "sshd: /usr/sbin/sshd -D [listener] 0 of 10-100 startups", "-bash", "/bin/sh",
		"/usr/sbin/cron -f", "/usr/bin/dockerd -H fd://", "/usr/bin/memkiller run", "/usr/bin/python3 /usr/bin/supervisord -n",
	}
)

// addKinds adds those of one file to the parser's. One that has a built-in kind's name takes its place.
func (p *parser) addKinds(top *yaml.Node, builtIn bool) {
	if top == nil || follow(top).Kind != yaml.MappingNode {
		return
	}
	node := p.fields(top, topSection)[keyKinds].value
	if isNull(node) {
		return
	}
	if list := follow(node); list.Kind != yaml.SequenceNode {
		p.report(node.Line, keyKinds, refuse(`begin each kind with a dash, as in "- name: importer"`, "holds %s where a list belongs", shape(list)))
		return
	}
	for _, entry := range items(node) {
		fields := p.fields(entry, section{key: keyKinds, prefix: keyKinds + ".", known: kindKeys, example: `"- name: importer"`})
		if fields == nil {
			continue
		}
		kind := p.declaredKind(entry.Line, fields)
		kind.Declared.BuiltIn = builtIn
		switch known := p.kinds.Named(kind.Name); {
		case kind.Name == "", builtIn && known != nil:
		case known != nil:
			p.report(entry.Line, keyKinds+"."+keyName, refuse("give it another name", "%s is the name of another kind", quote(kind.Name)))
		case !builtIn && len(p.kinds.Declared()) == mostKinds:
			p.report(entry.Line, keyKinds, refuse("give one kind several commands", "has more than %d kinds", mostKinds))
			return
		default:
			p.kinds = append(p.kinds, kind)
		}
	}
}

func (p *parser) declaredKind(line int, fields map[string]field) *workload.Kind {
	const prefix = keyKinds + "."
	for key, example := range map[string]string{keyName: "importer", keyCommand: `"importer --queue *"`, keyStop: "TERM", keyTimeout: "10m"} {
		if _, given := fields[key]; !given {
			p.report(line, prefix+key, refuse(fmt.Sprintf("add one, such as %s: %s", key, example), "is missing"))
		}
	}
	d := &workload.Declaration{Timeout: workload.Timeout{Known: true}}
	kind := &workload.Kind{Work: "jobs", Declared: d}
	readField(p, fields, prefix, keyName, &kind.Name, parseKindName)
	readField(p, fields, prefix, keyTitle, &kind.Title, parseName)
	readField(p, fields, prefix, keyWork, &kind.Work, parseName)
	readField(p, fields, prefix, keyStop, &kind.Stop, parseSignal)
	readField(p, fields, prefix, keyQuiet, &kind.Quiet, orWord(off, parseSignal))
	readField(p, fields, prefix, keyTimeout, &d.Timeout.Value, parseTimeout)
	d.Command = p.patterns(fields, keyCommand, parseWorkerGlob)
	d.Parent = p.patterns(fields, keyParent, parseCommandGlob)
	d.Except = p.patterns(fields, keyExcept, parseCommandGlob)
	if kind.Quiet != 0 && kind.Quiet == kind.Stop {
		p.report(fields[keyQuiet].line, prefix+keyQuiet, refuse("remove it", "is the same signal as stop"))
	}
	kind.Title, d.Timeout.Source = cmp.Or(kind.Title, kind.Name), "the kind "+kind.Name
	kind.Refuses = refusedBy(kind)
	return kind
}

func refusedBy(kind *workload.Kind) map[string]string {
	unseen := "the agent cannot see the " + kind.Work + " of " + kind.Title
	refuses := map[string]string{keyMode: unseen, "log_file": unseen, "requeue": unseen, keyProtect: unseen}
	if kind.Quiet == 0 {
		refuses[keyShutdownWait] = kind.Title + " has no quiet signal, and gets " + workload.SignalName(kind.Stop) + " at once"
	}
	if kind.Declared.Parent.Any != nil {
		refuses[keyStandby] = "a worker of " + kind.Title + " is replaced by its own master"
		refuses[keyRestart+": "+string(RestartUnit)] = refuses[keyStandby]
	}
	return refuses
}

func (p *parser) patterns(fields map[string]field, key string, parse func(string) (string, *Problem)) workload.Patterns {
	f, given := fields[key]
	if !given {
		return workload.Patterns{}
	}
	globs := readList(p, keyKinds+"."+key, f.value, parse)
	if len(globs) > mostGlobs {
		p.report(f.line, keyKinds+"."+key, refuse("join some with *", "has more than %d patterns", mostGlobs))
		return workload.Patterns{}
	}
	return patternsOf(globs...)
}

// patternsOf knows only * and ?, since titles are full of brackets. It keeps no expression for no glob.
func patternsOf(globs ...string) workload.Patterns {
	if len(globs) == 0 {
		return workload.Patterns{}
	}
	expressions := make([]string, len(globs))
	for i, glob := range globs {
		expressions[i] = strings.NewReplacer(`\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(glob))
	}
	return workload.Patterns{Globs: globs, Any: regexp.MustCompile("^(?:" + strings.Join(expressions, "|") + ")$")}
}

func parseCommandGlob(text string) (string, *Problem) {
	glob := strings.Join(strings.Fields(text), " ")
	if len(glob) > longestGlob || !printable(glob) {
		return "", refuse(`write it as "ps" shows the command, with * for what varies`, "is not plain text of at most %d bytes", longestGlob)
	}
	return glob, nil
}

func parseWorkerGlob(text string) (string, *Problem) {
	const fix = `name the worker's own program, as in "importer --queue *"`
	glob, problem := parseCommandGlob(text)
	if problem != nil {
		return "", problem
	}
	if !strings.ContainsFunc(glob, unicode.IsLetter) {
		return "", refuse(fix, "%s matches nearly every process", quote(text))
	}
	pattern := patternsOf(glob)
	for _, command := range noWorkers {
		if pattern.Match([]string{command}) {
			return "", refuse(fix, "%s also matches %s, which is no worker", quote(text), quote(command))
		}
	}
	return glob, nil
}

func parseKindName(text string) (string, *Problem) {
	if len(text) > longestName || hasOtherThan(text, "_-") {
		return "", refuse("use letters, digits, _ and -", "%s is not a kind's name", quote(text))
	}
	return strings.ToLower(text), nil
}

func parseSignal(text string) (syscall.Signal, *Problem) {
	name := strings.TrimPrefix(strings.ToUpper(text), "SIG")
	if !slices.Contains(catchable, name) {
		return 0, refuse("write "+either(catchable), "%s is not a signal on which a worker can finish its work", quote(text))
	}
	return workload.Signals[name], nil
}

func parseTimeout(text string) (time.Duration, *Problem) {
	if strings.EqualFold(text, "none") || isOff(text) {
		return workload.NoTimeout, nil
	}
	timeout, problem := parseDuration(text)
	if problem == nil && timeout == 0 {
		return 0, refuse("write none if the worker waits for as long as its work takes", "is 0, which would leave it no time")
	}
	return timeout, problem
}

// HasRuleForDeclaredKind says whether a worker has to be looked for among all processes that start.
func (p *Policy) HasRuleForDeclaredKind() bool {
	return slices.ContainsFunc(p.Rules, func(r *Rule) bool { return r.Kind.Declared != nil })
}

// FormatKillAfter has a word for the time that a worker with no timeout gets.
func FormatKillAfter(d time.Duration) string {
	if d >= workload.NoTimeout {
		return "never"
	}
	return FormatDuration(d)
}
