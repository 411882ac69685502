//go:build native || guest

package probe

import (
	"fmt"
	"testing"

	"golang.org/x/sys/unix"
)

// joinHost has the child count against the host's ceiling, and returns the counts from then on.
func joinHost(t *testing.T, p *Probe, c *child, maySuspend bool) Counts {
	t.Helper()
	_, err := p.Count("", 0)
	must(t, err)
	must(t, p.Watch(c.pid, Band{}))
	must(t, p.Join(c.pid, "", maySuspend))
	c.do("grow 2")
	counts, err := p.Count("", 0)
	must(t, err)
	return counts
}

func TestAWorkerIsSuspendedAtTheMarkWithNoHelpFromTheAgent(t *testing.T) {
	p, c := loadProbe(t), startChild(t)
	counts, before := joinHost(t, p, c, true), c.rss()
	p.Mark("", Counts{Allocated: Never, Grown: counts.Grown + 32*mib})
	c.do("grow 24", "free", "grow 24", "free")
	wantSilence(t, p, c.pid)

	fmt.Fprintln(c.commands, "grow 128")
	for _, mark := range []uint64{32 * mib, 64 * mib} {
		_, err := unix.Wait4(c.pid, nil, unix.WUNTRACED, nil)
		must(t, err)
		wantOne(t, p, c.pid, Suspended)
		if grown := c.rss() - before; grown < mark-2*mib || grown > mark+2*mib {
			t.Errorf("it stands still at %d bytes, with the mark at %d", grown, mark)
		}
		p.Mark("", Counts{Allocated: Never, Grown: counts.Grown + 64*mib})
		if mark == 64*mib {
			must(t, p.Join(c.pid, "", false))
		}
		must(t, unix.Kill(c.pid, unix.SIGCONT))
	}
	if !c.answers.Scan() {
		t.Fatal("it has not finished")
	}
	wantSilence(t, p, c.pid)
}

func TestANewWorkerIsSuspendedAtASizeOfItsOwn(t *testing.T) {
	p, c := loadProbe(t), startChild(t)
	must(t, p.Watch(c.pid, Band{}))
	must(t, p.SuspendAt(c.pid, 48*mib))
	c.do("grow 16")
	fmt.Fprintln(c.commands, "grow 64")
	_, err := unix.Wait4(c.pid, nil, unix.WUNTRACED, nil)
	must(t, err)
	wantOne(t, p, c.pid, Suspended)

	must(t, p.SuspendAt(c.pid, 0))
	must(t, unix.Kill(c.pid, unix.SIGCONT))
	if !c.answers.Scan() {
		t.Fatal("it has not finished")
	}
}

func TestMemoryThatIsInNoWorkerWakesTheAgentOnce(t *testing.T) {
	p, c := loadProbe(t), startChild(t)
	counts, err := p.Count("", 0)
	must(t, err)
	p.Mark("", Counts{Allocated: counts.Allocated + 16*mib, Grown: Never})
	c.do("share 24")
	if events := pending(t, p, 0); len(events) == 0 || events[0].Kind != Allocated {
		t.Fatalf("got %+v", events)
	}
	c.do("share 24")
	wantSilence(t, p, 0)
}
