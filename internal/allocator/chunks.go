package allocator

import (
	"cmp"
	"slices"
)

// These are offsets in a free chunk.
const chunkSize, chunkForward, chunkBack, chunkHeader = 8, 16, 24, 32

const (
	// The low bits of a chunk's size are flags. A free chunk has only this one, since it is merged with a free
	// neighbour before it.
	chunkFlags, previousInUse = 0xf, 1
	// unsortedBin holds chunks of any size. The bins after it hold ever larger ones.
	unsortedBin = 1
	// maxChunks bounds the time, since each chunk takes a system call.
	maxChunks = 1 << 16
)

// chunkWalk gathers free chunks. The few small ones in the fast bins and in the threads' caches are left out.
type chunkWalk struct {
	memory
	heaps  heaps
	reads  int
	header [chunkHeader]byte
	free   []span
}

// freeByArena counts the resident bytes of each arena's free chunks.
func freeByArena(m memory, all heaps, arenas []arena) map[uint64]uint64 {
	w := chunkWalk{memory: m, heaps: all}
	for _, a := range arenas {
		if top, ok := w.readChunk(a, word(a.state, stateTop)); ok {
			w.free = append(w.free, top)
		}
		// An unsorted bin may be full of small chunks, so those bins get only half of the reads.
		w.followBin(a, unsortedBin, w.reads+maxChunks/2/len(arenas))
	}
	// The largest come first, so that what the limit leaves out weighs least.
	for bin := uint64(lastBin - 1); bin > unsortedBin; bin-- {
		for _, a := range arenas {
			w.followBin(a, bin, maxChunks)
		}
	}

	// A chunk that was split, merged or sorted meanwhile may have been seen twice.
	slices.SortFunc(w.free, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	free := map[uint64]uint64{}
	var counted uint64
	for _, chunk := range w.free {
		h := all.at(chunk.start)
		free[h.arena] += h.resident(span{max(chunk.start, counted), chunk.end})
		counted = max(counted, chunk.end)
	}
	return free
}

// followBin stops at a chunk that does not link back, as when the process has just taken it.
func (w *chunkWalk) followBin(a arena, bin uint64, maxReads int) {
	previous, address, _ := a.bin(bin)
	for head := previous; address != head && w.reads < maxReads; {
		chunk, ok := w.readChunk(a, address)
		if !ok || word(w.header[:], chunkBack) != previous {
			return
		}
		w.free = append(w.free, chunk)
		previous, address = address, word(w.header[:], chunkForward)
	}
}

// readChunk fills w.header. It fails unless the header is in RAM, and the whole chunk in one of the arena's heaps.
func (w *chunkWalk) readChunk(a arena, address uint64) (span, bool) {
	h := w.heaps.at(address)
	if h == nil || h.arena != a.key || h.resident(span{address, address + chunkHeader}) != chunkHeader {
		return span{}, false
	}
	w.reads++
	if !w.read(w.header[:], address) {
		return span{}, false
	}
	field := word(w.header[:], chunkSize)
	size := field &^ chunkFlags
	return span{address, address + size}, field&chunkFlags == previousInUse && size <= h.end-address
}
