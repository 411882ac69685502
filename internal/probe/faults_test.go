//go:build native || guest

package probe

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// isAttached asks the kernel whether this process holds a link to the program of page faults.
func isAttached(t *testing.T, p *Probe) bool {
	info, err := p.objects.OnRssStat.Info()
	must(t, err)
	id, _ := info.ID()
	descriptors, _ := filepath.Glob("/proc/self/fdinfo/*")
	for _, descriptor := range descriptors {
		if text, _ := os.ReadFile(descriptor); strings.Contains(string(text), "link_id:") && strings.Contains(string(text), fmt.Sprintf("prog_id:\t%d\n", id)) {
			return true
		}
	}
	return false
}

func TestPageFaultsAreTracedOnlyWhileABandCanBeLeft(t *testing.T) {
	p, c := loadProbe(t), startChild(t)
	p.faults.delay = time.Millisecond
	if must(t, p.Watch(c.pid, Band{})); isAttached(t, p) {
		t.Fatal("it is attached with nothing to report")
	}
	for range 2 {
		must(t, p.Watch(c.pid, Band{High: c.rss() + 8*mib}))
		c.do("grow 16")
		wantOne(t, p, c.pid, Crossed)
		p.Forget(c.pid)
		for start := time.Now(); isAttached(t, p); time.Sleep(time.Millisecond) {
			if time.Since(start) > time.Minute {
				t.Fatal("it is still attached after its last worker")
			}
		}
	}
}
