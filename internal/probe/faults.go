package probe

import (
	"fmt"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
)

// detachAfter outlasts the gap between a worker and its replacement, since each attachment has the kernel patch its own code.
const detachAfter = time.Minute

// faultPrograms are those that every page fault of the host would call. They are attached only while
// a band can be left or a ceiling is counted.
type faultPrograms struct {
	attached []link.Link
	// armed holds the pids whose band has an edge, and the keys of the ceilings.
	armed  map[uint32]bool
	delay  time.Duration
	detach *time.Timer
}

// arm and disarm are called with the probe's lock held.
func (p *Probe) arm(pid uint32) error {
	f := &p.faults
	if f.attached == nil {
		for _, program := range []*ebpf.Program{p.objects.OnRssStat, p.objects.OnPageAlloc} {
			attached, err := link.AttachTracing(link.TracingOptions{Program: program})
			if err != nil {
				f.close()
				return fmt.Errorf("attach %s: %w", program, err)
			}
			f.attached = append(f.attached, attached)
		}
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

func (f *faultPrograms) close() {
	for _, attached := range f.attached {
		_ = attached.Close() // it fails only for a descriptor that is closed already
	}
	f.attached = nil
}
