package policy

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/memkiller/memkiller/internal/workload"
)

const (
	builtInSource   = "built-in"
	waitWithStandby = time.Hour
)

// Rule is one entry of the policy: which units, which limits.
type Rule struct {
	Name string
	Selector
	Kind    *workload.Kind
	BuiltIn bool // the main file has no rules, and this one stands in
	// GuardOnly says that it is the built-in rule for a further kind, and has no key but oom_guard, dry_run and check_interval.
	GuardOnly bool

	at      origin // where the rule begins
	written layer  // its own keys, over those of defaults
	agent   layer  // the agent's variables
	// unused are the keys of defaults that a GuardOnly rule does not take.
	unused     []string
	disabledBy *origin // the agent's GITLAB_MEMORY_WATCHDOG_ENABLED, if that is false
}

// File is the one that has the rule, or empty for the built-in rule.
func (r *Rule) File() string { return r.at.file }

// layer is what one source says, by key.
type layer map[string]value

type value struct {
	set    setter
	origin origin
}

// origin is where a value was given: a line of the policy, or a variable.
type origin struct {
	file    string
	line    int    // 0 for a variable
	key     string // the key's or the variable's name
	isLabel bool
}

func (o origin) String() string {
	if o.isLabel {
		return o.key
	}
	if o.line == 0 {
		return o.key + " in " + cmp.Or(o.file, "the environment")
	}
	return position(o.file, o.line)
}

// seenFrom leaves out the file where it is the same.
func (o origin) seenFrom(other origin) string {
	if o.file == other.file {
		return fmt.Sprint("line ", o.line)
	}
	return o.String()
}

func (o origin) locate(p Problem) Problem {
	p.File, p.Line, p.Key = o.file, o.line, o.key
	return p
}

// resolution is a rule applied to one unit, with the reason for each value.
type resolution struct {
	draft
	values    layer
	overruled map[string]string // why a key does not have the value that it was given
	problems  Problems
}

// Resolve gives the rule's settings for one unit. They are always usable: a
// bad variable is reported, and the next source applies.
func (r *Rule) Resolve(unit Context) (Settings, Problems) {
	res := r.resolve(unit)
	return res.Settings, res.problems
}

// Explain gives every key of the rule as it applies to one unit, with passwords masked.
func (r *Rule) Explain(unit Context) []Setting {
	res := r.resolve(unit)
	source := builtInSource
	if !r.BuiltIn {
		source = r.at.String()
	}
	settings := []Setting{
		{Key: keyName, Value: r.Name, Source: source},
	}
	if r.SelectsAll() {
		settings = append(settings, Setting{Key: keyUnits, Value: "any", Source: source})
	}
	for i, value := range []string{strings.Join(r.Units, ", "), strings.Join(r.Containers, ", "), strings.Join(r.Pods, ", "), r.labelWords()} {
		if value != "" {
			settings = append(settings, Setting{Key: selectorKeys[i], Value: value, Source: source})
		}
	}
	shares := map[string]size{keySoftLimit: res.soft, keyHardLimit: res.hard}
	res.soft, res.hard = size{bytes: res.SoftLimit}, size{bytes: res.HardLimit}
	_, whole := unit.whole()
	for _, k := range settingKeys {
		setting := Setting{Key: k.name, Value: k.show(&res.draft), Source: cmp.Or(res.overruled[k.name], res.source(k.name))}
		if share := shares[k.name]; share.share > 0 && setting.Value != off {
			setting.Value += fmt.Sprintf(" (%s of %s)", share, whole)
		}
		settings = append(settings, setting)
	}
	return settings
}

func (r *Rule) resolve(unit Context) *resolution {
	res := r.merge(unit)
	total, _ := unit.whole()
	res.SoftLimit = res.bytes(keySoftLimit, res.soft, total)
	res.HardLimit = res.bytes(keyHardLimit, res.hard, total)

	// The hard limit always comes first here, so leaving the soft one off
	// changes nothing that happens, and lets callers rely on the order.
	if res.HardLimit > 0 && res.SoftLimit > res.HardLimit {
		if _, explicit := res.values[keySoftLimit]; explicit {
			res.problems = append(res.problems, res.wrongOrder(FormatSize(res.SoftLimit), FormatSize(res.HardLimit)))
		}
		res.SoftLimit = 0
		res.overruled[keySoftLimit] = res.source(keySoftLimit) + ", but above " + keyHardLimit
	}
	return res
}

// merge applies all sources, weakest first. The limits stay as they were written.
func (r *Rule) merge(unit Context) *resolution {
	res := &resolution{draft: builtIn(), values: layer{}, overruled: map[string]string{}}
	res.Rule, res.BuiltIn, res.Kind = r.Name, r.BuiltIn, r.Kind.Name

	fromWorker, badVariables := readVariables(unit.Variables, r.Kind)
	fromLabels, badLabels := readLabels(unit.Own, r.Kind)
	res.problems = slices.Concat(badVariables, badLabels)
	if isContainer := unit.Own.Prefix != ""; isContainer && !r.GuardOnly {
		res.problems = append(res.problems, r.dropUntrusted(fromWorker, unit)...)
	}
	res.problems = append(res.problems, r.dropUntrusted(fromLabels, unit)...)
	for _, source := range []layer{r.agent, fromWorker, fromLabels, r.written} {
		maps.Copy(res.values, source)
	}
	if r.GuardOnly {
		maps.DeleteFunc(res.values, func(key string, _ value) bool { return !slices.Contains(guardKeys, key) })
		res.soft = size{}
	}
	for _, v := range res.values {
		v.set(&res.draft)
	}

	res.WaitWithoutStandby = res.ShutdownWait
	if _, given := res.values[keyShutdownWait]; !given && res.Standby == StandbyAuto {
		res.ShutdownWait, res.overruled[keyShutdownWait] = waitWithStandby, "built-in, under standby: auto"
	}
	if r.disabledBy != nil {
		res.DryRun = true
		res.overruled[keyDryRun] = r.disabledBy.String()
	}
	if res.Place && (r.BuiltIn || res.DryRun) {
		res.Place = false
		res.overruled[keyPlace] = "a dry run moves nothing"
		if r.BuiltIn {
			res.overruled[keyPlace] = "the built-in rule moves nothing"
		}
	}
	return res
}

func (res *resolution) source(key string) string {
	if v, given := res.values[key]; given {
		return v.origin.String()
	}
	return builtInSource
}

// bytes gives a limit in bytes, and reports a share that would silently be off.
func (res *resolution) bytes(key string, limit size, total uint64) uint64 {
	if limit.share > 0 && total == 0 {
		problem := refuse("write a size such as 2GiB", "%s is off, since neither MemoryMax nor the size of RAM is known", limit)
		res.problems = append(res.problems, res.values[key].origin.locate(*problem))
	}
	return limit.of(total)
}

func (res *resolution) wrongOrder(soft, hard string) Problem {
	return res.values[keySoftLimit].origin.locate(*refuse("lower it, raise the hard limit, or turn one off with 0",
		"%s is above the hard limit of %s (%s)", soft, hard, res.source(keyHardLimit)))
}

// whole gives the memory that a percentage refers to, and its name.
func (c Context) whole() (bytes uint64, name string) {
	if c.MemoryMax > 0 && c.MemoryMax < math.MaxUint64 { // systemd's "infinity"
		if c.Own.Prefix != "" {
			return c.MemoryMax, "the container's limit"
		}
		return c.MemoryMax, "MemoryMax"
	}
	return c.RAM, "RAM"
}
