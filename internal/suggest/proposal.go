package suggest

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/policy"
)

// This file chooses the values. It proposes no hard limit, which would cut a job that fits.

const (
	mib = 1 << 20
	// enoughTime is how long a worker has to have run before its size is more than its warming up.
	enoughTime = time.Hour
	// softPercent of a ceiling is shared out as soft limits. The rest is for the grace and the drain.
	softPercent = 70
	// leastPercent of a worker's size is the lowest limit for it, since that size may be all that it needs.
	leastPercent = 125
)

// proposal is the keys for one group, each with its reason, and the remarks that go with no key.
type proposal struct {
	keys    []proposedKey
	remarks []string
}

type proposedKey struct{ key, value, reason string }

func (p *proposal) set(key, value, format string, args ...any) {
	p.keys = append(p.keys, proposedKey{key, value, fmt.Sprintf(format, args...)})
}

func (p *proposal) remark(format string, args ...any) {
	p.remarks = append(p.remarks, fmt.Sprintf(format, args...))
}

func (p *proposal) applyTo(rule *yaml.Node) {
	if len(p.remarks) > 0 {
		rule.HeadComment = strings.TrimSpace(rule.HeadComment + "\n" + strings.Join(p.remarks, "\n"))
	}
	for _, k := range p.keys {
		set(rule, k.key, scalar(k.value), k.reason)
	}
}

// String is for a rule that lies in another file.
func (p *proposal) String() string {
	lines := slices.Clone(p.remarks)
	for _, k := range p.keys {
		lines = append(lines, k.reason, k.key+": "+k.value)
	}
	return "  " + strings.Join(lines, "\n  ")
}

func (host *Host) propose(g *group, all []*group) *proposal {
	p, largest := new(proposal), g.largest(host.Now)
	switch {
	case slices.ContainsFunc(g.units, func(u Unit) bool { return u.DryRun }):
		p.remark("It is a dry run, and is left so.")
		if g.glob != "" {
			p.set("dry_run", "true", "")
		}
		return p
	case slices.ContainsFunc(g.units, func(u Unit) bool { return u.Measure != string(policy.MeasureRSS) }):
		p.remark("Its limits are left as they are, since only the growth of RSS is known.")
	case largest.age < enoughTime && !largest.fromHistory:
		p.remark("Too little is known: its worker has run for %s. Ask again in %s.", span(largest.age), span(enoughTime-largest.age))
	default:
		room, what := host.roomFor(g, all)
		p.proposeLimit(g, largest, room, what)
	}
	p.proposeWait(g, host.Now)
	return p
}

// growth is how large a worker has got, and in what time. Its boot size is 0 where no boot has been seen.
type growth struct {
	boot, size  uint64
	age         time.Duration
	fromHistory bool
}

// largest is the group's largest worker or, while that is young, the last one that was restarted for its size.
func (g *group) largest(now time.Time) (most growth) {
	for _, u := range g.units {
		own := growth{boot: u.BootSize}
		for _, w := range u.Workers {
			if w.RSS >= own.size {
				own.size, own.age = w.RSS, now.Sub(w.Started)
			}
		}
		for _, record := range slices.Backward(u.Restarts) {
			own.boot = cmp.Or(own.boot, record.SizeAfter)
			if forMemory := record.Limit != 0 || record.EndedBy == "oom_kill"; forMemory && own.age < enoughTime && !own.fromHistory {
				own.size, own.age, own.fromHistory = max(record.Size, own.size), max(record.WorkerAge, time.Second), true
			}
		}
		if own.size >= most.size {
			most = own
		}
	}
	return most
}

// roomFor is the highest soft limit at which the group's workers fit under each of their ceilings, beside the others there.
func (host *Host) roomFor(g *group, all []*group) (room uint64, what string) {
	share := func(ceiling uint64, isUnder func(Unit) bool) uint64 {
		var total uint64
		for _, other := range all {
			for _, u := range other.units {
				if isUnder(u) {
					total += other.largest(host.Now).size * uint64(max(len(u.Workers), 1))
				}
			}
		}
		return uint64(float64(ceiling*softPercent/100) * float64(g.largest(host.Now).size) / float64(max(total, 1)))
	}
	room, what = share(host.RAM/2, func(Unit) bool { return true }), "half of the host's RAM"
	for _, u := range g.units {
		if under := share(u.Ceiling, func(other Unit) bool { return other.CeilingCgroup == u.CeilingCgroup }); u.CeilingCgroup != "" && under < room {
			room, what = under, "the ceiling of "+policy.FormatSize(u.Ceiling)
		}
	}
	return room, what
}

