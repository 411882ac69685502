// Package suggest writes a policy from what the agent has seen. It does no I/O and reads no clock.
package suggest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/history"
	"github.com/memkiller/memkiller/internal/policy"
)

const (
	mib = 1 << 20
	// enoughTime is how long a worker has to have run before its size is more than its warming up.
	enoughTime = time.Hour
	// A soft limit leaves this much of the ceiling, in percent, to its grace and its drain, and a hard limit to its drain.
	softShare, hardShare = 70, 85
	defaultWait          = 30 * time.Second
)

// Unit is what is known of one unit.
type Unit struct {
	// Unit has its workers' running jobs.
	control.Unit
	Restarts []history.Record
}

// Policy is the text of a policy for the units of a host with this much RAM.
func Policy(units []Unit, ram uint64, now time.Time) string {
	var text strings.Builder
	fmt.Fprintf(&text, "# Suggested by memkiller on %s. It has none of the keys of the policy in force.\nrules:\n", now.Format(time.DateOnly))
	var workers int
	for _, u := range units {
		workers += max(len(u.Workers), 1)
	}
	// Of the units that share a name, one rule has to suit the largest.
	units = slices.SortedStableFunc(slices.Values(units), func(a, b Unit) int {
		return cmp.Or(cmp.Compare(a.lastingName(), b.lastingName()), cmp.Compare(a.Kind, b.Kind), cmp.Compare(b.Size, a.Size))
	})
	for i, u := range units {
		if i == 0 || u.lastingName() != units[i-1].lastingName() || u.Kind != units[i-1].Kind {
			r := rule{Builder: &text, Unit: u, now: now}
			r.write(ram, workers)
		}
	}
	text.WriteString("  # Any other Sidekiq keeps the built-in limits.\n  - name: everything-else\n")
	return text.String()
}

type rule struct {
	*strings.Builder
	Unit
	now time.Time
}

func (r rule) comment(format string, args ...any) { fmt.Fprintf(r, "    # "+format+"\n", args...) }

func (r rule) set(key string, value any) { fmt.Fprintf(r, "    %s: %v\n", key, value) }

func (r rule) write(ram uint64, workersOnHost int) {
	name := cmp.Or(r.Workload, strings.TrimSuffix(r.Name, ".service"))
	key, glob := policy.SelectorFor(r.Name, r.Workload)
	name = name[max(len(name)-80, 0):]
	fmt.Fprintf(r, "  - name: %q\n    %s: [%q]\n", name+"/"+r.Kind, key, glob)
	r.set("kind", r.Kind)
	size, age := r.largestWorker()
	if age < enoughTime && !slices.ContainsFunc(r.Restarts, isForMemory) {
		r.comment("Too little is known: its worker has run for %s. Ask again in %s; until then the built-in limits apply.", span(age), span(enoughTime-age))
		r.WriteString("\n")
		return
	}
	// Half of the RAM is left to the rest of the host.
	ceiling, what := ram/2/uint64(workersOnHost), "its share of half the host's RAM"
	if r.Ceiling != 0 && r.Ceiling < ram {
		ceiling, what = r.Ceiling/uint64(max(len(r.Workers), 1)), "its share of its MemoryMax"
	}
	r.limits(size, age, ceiling, what)
	r.wait()
	r.WriteString("\n")
}

func isForMemory(record history.Record) bool {
	return record.Limit != 0 || record.EndedBy == "oom_kill"
}

func (r rule) largestWorker() (size uint64, age time.Duration) {
	for _, w := range r.Workers {
		if w.RSS >= size {
			size, age = w.RSS, r.now.Sub(w.Started)
		}
	}
	return size, age
}

// bootSize is 0 where no boot has been seen.
func (r rule) bootSize() uint64 {
	boot := r.BootSize
	for _, record := range slices.Backward(r.Restarts) {
		boot = cmp.Or(boot, record.SizeAfter)
	}
	return boot
}

func (r rule) limits(size uint64, age time.Duration, ceiling uint64, whatCeiling string) {
	boot := r.bootSize()
	if age < enoughTime {
		last := r.Restarts[len(r.Restarts)-1]
		size, age = max(last.Size, size), max(last.WorkerAge, time.Second)
	}
	soft, why := 2*size, "twice its size"
	if boot == 0 {
		r.comment("It is at %s after %s. Its boot has not been seen, so its growth is unknown.", policy.FormatSize(size), span(age))
	} else {
		perHour := uint64(float64(size-min(boot, size)) / age.Hours())
		r.comment("It boots at %s, and has reached %s in %s: %s more an hour.", policy.FormatSize(boot), policy.FormatSize(size), span(age), policy.FormatSize(perHour))
		soft, why = 2*boot+min(24*perHour, 2*boot), "twice its boot size, and a day's growth of at most as much again"
	}
	if most := ceiling * softShare / 100; soft > most && most > cmp.Or(boot, size)*5/4 {
		soft, why = most, fmt.Sprintf("%d%% of %s, %s", softShare, whatCeiling, policy.FormatSize(ceiling))
	} else if soft > most {
		r.comment("It has too little room under %s, %s. Give it more memory, or oom_guard restarts it first.", whatCeiling, policy.FormatSize(ceiling))
	}
	r.comment("This is %s.", why)
	r.set("soft_limit", fmt.Sprintf("%dMiB", (soft+mib-1)/mib))

	hard, why := soft*3/2, "half as much again, for a fast leak"
	if most := ceiling * hardShare / 100; hard > most && most > soft {
		hard, why = most, fmt.Sprintf("%d%% of %s, so that the drain has room", hardShare, whatCeiling)
	}
	r.comment("This is %s.", why)
	r.set("hard_limit", fmt.Sprintf("%dMiB", (hard+mib-1)/mib))
}

// longestJob is by the ends of the workers' logs, the jobs that run now, and the drains on record.
func (r rule) longestJob() (class string, longest time.Duration) {
	see := func(of string, took time.Duration) {
		if took > longest || took == longest && of < class {
			class, longest = of, took
		}
	}
	for _, w := range r.Workers {
		if w.Running == nil {
			continue
		}
		for of, seconds := range w.Running.Longest {
			see(of, time.Duration(seconds*float64(time.Second)))
		}
		for _, job := range w.Running.Jobs {
			if !job.Started.IsZero() {
				see(job.Class, r.now.Sub(job.Started))
			}
		}
	}
	for _, record := range r.Restarts {
		if len(record.RunningJobs) > 0 {
			see(record.RunningJobs[0].Class, record.DrainTime)
		}
	}
	return class, longest
}

func (r rule) wait() {
	class, longest := r.longestJob()
	wait := (longest * 3 / 2).Round(10 * time.Second)
	switch {
	case longest == 0:
	case wait <= defaultWait:
		r.comment("Its longest job, %s, took %s, so the built-in shutdown_wait of %s is enough.", class, span(longest), span(defaultWait))
	default:
		r.comment("Its longest job, %s, took at least %s. This is half as long again.", class, span(longest))
		r.set("shutdown_wait", policy.FormatDuration(wait))
		r.comment("New jobs wait that long too. A copy takes them meanwhile, unless its queues must have one worker only:")
		r.comment("standby: auto")
	}
}

func span(d time.Duration) string {
	if d >= time.Hour {
		return policy.FormatDuration(d.Round(time.Minute))
	}
	return policy.FormatDuration(d.Round(time.Second))
}

// lastingName is the same after a deploy.
func (u *Unit) lastingName() string { return cmp.Or(u.Workload, u.Name) }
