//go:build native || guest

package probe

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/memkiller/memkiller/internal/process"
)

func TestRingsOnceOnTheWayUp(t *testing.T) {
	for _, verb := range []string{"grow", "share"} {
		t.Run(verb, func(t *testing.T) {
			p, c := loadProbe(t), startChild(t)
			band := Band{High: c.rss() + 32*mib}
			must(t, p.Watch(c.pid, band))

			before := process.Now()
			c.do(verb + " 64")
			event := wantOne(t, p, c.pid, Crossed)
			if event.RSS <= band.High || event.RSS > band.High+4*mib {
				t.Errorf("reported at %d bytes, want just over %d", event.RSS, band.High)
			}
			if event.At < before || event.At > process.Now() {
				t.Errorf("reported at %v, which is not between %v and now", event.At, before)
			}

			c.do("free", verb+" 64")
			wantSilence(t, p, c.pid)

			must(t, p.Watch(c.pid, band))
			c.do("grow 1")
			wantOne(t, p, c.pid, Crossed)
		})
	}
}

func TestRingsOnTheWayDown(t *testing.T) {
	p, c := loadProbe(t), startChild(t)
	c.do("grow 64")
	band := Band{Low: c.rss() - 32*mib}
	must(t, p.Watch(c.pid, band))
	c.do("free")
	if event := wantOne(t, p, c.pid, Crossed); event.RSS >= band.Low {
		t.Errorf("reported at %d bytes, want under %d", event.RSS, band.Low)
	}
}

func TestSilentInsideTheBand(t *testing.T) {
	p, c := loadProbe(t), startChild(t)
	c.do("grow 32")
	must(t, p.Watch(c.pid, Band{Low: c.rss() - 16*mib, High: c.rss() + 32*mib}))
	c.do("grow 16", "free", "share 16", "free")
	wantSilence(t, p, c.pid)
}

func TestAForkedCopyIsNotTheWorker(t *testing.T) {
	p, c := loadProbe(t), startChild(t)
	c.do("grow 64")
	must(t, p.Watch(c.pid, Band{Low: c.rss() - 16*mib}))
	c.do("fork copy")
	wantSilence(t, p, c.pid)
}

func TestForgetSilencesOnlyThatProcess(t *testing.T) {
	p, c := loadProbe(t), startChild(t)
	neighbour := c.pid + int(p.watchedSlots) // shares the child's slot in the filter
	must(t, p.Watch(neighbour, Band{}))
	must(t, p.Watch(c.pid, Band{High: 1}))
	p.Forget(neighbour)
	p.Forget(neighbour)
	c.do("grow 1")
	wantOne(t, p, c.pid, Crossed)

	p.Forget(c.pid)
	c.do("grow 1")
	wantSilence(t, p, c.pid)
}

// ringSelf makes this process cause one record.
func ringSelf(t *testing.T, p *Probe) {
	t.Helper()
	must(t, p.Watch(os.Getpid(), Band{High: 1}))
	memory, err := touch(int(pageSize), unix.MAP_PRIVATE)
	must(t, err)
	must(t, unix.Munmap(memory))
}

func TestTheNextFaultMakesUpForAFullRing(t *testing.T) {
	p, c := loadProbe(t), startChild(t)
	for p.Dropped() == 0 {
		ringSelf(t, p)
	}
	p.Forget(os.Getpid())
	must(t, p.Watch(c.pid, Band{High: c.rss() + 16*mib}))
	c.do("grow 32")

	// The child's runtime may fault at any moment, so its event can come on either side of Overflowed.
	seen := map[EventKind]int{}
	for seen[Overflowed] == 0 {
		event, err := p.Read()
		must(t, err)
		if event.PID == c.pid || event.Kind == Overflowed {
			seen[event.Kind]++
		}
	}
	c.do("grow 1")
	if crossings := seen[Crossed] + len(pending(t, p, c.pid)); crossings != 1 {
		t.Errorf("the child was reported %d times, want once", crossings)
	}
	wantSilence(t, p, 0)
}