func (p *proposal) proposeLimit(g *group, largest growth, room uint64, whatRoom string) {
	boot, size := largest.boot, largest.size
	soft, why := 2*size, "twice its size"
	if boot == 0 {
		p.remark("It is at %s after %s. Its boot has not been seen, so its growth is unknown.", policy.FormatSize(size), span(largest.age))
	} else {
		perHour := uint64(float64(size-min(boot, size)) / largest.age.Hours())
		p.remark("It boots at %s, and has reached %s in %s: %s more an hour.", policy.FormatSize(boot), policy.FormatSize(size), span(largest.age), policy.FormatSize(perHour))
		soft, why = 2*boot+min(24*perHour, 2*boot), "twice its boot size, and a day's growth of at most as much again"
	}
	least := max(size, boot) * leastPercent / 100
	if least > room {
		p.remark("No limit is suggested: it has too little room under %s. Give it more memory, or leave it to oom_guard.", whatRoom)
		return
	}
	if soft < least {
		soft, why = least, "a quarter more than its size, which may be what its work needs"
	}
	if soft > room {
		soft, why = room, fmt.Sprintf("its share of %d%% of %s", softPercent, whatRoom)
	}
	p.set("soft_limit", fmt.Sprintf("%dMiB", soft/mib), "This is %s.", why)
	if slices.ContainsFunc(g.units, func(u Unit) bool { return u.HardLimit != 0 && u.HardLimit < soft }) {
		p.set("hard_limit", "off", "It was below that soft limit. oom_guard stops a fast leak, and cuts no job that fits.")
		p.set("oom_guard", "auto", "")
	}
}

// longestJob is by the ends of the workers' logs, the jobs that run now, and the drains on record.
func (g *group) longestJob(now time.Time) (class string, longest time.Duration) {
	see := func(of string, took time.Duration) {
		if took > longest || took == longest && of < class {
			class, longest = of, took
		}
	}
	for _, u := range g.units {
		for _, w := range u.Workers {
			running := cmp.Or(w.Running, &control.Running{})
			for of, seconds := range running.Longest {
				see(of, time.Duration(seconds*float64(time.Second)))
			}
			for _, job := range running.Jobs {
				if !job.Started.IsZero() {
					see(job.Class, now.Sub(job.Started))
				}
			}
		}
		for _, record := range u.Restarts {
			if len(record.RunningJobs) > 0 {
				see(record.RunningJobs[0].Class, max(record.LongestJob, record.DrainTime))
			}
		}
	}
	return cmp.Or(class, "unnamed"), longest
}

// proposeWait never shortens the wait of any unit, such as the hour that a standby gives it.
func (p *proposal) proposeWait(g *group, now time.Time) {
	class, longest := g.longestJob(now)
	wait := (longest * 3 / 2).Round(10 * time.Second)
	least, most := time.Duration(math.MaxInt64), wait
	for _, u := range g.units {
		own := time.Duration(u.ShutdownWait * float64(time.Second))
		least, most = min(least, own), max(most, own)
	}
	switch {
	case longest == 0:
	case wait <= least:
		p.remark("Its longest job, %s, took up to %s, so its shutdown_wait of %s is enough.", class, span(longest), span(least))
	default:
		p.set("shutdown_wait", policy.FormatDuration(most),
			"Its longest job, %s, took about %s. New jobs wait for it too, unless \"standby: auto\" has a copy take them.", class, span(longest))
	}
}

func span(d time.Duration) string {
	if d >= time.Hour {
		return policy.FormatDuration(d.Round(time.Minute))
	}
	return policy.FormatDuration(d.Round(time.Second))
}
