package policy

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/memkiller/memkiller/internal/workload"
)

// The keys that code outside the tables refers to.
const (
	keyRules           = "rules"
	keyDefaults        = "defaults"
	keyKinds           = "kinds"
	keyLogFormat       = "log_format"
	keyMetricsListen   = "metrics_listen"
	keyOnEvent         = "on_event"
	keyOnEventSeverity = "on_event_severity"

	keyName          = "name"
	keyUnits         = "units"
	keyContainers    = "containers"
	keyPods          = "pods"
	keyLabels        = "labels"
	keyKind          = "kind"
	keySoftLimit     = "soft_limit"
	keyHardLimit     = "hard_limit"
	keyOOMGuard      = "oom_guard"
	keyGraceTime     = "grace_time"
	keyCheckInterval = "check_interval"
	keyShutdownWait  = "shutdown_wait"
	keyMode          = "mode"
	keyDryRun        = "dry_run"
	keyRestart       = "restart"
	keyPlace         = "place"
	keyRedisURL      = "redis_url"
	keyLease         = "lease"
	keyStandby       = "standby"
	keyProtect       = "protect"

	keySlots    = "slots"
	keyClasses  = "classes"
	keyMaxDelay = "max_delay"
)

var (
	topKeys      = []string{keyRules, keyDefaults, keyKinds, keyLogFormat, keyMetricsListen, keyOnEvent, keyOnEventSeverity}
	selectorKeys = []string{keyUnits, keyContainers, keyPods, keyLabels}
	guardKeys    = []string{keyOOMGuard, keyDryRun, keyCheckInterval}
	leaseKeys    = []string{keyRedisURL, keyName, keySlots}
	protectKeys  = []string{keyClasses, keyMaxDelay}
)

// draft is Settings in the making, with the limits still as they were written.
type draft struct {
	Settings
	soft, hard size
}

// builtIn holds what applies where nothing else is said. The figures are GitLab's.
func builtIn() draft {
	return draft{
		soft: size{bytes: BuiltInSoftLimit},
		Settings: Settings{
			Measure:       MeasureRSS,
			GraceTime:     15 * time.Minute,
			CheckInterval: 3 * time.Second,
			ShutdownWait:  30 * time.Second,
			Mode:          ModeDaemon,
			Restart:       RestartAuto,
			Place:         true,
			OOMGuard:      OOMGuard{On: true},
			Requeue:       workload.RequeueAuto,
			MaxConcurrent: 1,
		},
	}
}

// setter puts a value that has been checked into a draft.
type setter func(*draft)

// key is a key that may stand in a rule or in defaults.
type key struct {
	name  string
	parse func(string) (setter, *Problem)  // for a key with one value
	read  func(*parser, *yaml.Node) setter // for a key with keys of its own, or one that needs the parser
	show  func(*draft) string
}

