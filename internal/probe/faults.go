package probe

import (
	"time"
)

// detachAfter outlasts the gap between a worker and its replacement, since each attachment has the kernel patch its own code.
const detachAfter = time.Minute

// faultPrograms are those that every page fault of the host would call. They are attached only while
// a band can be left or a ceiling is counted.
type faultPrograms struct {
	links
	// armed holds the pids whose band has an edge, and the keys of the ceilings.
	armed  map[uint32]bool
	delay  time.Duration
	detach *time.Timer
}

// arm and disarm are called with the probe's lock held.
func (p *Probe) arm(pid uint32) error {
	f := &p.faults
	if err := f.attach(p.objects.OnRssStat, p.objects.OnPageAlloc); err != nil {
		return err
	}
	f.armed[pid] = true
	return nil
}

func (p *Probe) disarm(pid uint32) {
	f := &p.faults
	if !f.armed[pid] {
		return
	}
	delete(f.armed, pid)
	if len(f.armed) > 0 {
		return
	}
	if f.detach != nil {
		f.detach.Stop()
	}
	f.detach = time.AfterFunc(f.delay, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if len(f.armed) == 0 {
			f.close()
		}
	})
}
