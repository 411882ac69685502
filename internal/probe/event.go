package probe

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"
	"unsafe"

	"github.com/cilium/ebpf/ringbuf"
)

// EventKind says what the probe has seen.
type EventKind uint8

const (
	// Crossed means that a watched process left its band.
	Crossed = EventKind(bpfKindKIND_CROSSED)
	// Appeared means that a thread of a process that is not watched took one of the names given to Load.
	// A process appears at most once a second, and may not show its title yet, so look for at least that long.
	Appeared = EventKind(bpfKindKIND_APPEARED)
	// Quieted means that someone, perhaps the agent, sent SIGTSTP to a watched process. Repeats within a
	// second may be left out.
	Quieted = EventKind(bpfKindKIND_QUIETED)
	// OOMKilled means that the kernel's OOM killer chose a watched process.
	OOMKilled = EventKind(bpfKindKIND_OOM_KILLED)
	// Overflowed means that events were lost to a full ring, or withheld during a flood of Appeared. It has
	// no other field set: look at every process again.
	Overflowed = EventKind(bpfKindKIND_MUTED)
)

// An Event is one report of the probe.
type Event struct {
	Kind EventKind
	PID  int
	RSS  uint64        // bytes at that instant, by the kernel's cheap count (see Band)
	At   time.Duration // CLOCK_MONOTONIC
}

// Read blocks until the next event, and allocates nothing. After Close its error is os.ErrClosed.
func (p *Probe) Read() (Event, error) {
	for {
		// Reporting a loss only once the ring is empty keeps steady losses from starving the records in it.
		if p.emptied {
			p.emptied = false
			if dropped := p.Dropped(); dropped != p.droppedReported {
				p.droppedReported = dropped
				return Event{Kind: Overflowed}, nil
			}
		}

		err := p.ring.ReadInto(&p.record)
		if errors.Is(err, ringbuf.ErrFlushed) {
			return Event{Kind: Overflowed}, nil
		}
		if err != nil {
			return Event{}, fmt.Errorf("read the probe: %w", err)
		}
		p.emptied = p.record.Remaining == 0

		var record bpfRecord
		copy(unsafe.Slice((*byte)(unsafe.Pointer(&record)), unsafe.Sizeof(record)), p.record.RawSample)
		if record.Kind == bpfKindKIND_MUTED {
			// Flush fails only after Close, when nobody is left to tell.
			time.AfterFunc(p.mute, func() { _ = p.ring.Flush() })
			continue
		}
		return Event{
			Kind: EventKind(record.Kind),
			PID:  int(record.Pid),
			RSS:  record.Pages * pageSize,
			At:   time.Duration(record.At),
		}, nil
	}
}

// Dropped counts the records for which the ring had no room, since Load.
func (p *Probe) Dropped() uint64 {
	var count [8]byte
	_, _ = p.globals.ReadAt(count[:], p.droppedAt)
	return binary.NativeEndian.Uint64(count[:])
}
