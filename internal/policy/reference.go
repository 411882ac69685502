package policy

import (
	"fmt"
	"slices"
)

// This file describes the keys. "make docs" puts it into docs/policy.md and memkiller-policy(5).

// KeyGroup is one table of the manual.
type KeyGroup struct {
	Title string
	Keys  []KeyDescription
}

// KeyDescription is one row of it, in Markdown. A nested key is named as Keys names it.
type KeyDescription struct{ Key, Default, Meaning string }

// Reference describes every key of the policy file.
func Reference() []KeyGroup {
	const required, anything, none = "required", "any", "none"
	code := func(value string) string { return "`" + value + "`" }
	defaults := builtIn()
	setting := func(key, meaning string) KeyDescription {
		return KeyDescription{key, code(findKey(key).show(&defaults)), meaning}
	}
	nested := func(parent string, keys ...KeyDescription) []KeyDescription {
		for i := range keys {
			keys[i].Key = parent + "." + keys[i].Key
		}
		return keys
	}
	return []KeyGroup{
		{"Top level", []KeyDescription{
			{keyRules, "the built-in rule", "The rules, in order"},
			{keyDefaults, none, "Settings for every rule of this file. It takes a rule's keys, except its name and those that select units"},
			{keyKinds, none, "Your own [kinds of worker](workers.md#declare-your-own)"},
			{keyLogFormat, code(string(LogJournal)), "`journal`, or `json` for one object a line"},
			{keyMetricsListen, code(off), "The `HOST:PORT` on which to serve metrics"},
			{keyOnEvent, code(off), "The [hook](monitoring.md#the-hook): a program and its arguments, as a list"},
			{keyOnEventSeverity, code("info"), "The least severity that runs the hook: `info`, `warn` or `error`"},
		}},
		{"Which workers", []KeyDescription{
			{keyName, required, "The rule's unique name, for logs and metrics"},
			{keyKind, code("sidekiq"), "`sidekiq`, `puma` or [another kind](workers.md)"},
			{keyUnits, anything, "Names or globs of systemd's system and user units, or of supervisord's programs"},
			{keyContainers, anything, "Names or globs of containers"},
			{keyPods, anything, "Globs over a pod's `NAMESPACE/NAME`"},
			{keyLabels, anything, "Labels that a container or pod must all have, as in `{role: job}`. A value may be a glob"},
		}},
		{"When to restart", []KeyDescription{
			setting("measure", "`rss` is the resident memory of the unit's largest worker. `anon` is its cgroup's anonymous, shared and swapped memory. "+
				"`current` is its `memory.current`, in which page cache can look like a leak"),
			// Its own show would round it.
			{keySoftLimit, code(fmt.Sprint(defaults.soft.bytes/kib, "KiB")), "Restart a unit that has stayed over this size for `grace_time`. `0` is off"},
			setting(keyGraceTime, "How long it may stay there. A drop to the limit starts the count again"),
			setting(keyHardLimit, "Restart a unit as soon as it is over this size"),
			setting(keyOOMGuard, "Act [before the memory runs out](restarts.md#the-edge-of-memory). It also takes `off`, or the share of the ceiling at which to restart, such as `85%`"),
			setting("max_age", "Restart a worker at this age, plus a random extra of up to 10%"),
			setting(keyMode, "`daemon` watches all the time. `legacy` checks the soft limit after each successful job, and nothing cancels its grace"),
			setting(keyCheckInterval, "How often to measure where the agent polls, and under `anon` or `current`. The least is `10ms`"),
			setting(keyDryRun, "Only log what would be done"),
		}},
		{"How to restart", []KeyDescription{
			setting(keyShutdownWait, "How long jobs get between TSTP and TERM. With `standby: auto` the default is `1h`, except at a hard limit. It is lengthened until it and Sidekiq's timeout make 5 s, since an open fetch could lose a job"),
			setting("kill_after", "The time from TERM to KILL. `auto` [follows the worker's timeout](restarts.md#the-drain). A duration is obeyed exactly"),
			setting(keyStandby, "A [second worker](restarts.md#a-standby) for the new jobs: `auto`, or the name of a service"),
			setting("headroom", "A size by which to [raise the unit's memory limit](restarts.md#headroom) during a drain"),
			setting("requeue", "Whether to [put back](restarts.md#putting-jobs-back) a dead worker's jobs: `auto`, `true` or `false`"),
			setting(keyRestart, "`unit` starts the whole service or container again. `signal` only stops the worker, and relies on its supervisor. `auto` [chooses](platforms.md#who-starts-the-new-worker)"),
			setting(keyPlace, "[Move a worker](platforms.md#systemd) that shares its service into a cgroup of its own"),
			setting(keyRedisURL, "The [URL](#values) of the worker's Redis, where the agent [cannot find it](platforms.md#what-the-agent-finds-by-itself)"),
			setting("log_file", "The worker's log, which its user must be able to read"),
		}},
		{"Taking turns", slices.Concat(
			[]KeyDescription{
				setting("max_concurrent", "How many soft restarts the rule may have at once on this host"),
				setting(keyLease, "[Take turns](restarts.md#taking-turns) across hosts too. `lease: {}` turns it on"),
			},
			nested(keyLease,
				KeyDescription{keyRedisURL, code(auto), "Where it is kept. `auto` is the worker's Redis, or a Lease object on Kubernetes"},
				KeyDescription{keyName, "the rule's, or the pod's workload", "Rules with the same Redis and name share the lease"},
				KeyDescription{keySlots, code("1"), "How many soft restarts they may have at once"},
			),
			[]KeyDescription{setting(keyProtect, "Put a soft restart off while certain jobs run")},
			nested(keyProtect,
				KeyDescription{keyClasses, required, "Their classes, or globs such as `\"Export::*\"`"},
				KeyDescription{keyMaxDelay, code(FormatDuration(defaultMaxDelay)), "The longest that they can put it off, from when the first one did"},
			),
		)},
		{"Declaring a kind", nested(keyKinds,
			KeyDescription{keyName, required, "What a rule gives as `kind`"},
			KeyDescription{keyCommand, required, "Globs over the worker's command line"},
			KeyDescription{keyStop, required, "The signal on which it finishes its work and exits, such as `TERM`"},
			KeyDescription{keyTimeout, required, "How long it then waits for its work, or `none` if it has no limit"},
			KeyDescription{keyQuiet, code(off), "A signal on which it only stops taking work"},
			KeyDescription{keyExcept, none, "Globs over command lines that are no worker after all"},
			KeyDescription{keyParent, none, "Globs over the command line of a master that replaces its workers"},
			KeyDescription{keyTitle, "its name", "What messages call the worker"},
			KeyDescription{keyWork, code("jobs"), "What messages call its work"},
		)},
	}
}
