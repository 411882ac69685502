package probe

import (
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
)

// links are programs that are attached only while they are needed.
type links struct{ attached []link.Link }

func (l *links) attach(programs ...*ebpf.Program) error {
	if l.attached != nil {
		return nil
	}
	for _, program := range programs {
		attached, err := link.AttachTracing(link.TracingOptions{Program: program})
		if err != nil {
			l.close()
			return fmt.Errorf("attach %s: %w", program, err)
		}
		l.attached = append(l.attached, attached)
	}
	return nil
}

func (l *links) close() {
	for _, attached := range l.attached {
		_ = attached.Close() // it fails only for a descriptor that is closed already
	}
	l.attached = nil
}

// WatchStarts turns the events Started and ManyStarted on or off.
func (p *Probe) WatchStarts(on bool) error {
	p.mu.Lock()
	defer p.mu.Unlock()

	if !on {
		p.starts.close()
		return nil
	}
	return p.starts.attach(p.objects.OnProcessFork, p.objects.OnProcessExec)
}