func TestReadAllocatesNothing(t *testing.T) {
	p := loadProbe(t)
	const reads = 100
	for range reads + 1 {
		ringSelf(t, p)
	}
	allocations := testing.AllocsPerRun(reads, func() {
		if _, err := p.Read(); err != nil {
			t.Error(err)
		}
	})
	if allocations != 0 {
		t.Errorf("Read makes %v allocations", allocations)
	}
}

func TestWorkersThreadNamesRing(t *testing.T) {
	p := loadProbe(t)
	for name, reports := range map[string]bool{
		"heartbeat": true, "scheduler": true, "processor": true, "default/processor": true,
		"sidekiq.default": true, "sidekiq.heartbeat": true, "puma srv tp 001": true,
		"heartbeats": false, "process": false, "sidekiq": false, "pumas": false, "ruby": false,
	} {
		t.Run(name, func(t *testing.T) {
			c := startChild(t)
			c.do("grow 32", "name "+name)
			if !reports {
				wantSilence(t, p, c.pid)
			} else if event := wantOne(t, p, c.pid, Appeared); event.RSS < 16*mib {
				t.Errorf("appeared with %d bytes, want about %d", event.RSS, c.rss())
			}
		})
	}
}

func TestAWatchedProcessDoesNotAppear(t *testing.T) {
	p, c := loadProbe(t), startChild(t)
	must(t, p.Watch(c.pid, Band{}))
	c.do("name heartbeat")
	wantSilence(t, p, c.pid)
}

func TestAProcessAppearsOnceASecond(t *testing.T) {
	p, c := loadProbe(t), startChild(t)
	began := time.Now()
	for range 200 {
		c.do("name heartbeat")
	}
	allowed := 1 + int(time.Since(began).Seconds())
	if reports := len(pending(t, p, c.pid)); reports < 1 || reports > allowed {
		t.Errorf("reported %d times, want 1 to %d", reports, allowed)
	}
}

func TestTSTPRingsForAWatchedProcess(t *testing.T) {
	p, c := loadProbe(t), startChild(t)
	must(t, unix.Kill(c.pid, unix.SIGTSTP))
	must(t, p.Watch(c.pid, Band{}))
	must(t, unix.Kill(c.pid, unix.SIGWINCH))
	wantSilence(t, p, c.pid)

	began := time.Now()
	for range 200 {
		must(t, unix.Kill(c.pid, unix.SIGTSTP))
	}
	allowed := 2 + int(time.Since(began).Seconds())
	events := pending(t, p, c.pid)
	if len(events) < 1 || len(events) > allowed || events[0].Kind != Quieted {
		t.Errorf("got %+v, want 1 to %d of Quieted", events, allowed)
	}
}

func TestAPlainKillIsNoOOMKill(t *testing.T) {
	p, c := loadProbe(t), startChild(t)
	must(t, p.Watch(c.pid, Band{}))
	must(t, unix.Kill(c.pid, unix.SIGKILL))
	wantSilence(t, p, c.pid)
}

func TestAFullProbeSaysSo(t *testing.T) {
	p := loadProbe(t)
	const noSuchPID = 1 << 22
	capacity := int(p.objects.Bands.MaxEntries())
	for i := range capacity {
		must(t, p.Watch(noSuchPID+i, Band{}))
	}
	if err := p.Watch(noSuchPID+capacity, Band{}); err == nil || !strings.Contains(err.Error(), "full") {
		t.Errorf("one process too many: %v", err)
	}
	must(t, p.Watch(noSuchPID, Band{High: mib}))
}

func TestCloseInterruptsRead(t *testing.T) {
	p := loadProbe(t)
	failed := make(chan error)
	go func() {
		var err error
		for err == nil {
			_, err = p.Read()
		}
		failed <- err
	}()
	must(t, p.Close())
	if err := <-failed; !errors.Is(err, os.ErrClosed) {
		t.Errorf("Read after Close: %v", err)
	}
}

func TestLoadSaysWhatIsMissing(t *testing.T) {
	for want, wrapper := range map[string][]string{
		"needs CAP_BPF":  {"setpriv", "--bounding-set=-all", "--inh-caps=-all"},
		"in a container": {"unshare", "--pid", "--kill-child"},
	} {
		if answer := startChild(t, wrapper...).ask("load"); !strings.Contains(answer, want) {
			t.Errorf("behind %s: %q, want %q", wrapper[0], answer, want)
		}
	}
}
