package policy

import (
	"cmp"
	"maps"
	"slices"
)

// complete lays a rule's own keys over defaults, and reports keys that make no sense together.
func (p *parser) complete(rule *Rule, own, defaults layer) *Rule {
	rule.disabledBy = p.disabledBy
	rule.written = layer{}
	maps.Copy(rule.written, defaults)
	maps.Copy(rule.written, own)
	given := maps.Clone(rule.written)
	maps.DeleteFunc(rule.written, func(_ string, v value) bool { return v.set == nil })

	rule.Kind = p.kinds[0]
	rule.Kind = p.kinds.Named(rule.merge(Context{}).Kind)
	if rule.Kind != p.kinds[0] || len(rule.Kind.Refuses) > 0 {
		p.checkKind(rule, own)
	}
	// The agent's variables count only where the file is silent, even if what it says is bad.
	rule.agent = maps.Clone(p.agent[rule.Kind])
	maps.DeleteFunc(rule.agent, func(key string, _ value) bool { _, said := given[key]; return said })

	res := rule.merge(Context{})
	if _, explicit := res.values[keySoftLimit]; explicit && res.soft.exceeds(res.hard) {
		p.add(res.wrongOrder(res.soft.String(), res.hard.String()))
	}
	if slices.Equal(rule.Units, []string{res.Standby}) && len(rule.Containers)+len(rule.Pods) == 0 {
		p.add(res.values[keyStandby].origin.locate(*refuse("name a second service that works the same queues",
			"%s is the rule's only unit, and cannot stand in for itself", quote(res.Standby))))
	}
	return rule
}

// checkKind refuses the rule's own keys that mean nothing to its kind, and drops those that it would inherit.
func (p *parser) checkKind(rule *Rule, own layer) {
	if rule.BuiltIn && rule.Kind != p.kinds[0] {
		p.add(rule.written[keyKind].origin.locate(*refuse("add a rule with a name under rules",
			"there is no rule for it to apply to, and the built-in rule is for %s", p.kinds[0].Title)))
	}
	asked, unset := rule.merge(Context{}).draft, builtIn()
	for _, k := range settingKeys {
		why := cmp.Or(rule.Kind.Refuses[k.name], rule.Kind.Refuses[k.name+": "+k.show(&asked)])
		if why == "" {
			continue
		}
		if v, isOwn := own[k.name]; isOwn && k.show(&asked) != k.show(&unset) {
			p.add(v.origin.locate(*refuse("remove it", "does not go with kind: %s, since %s", rule.Kind.Name, why)))
		}
		delete(rule.written, k.name)
	}
}

// checkAcrossRules reports rules that share a name, or disagree about a lease that they share.
func (p *parser) checkAcrossRules(rules []*Rule) {
	type sharedLease struct{ redisURL, name string }
	names := map[string]*Rule{}
	leases := map[sharedLease]*resolution{}
	for _, rule := range rules {
		if rule.GuardOnly {
			continue
		}
		if first, taken := names[rule.Name]; taken && rule.Name != "" {
			if rule.BuiltIn {
				p.add(first.at.locate(*refuse("give it another name", "%s is the name of the built-in rule", quote(rule.Name))))
			} else {
				p.add(rule.at.locate(*refuse("give each rule its own name", "%s is also the name of the rule at %s", quote(rule.Name), first.at.seenFrom(rule.at))))
			}
			continue
		}
		names[rule.Name] = rule

		res := rule.merge(Context{})
		if res.Lease == nil {
			continue
		}
		id := sharedLease{res.Lease.RedisURL, res.Lease.Name}
		if first, shared := leases[id]; !shared {
			leases[id] = res
		} else if first.Lease.Slots != res.Lease.Slots {
			p.add(res.values[keyLease].origin.locate(*refuse("give both the same slots, or each its own name",
				"%s has slots: %d here and slots: %d at %s", quote(id.name), res.Lease.Slots, first.Lease.Slots,
				first.values[keyLease].origin.seenFrom(res.values[keyLease].origin))))
		}
	}
}