var settingKeys = []key{
	{name: keyKind, read: (*parser).kind, show: func(d *draft) string { return d.Kind }},
	scalar("measure", func(d *draft) *Measure { return &d.Measure }, oneOf(MeasureRSS, MeasureAnon, MeasureCurrent), word),
	scalar(keySoftLimit, func(d *draft) *size { return &d.soft }, parseSize, size.String),
	scalar(keyHardLimit, func(d *draft) *size { return &d.hard }, parseSize, size.String),
	scalar(keyOOMGuard, func(d *draft) *OOMGuard { return &d.OOMGuard }, parseOOMGuard, OOMGuard.String),
	scalar(keyGraceTime, func(d *draft) *time.Duration { return &d.GraceTime }, parseDuration, FormatDuration),
	scalar(keyCheckInterval, func(d *draft) *time.Duration { return &d.CheckInterval }, atLeast(10*time.Millisecond), FormatDuration),
	scalar(keyShutdownWait, func(d *draft) *time.Duration { return &d.ShutdownWait }, parseDuration, FormatDuration),
	scalar("kill_after", func(d *draft) *time.Duration { return &d.KillAfter }, orWord(auto, atLeast(time.Millisecond)), zeroAs(auto, FormatDuration)),
	scalar("headroom", func(d *draft) *uint64 { return &d.Headroom }, parseHeadroom, zeroAs(off, FormatSize)),
	scalar("requeue", func(d *draft) *workload.Requeue { return &d.Requeue }, parseRequeue, word),
	scalar(keyMode, func(d *draft) *Mode { return &d.Mode }, oneOf(ModeDaemon, ModeLegacy), word),
	scalar(keyDryRun, func(d *draft) *bool { return &d.DryRun }, parseBool, strconv.FormatBool),
	scalar(keyRestart, func(d *draft) *Restart { return &d.Restart }, oneOf(RestartAuto, RestartUnit, RestartSignal), word),
	scalar(keyPlace, func(d *draft) *bool { return &d.Place }, parseBool, strconv.FormatBool),
	scalar(keyRedisURL, func(d *draft) *string { return &d.RedisURL }, orWord(auto, parseRedisURL), zeroAs(auto, maskURL)),
	scalar("log_file", func(d *draft) *string { return &d.LogFile }, orWord(auto, parseLogFile), zeroAs(auto, word[string])),
	scalar("max_concurrent", func(d *draft) *int { return &d.MaxConcurrent }, parseCount, strconv.Itoa),
	{name: keyLease, read: (*parser).lease, show: showLease},
	scalar(keyStandby, func(d *draft) *string { return &d.Standby }, parseStandby, zeroAs(off, word[string])),
	{name: keyProtect, read: (*parser).protect, show: showProtect},
	scalar("max_age", func(d *draft) *time.Duration { return &d.MaxAge }, orWord(off, parseDuration), zeroAs(off, FormatDuration)),
}

// Keys lists every key of the policy file. A nested key is given as "lease.slots".
func Keys() []string {
	names := slices.Concat(topKeys, ruleKeyNames())
	for _, name := range leaseKeys {
		names = append(names, keyLease+"."+name)
	}
	for _, name := range protectKeys {
		names = append(names, keyProtect+"."+name)
	}
	for _, name := range kindKeys {
		names = append(names, keyKinds+"."+name)
	}
	return names
}

func settingKeyNames() []string {
	names := make([]string, len(settingKeys))
	for i, k := range settingKeys {
		names[i] = k.name
	}
	return names
}

func ruleKeyNames() []string {
	return slices.Concat([]string{keyName}, selectorKeys, settingKeyNames())
}

// findKey returns the entry of a name that is known to be in settingKeys.
func findKey(name string) key {
	return settingKeys[slices.IndexFunc(settingKeys, func(k key) bool { return k.name == name })]
}

// scalar describes a key with one value: its field, and how it is read and shown.
func scalar[T any](name string, field func(*draft) *T, parse func(string) (T, *Problem), show func(T) string) key {
	return key{
		name: name,
		show: func(d *draft) string { return show(*field(d)) },
		parse: func(text string) (setter, *Problem) {
			v, problem := parse(text)
			if problem != nil {
				return nil, problem
			}
			return func(d *draft) { *field(d) = v }, nil
		},
	}
}

func word[T ~string](v T) string { return string(v) }

// zeroAs shows the zero value as a word, and any other as show does.
func zeroAs[T comparable](word string, show func(T) string) func(T) string {
	return func(v T) string {
		var zero T
		if v == zero {
			return word
		}
		return show(v)
	}
}

func showLease(d *draft) string {
	if d.Lease == nil {
		return off
	}
	return fmt.Sprintf("{redis_url: %s, name: %s, slots: %d}", zeroAs(auto, maskURL)(d.Lease.RedisURL), d.Lease.Name, d.Lease.Slots)
}

func showProtect(d *draft) string {
	if d.Protect == nil {
		return off
	}
	return fmt.Sprintf("{classes: [%s], max_delay: %s}", strings.Join(d.Protect.Classes, ", "), FormatDuration(d.Protect.MaxDelay))
}
