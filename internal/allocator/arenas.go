package allocator

import (
	"maps"
	"slices"
)

// These are offsets in malloc_state on 64-bit Linux, since glibc 2.27.
const (
	stateTop  = 96
	stateBins = 112
	stateNext = 2160
	stateSize = 2200
)

const (
	// lastBin is never used, so it always links to itself. The first bin is number 1.
	lastBin = 127
	// maxLibcData is how much of a writable mapping of libc is searched. It has 8 KiB, or one page of 64 KiB.
	maxLibcData = 128 << 10
	// maxArenas is glibc's own limit on a host with 128 cores.
	maxArenas = 1024
)

// arena is a copy of one malloc_state.
type arena struct {
	address uint64
	state   []byte
	// key is what its heaps name as their arena.
	key uint64
}

// bin gives the address by which chunks link to a bin, and the bin's two links. The links lie where those of a
// chunk at that address would.
func (a arena) bin(number uint64) (address, forward, back uint64) {
	offset := stateBins + (number-1)*2*wordSize
	return a.address + offset - chunkForward, word(a.state, offset), word(a.state, offset+wordSize)
}

func (a arena) hasEmptyLastBin() bool {
	address, forward, back := a.bin(lastBin)
	return forward == address && back == address
}

func (a arena) next() uint64 { return word(a.state, stateNext) }

// measureArenas fills in what a Finding says of arenas.
func measureArenas(m memory) (f Finding) {
	all := findHeaps(m)
	main, known := findMainArena(m, all)
	keys := map[uint64]bool{mainArena: true}
	for _, h := range all {
		// Another allocator may own [heap], and other data may look like a heap_info.
		if h.arena == mainArena && known || h.arena != mainArena && hasFirstHeap(all, h.arena) {
			keys[h.arena] = true
			f.ArenaBytes += h.resident(h.span)
		}
	}
	f.Arenas = len(keys)
	if !known {
		return f
	}
	arenas := readRing(m, all, main)
	if len(arenas) != f.Arenas {
		return f
	}
	free := slices.Sorted(maps.Values(freeByArena(m, all, arenas)))
	for i, bytes := range free {
		f.FreeBytes += bytes
		if i < len(free)-advisedArenas {
			f.ExcessBytes += bytes
		}
	}
	return f
}

func hasFirstHeap(all heaps, arena uint64) bool {
	first := all.at(arena)
	return first != nil && first.arena == arena
}

// findMainArena searches libc's data, since a stripped libc has no symbol for it. A malloc that was never called has
// not linked its bins, and is not found.
func findMainArena(m memory, all heaps) (arena, bool) {
	for _, mapping := range m.mappings {
		if !mapping.Perms.Write || mapping.Inode == 0 || libraryOf(mapping) != Glibc {
			continue
		}
		s := spanOf(mapping)
		data := make([]byte, min(s.end-s.start, maxLibcData))
		if !m.read(data, s.start) {
			continue
		}
		for offset := 0; offset+stateSize <= len(data); offset += wordSize {
			a := arena{address: s.start + uint64(offset), state: data[offset:], key: mainArena}
			if a.hasEmptyLastBin() && (a.next() == a.address || hasFirstHeap(all, a.next())) {
				return a, true
			}
		}
	}
	return arena{}, false
}

// readRing follows the arenas' links from the main one. It gives nothing unless they lead back to it.
func readRing(m memory, all heaps, main arena) []arena {
	arenas := []arena{main}
	for len(arenas) <= maxArenas {
		next := arenas[len(arenas)-1].next()
		if next == main.address {
			return arenas
		}
		a := arena{address: next, state: make([]byte, stateSize), key: next}
		if !hasFirstHeap(all, next) || !m.read(a.state, next) || !a.hasEmptyLastBin() {
			break
		}
		arenas = append(arenas, a)
	}
	return nil
}
