package doctor

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/policy"
)

// This file judges a unit's limits. It never advises a lower one, which would cut a job that fits.

// limit is one of a unit's limits that is on.
type limit struct {
	key   string
	bytes uint64
}

// limitsOf lists them, the lowest first.
func limitsOf(u Unit) []limit {
	all := []limit{{"soft_limit", u.Plan.Settings.SoftLimit}, {"hard_limit", u.Plan.Settings.HardLimit}}
	return slices.DeleteFunc(all, func(l limit) bool { return l.bytes == 0 })
}

// bound is one of a unit's ceilings, with the check that reports it.
type bound struct {
	check, name string
	bytes       uint64
}

// leastBound has 0 bytes where not even the size of RAM is known.
func (facts *Facts) leastBound(u Unit) (least bound) {
	own := "the unit's MemoryMax"
	if u.Site.Target.Container != nil {
		own = "the container's memory limit"
	}
	for _, b := range []bound{
		{"memory_max", own, u.Site.MemoryMax},
		{"memory_max", "the MemoryMax of " + u.Slice, u.SliceMax},
		{"memory_high", "the unit's MemoryHigh", u.Site.MemoryHigh},
		{"ram", "the host's RAM", facts.RAM},
	} {
		if b.bytes != 0 && (least.bytes == 0 || b.bytes < least.bytes) {
			least = b
		}
	}
	return least
}

// ceiling reports the one that the unit would hit before one of its limits.
func (d *unitDoctor) ceiling() {
	least := d.facts.leastBound(d.Unit)
	i := slices.IndexFunc(d.limits, func(l limit) bool { return l.bytes >= least.bytes })
	if least.bytes == 0 || i < 0 {
		return
	}
	fact := fmt.Sprintf("%s %s is not below %s, %s: ", d.limits[i].key, policy.FormatSize(d.limits[i].bytes), least.name, policy.FormatSize(least.bytes))
	switch {
	case d.Plan.Settings.OOMGuard.On:
		d.add(LevelNote, least.check, fact+"oom_guard restarts it before it gets there", "")
	case least.check == "memory_high":
		d.add(LevelWarning, least.check, fact+"the kernel throttles the worker, which may never reach the limit", d.inRule("oom_guard: auto"))
	default:
		d.add(LevelWarning, least.check, fact+"the OOM killer comes first, and running jobs may be lost", d.inRule("oom_guard: auto"))
	}
}

// bootSizeOf is the agent's figure, or 0 where it has none.
func (facts *Facts) bootSizeOf(u Unit) uint64 {
	own := Finding{}.about(u.Site.Target)
	for _, known := range facts.Agent.Units {
		if known.Name == u.Site.Target.Name && known.User == own.User && known.Service == own.Service {
			return known.BootSize
		}
	}
	return 0
}

// bootSize goes by the present size until the agent has seen a boot.
func (d *unitDoctor) bootSize() {
	boot := d.facts.bootSizeOf(d.Unit)
	size := cmp.Or(boot, d.Size)
	if len(d.limits) == 0 || size <= d.limits[0].bytes {
		return
	}
	lowest := d.limits[0].key + " " + policy.FormatSize(d.limits[0].bytes)
	message := fmt.Sprintf("%s is below its boot size of %s, so no restart can bring it under", lowest, policy.FormatSize(size))
	if boot == 0 {
		message = fmt.Sprintf("%s is below its size of %s, %s after it started; if that is its boot size, no restart can bring it under",
			lowest, policy.FormatSize(size), policy.FormatDuration(d.Age.Round(time.Second)))
	}
	d.add(LevelWarning, "boot_size", message, d.inRule(d.raisedLimits()...))
}

// raisedLimits gives the same lines for each unit that they would reach, and lowers no limit of any.
// A limit that would not fit under a ceiling is turned off, and left to oom_guard.
func (d *unitDoctor) raisedLimits() (lines []string) {
	const off = math.MaxUint64
	var soft, hard uint64
	var setsSoft, setsHard, lacksGuard bool
	units := d.sharingAdvice("soft_limit", "hard_limit", "oom_guard")
	for _, u := range units {
		settings, size := u.Plan.Settings, cmp.Or(d.facts.bootSizeOf(u), u.Size)
		soft, hard = max(soft, 2*size, cmp.Or(settings.SoftLimit, off)), max(hard, 3*size, cmp.Or(settings.HardLimit, off))
		setsSoft, setsHard, lacksGuard = setsSoft || settings.SoftLimit != 0, setsHard || settings.HardLimit != 0, lacksGuard || !settings.OOMGuard.On
	}
	line := func(key string, bytes uint64) string {
		if bytes == off || slices.ContainsFunc(units, func(u Unit) bool { return bytes >= cmp.Or(d.facts.leastBound(u).bytes, off) }) {
			return key + ": off"
		}
		return key + ": " + mebibytes(bytes)
	}
	// A soft limit that a lower hard limit has turned off would come back.
	if setsSoft || setsHard {
		lines = append(lines, line("soft_limit", soft))
	}
	if setsHard && soft != off {
		hard = max(hard, soft)
	}
	if setsHard {
		lines = append(lines, line("hard_limit", hard))
	}
	if lacksGuard {
		lines = append(lines, "oom_guard: auto")
	}
	return lines
}
