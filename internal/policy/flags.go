package policy

import (
	"maps"
	"slices"
	"strings"

	"github.com/memkiller/memkiller/internal/workload"
)

// Flag is a key of the policy that "memkiller exec" takes as a flag and as a variable.
type Flag struct{ Key, Argument, Help string }

// Name is the flag's, without its dashes.
func (f Flag) Name() string { return strings.NewReplacer("_", "-", ".", "-").Replace(f.Key) }

// Flags lists them. One with no argument is a switch.
var Flags = []Flag{
	{keySoftLimit, "SIZE", "restart a worker that stays over this size (default 1.9GiB)"},
	{keyGraceTime, "DURATION", "how long it may stay there (default 15m)"},
	{keyHardLimit, "SIZE", "restart it at once over this size"},
	{keyOOMGuard, "auto|off|N%", "restart it before its memory runs out (default auto)"},
	{"max_age", "DURATION", "restart it at about this age"},
	{keyStandby, "", "start the new worker first, where there is room"},
	{keyShutdownWait, "DURATION", "how long its jobs have before the stop signal (default 30s)"},
	{"kill_after", "DURATION", "the time from the stop signal to KILL (default auto)"},
	{keyProtect, "CLASSES", "put a restart off while a job of one of these classes runs"},
	{keyProtectMaxDelay, "DURATION", "for how long (default 1h)"},
	{keyLease + "." + keySlots, "N", "let only so many workers on one Redis restart at a time"},
	{"requeue", "auto|true|false", "put back the jobs of a worker that dies (default auto)"},
	{keyRedisURL, "URL", "the worker's Redis, where its variables do not show it"},
	{"log_file", "FILE", "the worker's log, where that is not its output"},
	{keyCheckInterval, "DURATION", "the longest time between two looks at it (default 3s)"},
	{keyMode, "daemon|legacy", "check the soft limit always, or after each job (default daemon)"},
	{keyDryRun, "", "only log what would be restarted"},
	{keyLogFormat, "text|json", "the form of memkiller's own lines (default text)"},
	{keyMetricsListen, "HOST:PORT", "serve metrics for Prometheus there"},
	{keyOnEvent, "PROGRAM", "run this for each restart, with the event on its input"},
}

// Given is the value of a Flag, with the name of the flag or the variable that it came by.
type Given struct{ Name, Text string }

// ParseWithFlags is Parse for "memkiller exec". The flags, by key, lie over the file's defaults. With no rules, every kind gets one.
func (s Source) ParseWithFlags(flags map[string]Given, agent Variables, kinds workload.Kinds) (*Policy, error) {
	p := newParser(agent, kinds)
	p.flags = layer{}
	var ofHost []func(*Policy)
	protect := &Protect{MaxDelay: defaultMaxDelay}
	for _, key := range slices.Sorted(maps.Keys(flags)) {
		at, text := origin{key: flags[key].Name, isLabel: true}, strings.TrimSpace(flags[key].Text)
		var set setter
		var problem *Problem
		if slices.Contains(topKeys, key) {
			problem = setTopKey(new(Policy), key, text)
			ofHost = append(ofHost, func(policy *Policy) { _ = setTopKey(policy, key, text) }) // its problem is known already
		} else {
			set, problem = parseFlag(key, text, protect)
		}
		if problem != nil {
			p.add(at.locate(*problem))
		} else if set != nil {
			key, _, _ = strings.Cut(key, ".")
			p.flags[key] = value{set: set, origin: at}
		}
	}
	policy, err := s.parseWith(p)
	for i := 0; err == nil && i < len(ofHost); i++ {
		ofHost[i](policy)
	}
	return policy, err
}

func parseFlag(key, text string, protect *Protect) (setter, *Problem) {
	switch key {
	case keyProtect, keyProtectMaxDelay:
		return parseLabel(workload.OwnSettings{}, key, text, protect)
	case keyLease + "." + keySlots:
		slots, problem := parseCount(text)
		return func(d *draft) { d.Lease = &Lease{Name: d.Rule, Slots: slots} }, problem
	case keyStandby:
		on, problem := parseBool(text)
		if on || strings.EqualFold(text, auto) {
			return findKey(key).parse(auto)
		}
		return func(d *draft) { d.Standby = "" }, problem
	}
	return findKey(key).parse(text)
}

func setTopKey(policy *Policy, key, text string) (problem *Problem) {
	switch key {
	case keyLogFormat:
		var format LogFormat
		format, problem = oneOf("text", LogJSON)(text)
		if format == LogJSON {
			policy.LogFormat = format
		}
	case keyMetricsListen:
		policy.MetricsListen, problem = orWord(off, parseListen)(text)
	default:
		policy.OnEvent = []string{text}
	}
	return problem
}

// ruleForEachKind has no built-in rule, since whoever wraps a command means it to be guarded, whatever its kind.
func (p *parser) ruleForEachKind(defaults layer) (rules []*Rule) {
	for _, kind := range p.kinds {
		own := layer{keyKind: value{set: func(d *draft) { d.Kind = kind.Name }, origin: origin{key: "the command", isLabel: true}}}
		rules = append(rules, p.complete(&Rule{Name: kind.Name, at: own[keyKind].origin}, own, defaults))
	}
	return rules
}

// ParseBytes reads a size that is no share.
func ParseBytes(text string) (uint64, error) {
	bytes, problem := parseHeadroom(strings.TrimSpace(text))
	if problem != nil {
		return 0, *problem
	}
	return bytes, nil
}
