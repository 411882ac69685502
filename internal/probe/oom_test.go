//go:build guest

package probe

import (
	"testing"

	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/process"
)

// This test makes a cgroup, so it runs only in a guest.
func TestAnOOMKillOfAnyProcessRingsWithItsNameAndCgroup(t *testing.T) {
	p := loadProbe(t)
	c := startChild(t, "systemd-run", "--quiet", "--collect", "--scope", "--property=MemoryMax=64M", "--property=MemorySwapMax=0")
	group, err := process.Cgroup(c.pid)
	must(t, err)
	id, err := cgroup.ID(group)
	must(t, err)
	before, err := p.Count(group, id)
	must(t, err)
	c.do("name convert")
	if c.try("grow 128") {
		t.Fatal("the child outgrew its cgroup and lived")
	}
	events := pending(t, p, c.pid)
	if len(events) != 1 || events[0].Kind != OOMKilled || events[0].RSS < 48*mib || events[0].Name != "convert" || events[0].Cgroup != group {
		t.Errorf("got %+v, want one OOMKilled of convert near 64 MiB in %s", events, group)
	}
	if after, _ := p.Count(group, id); after.Allocated-before.Allocated < 40*mib {
		t.Errorf("its cgroup's counts went from %+v to %+v", before, after)
	}
}
