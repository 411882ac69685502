package policy

import (
	"maps"
	"slices"
)

// This file has the one rule on what a container may declare about itself, by its labels or its variables. It may always
// make its own guard stricter. It may loosen that only where the host sets no limit, and never from within its image.

// looseningKeys are those by which a container could have more memory than the host's policy gives it.
var looseningKeys = []string{keySoftLimit, keyHardLimit, keyOOMGuard, keyGraceTime, keyCheckInterval, keyMode, keyDryRun}

// LeavesToContainer says whether a container's own label for a key would count under this rule, whatever its value.
func (r *Rule) LeavesToContainer(key string) bool {
	_, written := r.written[key]
	mayBeIgnored := r.SetsLimit() && slices.Contains(looseningKeys, key)
	return !written && !mayBeIgnored && !r.GuardOnly && slices.Contains(labelKeys, key)
}

// SetsLimit says whether the host's operator has chosen how large these workers may get.
func (r *Rule) SetsLimit() bool {
	host := r.byHost()
	_, hasSoft := r.written[keySoftLimit]
	_, hasSoftVariable := r.agent[keySoftLimit]
	return (hasSoft || hasSoftVariable) && host.soft != (size{}) || host.hard != (size{}) || host.OOMGuard.IsShare()
}

// byHost is the rule with nothing of a worker's own.
func (r *Rule) byHost() draft {
	host := builtIn()
	for _, source := range []layer{r.agent, r.written} {
		for _, v := range source {
			v.set(&host)
		}
	}
	return host
}

// dropUntrusted takes out of a container's own values those that it may not choose.
func (r *Rule) dropUntrusted(own layer, unit Context) (problems Problems) {
	host := r.byHost()
	total, _ := unit.whole()
	for _, key := range slices.Sorted(maps.Keys(own)) {
		v, wanted := own[key], host
		v.set(&wanted)
		_, overruled := r.written[key]
		ofImage := v.origin.isLabel && unit.Own.OfImage[key]
		var problem *Problem
		switch {
		case overruled:
			continue
		case ofImage && (wanted.isLooserThan(&host, total) || wanted.Standby != host.Standby):
			problem = refuse("set it in a rule of the policy", "is ignored, since an image may not give itself more memory")
		case r.SetsLimit() && wanted.isLooserThan(&host, total):
			problem = refuse("set it in a rule of the policy", "is ignored, since it would loosen a limit that the host has set")
		default:
			continue
		}
		delete(own, key)
		problems = append(problems, v.origin.locate(*problem))
	}
	return problems
}

func (d *draft) isLooserThan(host *draft, total uint64) bool {
	higher := func(own, hosts size) bool {
		return hosts != (size{}) && (own == (size{}) || own.of(total) > hosts.of(total))
	}
	switch {
	case higher(d.soft, host.soft), higher(d.hard, host.hard):
	case d.GraceTime > host.GraceTime, d.CheckInterval > host.CheckInterval:
	case host.OOMGuard.On && !d.OOMGuard.On, d.DryRun && !host.DryRun, d.Mode == ModeLegacy && host.Mode != ModeLegacy:
	default:
		return false
	}
	return true
}
