package probe

import (
	"fmt"
	"time"

	"github.com/cilium/ebpf/link"
)

// detachAfter outlasts the gap between a worker and its replacement, since each attachment has the kernel patch its own code.
const detachAfter = time.Minute

// faultProgram is the one program that every page fault of the host would call. It is attached only while a band can be left.
type faultProgram struct {
	attached link.Link
	// armed holds the pids whose band has an edge.
	armed  map[uint32]bool
	delay  time.Duration
	detach *time.Timer
}

// arm and disarm are called with the probe's lock held.
func (p *Probe) arm(pid uint32) error {
	f := &p.faults
	if f.attached == nil {
		attached, err := link.AttachTracing(link.TracingOptions{Program: p.objects.OnRssStat})
		if err != nil {
			return fmt.Errorf("attach %s: %w", p.objects.OnRssStat, err)
		}
		f.attached = attached
	}
	f.armed[pid] = true
	return nil
}

func (p *Probe) disarm(pid uint32) {
	f := &p.faults
	if !f.armed[pid] {
		return
	}
	if delete(f.armed, pid); len(f.armed) > 0 {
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

func (f *faultProgram) close() {
	if f.attached != nil {
		_ = f.attached.Close() // it fails only for a descriptor that is closed already
		f.attached = nil
	}
}
