package allocator

import "sort"

// Every arena but the main one consists of heaps, each of which begins with a heap_info.
const (
	// heapAlignment is also the most that one heap holds.
	heapAlignment = 64 * mib
	// These are offsets in heap_info.
	heapArena, heapSize, heapMapped = 0, 16, 24
	// maxHeapInfo is the most by which an arena's state follows the start of its first heap. It is 48 since glibc 2.35.
	maxHeapInfo = 64
)

const (
	// maxCandidates bounds the search for heaps. It covers 1 TiB of writable mappings.
	maxCandidates = 1 << 14
	// maxHeapBytes bounds the pages that are looked up, at one byte of the agent's memory each.
	maxHeapBytes = 32 << 30
	// mainArena stands for the arena that owns the [heap] mapping, whose address no heap_info gives.
	mainArena = 0
)

// heap is a range of memory that belongs to one arena.
type heap struct {
	span
	arena    uint64
	inRAM    []bool
	pageSize uint64
}

// heaps are in the order of their addresses.
type heaps []heap

func findHeaps(m memory) heaps {
	var found heaps
	var total uint64
	for _, h := range locateHeaps(m) {
		total += h.end - h.start
		if total > maxHeapBytes {
			break
		}
		h.inRAM, h.pageSize = m.pagesInRAM(h.span), m.pageSize
		found = append(found, h)
	}
	return found
}

func locateHeaps(m memory) (found heaps) {
	candidates := 0
	for _, mapping := range m.mappings {
		s := spanOf(mapping)
		switch last := len(found) - 1; {
		case !mapping.Perms.Write || !mapping.Perms.Private || mapping.Inode != 0:
		case mapping.Pathname != "[heap]":
			// The kernel shows a full heap and the next as one mapping.
			start := (s.start + heapAlignment - 1) / heapAlignment * heapAlignment
			for ; start < s.end && candidates < maxCandidates; start += heapAlignment {
				candidates++
				if arena, size, ok := readHeapInfo(m, start); ok {
					found = append(found, heap{span: span{start, start + size}, arena: arena})
				}
			}
		case last >= 0 && found[last].arena == mainArena && found[last].end == s.start:
			// What a forked child adds is a mapping of its own, and a chunk may lie across both.
			found[last].end = s.end
		default:
			found = append(found, heap{span: s, arena: mainArena})
		}
	}
	return found
}

func readHeapInfo(m memory, start uint64) (arena, size uint64, ok bool) {
	var info [heapMapped + wordSize]byte
	if !m.pagesInRAM(span{start, start + 1})[0] || !m.read(info[:], start) {
		return 0, 0, false
	}
	arena, size, mapped := word(info[:], heapArena), word(info[:], heapSize), word(info[:], heapMapped)
	offset := arena % heapAlignment
	return arena, size, offset >= uint64(len(info)) && offset <= maxHeapInfo &&
		size > 0 && size%m.pageSize == 0 && size <= mapped && mapped <= heapAlignment
}

// at finds the heap that holds an address, or nil.
func (all heaps) at(address uint64) *heap {
	i := sort.Search(len(all), func(i int) bool { return all[i].end > address })
	if i == len(all) || address < all[i].start {
		return nil
	}
	return &all[i]
}

// resident counts the bytes of a span that are in this heap and in RAM.
func (h *heap) resident(s span) (bytes uint64) {
	end := min(s.end, h.end)
	for address := max(s.start, h.start); address < end; {
		page := (address - h.start) / h.pageSize
		next := min(h.start+(page+1)*h.pageSize, end)
		if h.inRAM[page] {
			bytes += next - address
		}
		address = next
	}
	return bytes
}
