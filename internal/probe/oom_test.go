//go:build guest

package probe

import "testing"

// This test makes a cgroup, so it runs only in a guest.
func TestAnOOMKillRings(t *testing.T) {
	p := loadProbe(t)
	c := startChild(t, "systemd-run", "--quiet", "--collect", "--scope", "--property=MemoryMax=64M", "--property=MemorySwapMax=0")
	must(t, p.Watch(c.pid, Band{}))
	if c.try("grow 128") {
		t.Fatal("the child outgrew its cgroup and lived")
	}
	events := pending(t, p, c.pid)
	if len(events) != 1 || events[0].Kind != OOMKilled || events[0].RSS < 48*mib {
		t.Errorf("got %+v, want one OOMKilled near 64 MiB", events)
	}
}
