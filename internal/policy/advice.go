package policy

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/memkiller/memkiller/internal/workload"
)

// This file has what others need in order to advise a change of the policy that can be applied as it stands.

var notInFileName = regexp.MustCompile(`[^\w.-]+`)

// AdviceToCover says how to guard a target's workers of a kind. A drop-in leaves every other rule in force, the built-in one too.
func (p *Policy) AdviceToCover(t *workload.Target, kind string) string {
	key, glob := SelectorFor(t.Name, t.Workload())
	name := p.UnusedName(notInFileName.ReplaceAllString(strings.TrimSuffix(strings.TrimSuffix(glob, "*"), serviceSuffix), "-") + "-" + kind)
	rule := fmt.Sprintf("{name: %q, kind: %s, %s: [%q]}", name, kind, key, glob)
	if key == keyPods && !p.Rules[len(p.Rules)-1].BuiltIn {
		return "add this to policy.rules in the chart's values: " + rule
	}
	return fmt.Sprintf("save this as %s.yaml, and reload: rules: [%s]", filepath.Join(DropInDir(p.Path), name), rule)
}

// UnusedName returns a valid name that no rule has, as near to the wanted one as may be.
func (p *Policy) UnusedName(wanted string) string {
	const roomForNumber = 10
	wanted = strings.ToValidUTF8(wanted[max(len(wanted)-longestName+roomForNumber, 0):], "")
	name := wanted
	for n := 2; slices.ContainsFunc(p.Rules, func(r *Rule) bool { return r.Name == name }); n++ {
		name = fmt.Sprint(wanted, "-", n)
	}
	return name
}

// AsWritten gives the keys that a rule in the main file needs in order to act as this built-in one does.
func (r *Rule) AsWritten() []Setting {
	keys := []Setting{{Key: keyKind, Value: r.Kind.Name}, {Key: keyPlace, Value: "false"}}
	if !r.GuardOnly {
		return keys
	}
	unset := builtIn()
	unset.soft = size{}
	for _, key := range append([]string{keySoftLimit}, r.unused...) {
		if !slices.ContainsFunc(keys, func(s Setting) bool { return s.Key == key }) {
			keys = append(keys, Setting{Key: key, Value: findKey(key).show(&unset)})
		}
	}
	return keys
}

// HasPassword says whether the rule names a Redis with one.
func (r *Rule) HasPassword() bool {
	host := r.byHost()
	return slices.ContainsFunc([]string{host.RedisURL, cmp.Or(host.Lease, &Lease{}).RedisURL}, func(url string) bool {
		return strings.Contains(maskURL(url), masked)
	})
}
