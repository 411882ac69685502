package probe

import (
	"errors"
	"fmt"
	"math"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// A Band is a range of RSS, in bytes, inside which a process wakes nobody. A High of 0 is no upper edge, so
// the zero Band causes no event.
//
// The kernel compares its cheap count, which trails the size in /proc by up to max(32, 2n) × n pages for each
// kind of memory on n CPUs. After a crossing that /proc does not confirm, set the next band from Event.RSS.
type Band struct{ Low, High uint64 }

// pages gives the edges such that comparing pages has the same result as comparing bytes.
func (b Band) pages() (low, high uint32) {
	low = uint32(min((min(b.Low, math.MaxInt64)+pageSize-1)/pageSize, math.MaxUint32))
	if b.High == 0 {
		return low, math.MaxUint32
	}
	return low, uint32(min(b.High/pageSize, math.MaxUint32))
}

// Watch asks for one Crossed event, at the first change of RSS that leaves the process below b.Low or above
// b.High; threads that cross at the same instant may each cause one. A process that is outside already is reported
// only when its RSS next changes, so set the band first and read the size second.
//
// Until Forget, the process also yields Quieted and ToldToStop, and not Appeared.
func (p *Probe) Watch(pid int, b Band) error {
	p.mu.Lock()
	defer p.mu.Unlock()

	p.serial++
	key, entry := uint32(pid), bpfBand{Serial: p.serial, Reported: p.serial - 1}
	entry.Low, entry.High = b.pages()

	err := p.objects.Bands.Update(&key, &entry, ebpf.UpdateExist)
	if errors.Is(err, ebpf.ErrKeyNotExist) {
		if err = p.objects.Bands.Update(&key, &entry, ebpf.UpdateNoExist); err == nil {
			p.countWatched(key, +1)
		}
	}
	if errors.Is(err, unix.E2BIG) {
		return fmt.Errorf("watch pid %d: the probe is full, with %d processes", pid, p.objects.Bands.MaxEntries())
	}
	if err == nil && b == (Band{}) {
		p.disarm(key)
	} else if err == nil {
		err = p.arm(key)
	}
	if err != nil {
		return fmt.Errorf("watch pid %d: %w", pid, err)
	}
	return nil
}

// Forget undoes Watch. It must be called when a process exits, since its pid will be reused.
func (p *Probe) Forget(pid int) {
	p.mu.Lock()
	defer p.mu.Unlock()

	if key := uint32(pid); p.objects.Bands.Delete(&key) == nil {
		_ = p.objects.Members.Delete(&key) // it may have joined no ceiling
		p.countWatched(key, -1)
		p.disarm(key)
	}
}

// countWatched keeps the filter in front of the bands, the array "watched" of probe.c, up to date.
func (p *Probe) countWatched(pid uint32, change int8) {
	at := p.watchedAt + int64(pid%p.watchedSlots)
	var count [1]byte
	_, _ = p.globals.ReadAt(count[:], at)
	count[0] += byte(change)
	_, _ = p.globals.WriteAt(count[:], at)
}
