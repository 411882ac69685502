package probe

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"unsafe"

	"github.com/cilium/ebpf"
)

// Counts are in bytes, and only ever add up. The zero of each is arbitrary.
type Counts struct {
	// Allocated is what anyone under a ceiling has allocated, for whatever use. What is freed is not taken off.
	Allocated int64
	// Grown is the growth of the workers that have joined the ceiling, less what they have given back.
	Grown int64
}

// Never is a mark that no count reaches.
const Never = math.MaxInt64

// hostSlot is that of the ceiling with no cgroup.
const hostSlot = 0

// ceilingSlot is one entry of the array "ceilings" of ceilings.h.
type ceilingSlot struct {
	cgroup   string
	cgroupID uint64
	inUse    bool
}

// Count returns the counts of a cgroup, or of the host if that is empty, and begins them if need be.
// A cgroup that has been made anew has another id.
func (p *Probe) Count(cgroup string, id uint64) (Counts, error) {
	p.mu.Lock()
	defer p.mu.Unlock()

	slot, err := p.slotFor(cgroup, id)
	if err != nil {
		return Counts{}, fmt.Errorf("count the memory of cgroup %q: %w", cgroup, err)
	}
	var c bpfCeiling
	return Counts{Allocated: p.readBytes(slot, unsafe.Offsetof(c.Allocated)), Grown: p.readBytes(slot, unsafe.Offsetof(c.Grown))}, nil
}

func (p *Probe) slotFor(cgroup string, id uint64) (uint32, error) {
	slot, known := p.slotByCgroup[cgroup]
	if !known {
		if cgroup != "" {
			free := slices.IndexFunc(p.slots[hostSlot+1:], func(s ceilingSlot) bool { return !s.inUse })
			if free < 0 {
				return 0, fmt.Errorf("the probe is full, with %d cgroups", len(p.slots))
			}
			slot = uint32(hostSlot + 1 + free)
		}
		if err := p.arm(ceilingKey(slot)); err != nil {
			return 0, err
		}
		p.setMarks(slot, Counts{Never, Never})
		p.slots[slot], p.slotByCgroup[cgroup] = ceilingSlot{cgroup: cgroup, inUse: true}, slot
	}
	if s := &p.slots[slot]; s.cgroupID != id {
		_ = p.objects.CeilingSlots.Delete(&s.cgroupID) // a new slot has none
		if err := p.objects.CeilingSlots.Update(&id, &slot, ebpf.UpdateAny); err != nil {
			return 0, err
		}
		s.cgroupID = id
	}
	return slot, nil
}

// Mark asks for one Allocated event when that count reaches its mark. From when Grown reaches its own, each
// worker that may be suspended gets STOP as soon as it grows, and yields a Suspended event.
func (p *Probe) Mark(cgroup string, marks Counts) {
	p.mu.Lock()
	defer p.mu.Unlock()

	if slot, known := p.slotByCgroup[cgroup]; known {
		p.setMarks(slot, marks)
	}
}

func (p *Probe) setMarks(slot uint32, marks Counts) {
	var c bpfCeiling
	// Or a mark that equals the last one would pass for reported.
	p.writeBytes(slot, unsafe.Offsetof(c.Reported), Never)
	p.writeBytes(slot, unsafe.Offsetof(c.WakeAt), marks.Allocated)
	p.writeBytes(slot, unsafe.Offsetof(c.SuspendAt), marks.Grown)
}

// DropCeiling undoes Count.
func (p *Probe) DropCeiling(cgroup string) {
	p.mu.Lock()
	defer p.mu.Unlock()

	if slot, known := p.slotByCgroup[cgroup]; known {
		p.setMarks(slot, Counts{Never, Never})
		_ = p.objects.CeilingSlots.Delete(&p.slots[slot].cgroupID) // the host has none
		delete(p.slotByCgroup, cgroup)
		p.slots[slot] = ceilingSlot{}
		p.disarm(ceilingKey(slot))
	}
}

// Join has the growth of a watched process count against one ceiling, until Forget.
func (p *Probe) Join(pid int, cgroup string, maySuspend bool) error {
	p.mu.Lock()
	defer p.mu.Unlock()

	slot, known := p.slotByCgroup[cgroup]
	if !known {
		return errors.New("its cgroup is not counted")
	}
	entry := bpfMember{Ceiling: slot}
	if maySuspend {
		entry.MaySuspend = 1
	}
	return p.setMember(uint32(pid), entry)
}

// SuspendAt is for a watched process that has joined no ceiling yet. It gets STOP as soon as it
// grows past this much anonymous memory, and yields a Suspended event. A size of 0 undoes that.
func (p *Probe) SuspendAt(pid int, size uint64) error {
	p.mu.Lock()
	defer p.mu.Unlock()

	if size == 0 {
		p.disarm(uint32(pid))
		return p.setMember(uint32(pid), bpfMember{})
	}
	if err := p.arm(uint32(pid)); err != nil {
		return err
	}
	return p.setMember(uint32(pid), bpfMember{MaySuspend: 1, SuspendAtPages: uint32(min(size/pageSize+1, math.MaxUint32))})
}

func (p *Probe) setMember(pid uint32, entry bpfMember) error {
	var before bpfMember
	_ = p.objects.Members.Lookup(&pid, &before) // a new one has counted nothing yet
	entry.CountedPages = before.CountedPages
	return p.objects.Members.Update(&pid, &entry, ebpf.UpdateAny)
}

func (p *Probe) cgroupIn(slot uint32) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.slots[slot].cgroup
}

// ceilingKey stands for a ceiling among the pids that keep the programs attached. No pid is as high.
func ceilingKey(slot uint32) uint32 { return math.MaxUint32 - slot }

func (p *Probe) offsetOf(slot uint32, field uintptr) int64 {
	return p.ceilingsAt + int64(uintptr(slot)*unsafe.Sizeof(bpfCeiling{})+field)
}

// readBytes and writeBytes are for a field that the kernel keeps in pages.
func (p *Probe) readBytes(slot uint32, field uintptr) int64 {
	var pages [8]byte
	_, _ = p.globals.ReadAt(pages[:], p.offsetOf(slot, field))
	return int64(binary.NativeEndian.Uint64(pages[:])) * int64(pageSize)
}

func (p *Probe) writeBytes(slot uint32, field uintptr, bytes int64) {
	var pages [8]byte
	binary.NativeEndian.PutUint64(pages[:], uint64(bytes/int64(pageSize)))
	_, _ = p.globals.WriteAt(pages[:], p.offsetOf(slot, field))
}
