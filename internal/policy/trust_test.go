package policy

import (
	"strings"
	"testing"

	"github.com/memkiller/memkiller/internal/workload"
)

func TestAContainerLoosensNoLimitOfTheHostsAndAnImageNoneAtAll(t *testing.T) {
	for _, c := range []struct {
		rule, label     string
		ofImage, counts bool
	}{
		{label: "headroom=64GiB"},
		{label: "soft_limit=4GiB", counts: true}, {label: "soft_limit=4GiB", ofImage: true}, {label: "soft_limit=1GiB", ofImage: true, counts: true},
		{label: "oom_guard=off", counts: true}, {label: "oom_guard=off", ofImage: true}, {label: "dry_run=true", ofImage: true},
		{label: "standby=auto", rule: "hard_limit: 3GiB", counts: true}, {label: "standby=auto", ofImage: true},
		{label: "dry_run=true", rule: "hard_limit: 3GiB"}, {label: "soft_limit=off", rule: "hard_limit: 3GiB"},
		{label: "grace_time=1000h", rule: "soft_limit: 1GiB"}, {label: "mode=legacy", rule: "soft_limit: 1GiB"}, {label: "check_interval=1h", rule: "soft_limit: 1GiB"},
		{label: "hard_limit=2GiB", rule: "soft_limit: 1GiB", counts: true}, {label: "grace_time=1s", rule: "soft_limit: 1GiB", counts: true},
	} {
		rule := mustParse(t, "rules: [{name: a, "+c.rule+"}]").Rules[0]
		key, value, _ := strings.Cut(c.label, "=")
		plain, _ := rule.Resolve(Context{})
		got, problems := rule.Resolve(Context{Own: workload.OwnSettings{
			Prefix: "memkiller.", Noun: "label", Values: map[string]string{key: value}, OfImage: map[string]bool{key: c.ofImage},
		}})
		if counts := got != plain; counts != c.counts || strings.Contains(problems.Error(), "is ignored") == c.counts {
			t.Errorf("%+v: got %+v and %v", c, got, problems)
		}
	}
}

func TestAContainersVariableRaisesNoLimitOfTheAgents(t *testing.T) {
	const name = "SIDEKIQ_MEMORY_KILLER_MAX_RSS"
	rule := mustParse(t, "", name+"=1000").Rules[0]
	worker := Context{Variables: Variables{name: {Value: "9000"}}}
	ofUnit, _ := rule.Resolve(worker)
	worker.Own.Prefix = "memkiller."
	if ofContainer, _ := rule.Resolve(worker); ofUnit.SoftLimit != 9000*kib || ofContainer.SoftLimit != 1000*kib {
		t.Errorf("a unit gets %d, and a container %d", ofUnit.SoftLimit, ofContainer.SoftLimit)
	}
}
