package probe

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"
	"unsafe"

	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"
)

// EventKind says what the probe has seen.
type EventKind uint8

const (
	// Crossed means that a watched process left its band.
	Crossed = EventKind(bpfKindKIND_CROSSED)
	// Appeared means that a thread of a process that is not watched took one of the names given to Load.
	// A process appears at most once a second, and may not show its title yet, so look for at least that long.
	Appeared = EventKind(bpfKindKIND_APPEARED)
	// Started means that a process has been forked, or has executed a program. A watched process's forks are left out.
	Started = EventKind(bpfKindKIND_STARTED)
	// ManyStarted means that Started is withheld for the next three seconds at most. It has no other field set.
	ManyStarted = EventKind(bpfKindKIND_MANY_STARTED)
	// Quieted means that someone, perhaps the agent, sent SIGTSTP to a watched process. Repeats within a
	// second may be left out.
	Quieted = EventKind(bpfKindKIND_QUIETED)
	// ToldToStop means the same of SIGTERM.
	ToldToStop = EventKind(bpfKindKIND_TOLD_TO_STOP)
	// Allocated means that a ceiling's count of that name has reached its mark. It has a Cgroup and no PID.
	Allocated = EventKind(bpfKindKIND_ALLOCATED)
	// Suspended means that the probe has sent SIGSTOP to a worker, which stays stopped until it gets SIGCONT.
	Suspended = EventKind(bpfKindKIND_SUSPENDED)
	// OOMKilled means that the kernel's OOM killer chose a process, watched or not. It has a Name, and as
	// its Cgroup the nearest one that is counted.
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
	// Cgroup is empty for the host. Name is the one that a process has given itself, and may hold any byte.
	Cgroup, Name string
}

// Read blocks until the next event. After Close its error is os.ErrClosed.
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

		var whole bpfVictim // the others have only its first field
		copy(unsafe.Slice((*byte)(unsafe.Pointer(&whole)), unsafe.Sizeof(whole)), p.record.RawSample)
		record := whole.Record
		if record.Kind == bpfKindKIND_MUTED {
			// Flush fails only after Close, when nobody is left to tell.
			time.AfterFunc(p.mute, func() { _ = p.ring.Flush() })
			continue
		}
		event := Event{Kind: EventKind(record.Kind), PID: int(record.Id), RSS: record.Pages * pageSize, At: time.Duration(record.At)}
		switch event.Kind {
		case Allocated:
			event.PID, event.Cgroup = 0, p.cgroupIn(record.Id)
		case OOMKilled:
			event.Cgroup, event.Name = p.cgroupIn(whole.Ceiling), unix.ByteSliceToString(whole.Name[:])
		}
		return event, nil
	}
}

// Dropped counts the records for which the ring had no room, since Load.
func (p *Probe) Dropped() uint64 {
	var count [8]byte
	_, _ = p.globals.ReadAt(count[:], p.droppedAt)
	return binary.NativeEndian.Uint64(count[:])
}
