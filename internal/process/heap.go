package process

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"os"
	"slices"
)

// pagePresent is the bit of an entry of /proc/PID/pagemap that says that the page is in RAM.
const pagePresent = 1 << 63

// Span is a range of addresses.
type Span struct{ Start, End int64 }

// Heap is the memory that a process has written to and that no file backs. All of it is untrusted.
type Heap struct {
	// File reads at an address. process_vm_readv would be faster, but it gives the process its own
	// copy of each page that it shares with its parent, and so takes memory that may not be there.
	*os.File
	// Spans has only what is in RAM, since reading the rest would bring it in. The smallest comes first.
	Spans []Span
}

// OpenHeap opens a process's heap.
func OpenHeap(id ID) (_ *Heap, err error) {
	heap := new(Heap)
	if heap.File, err = os.Open(path(id.PID, "mem")); err != nil {
		return nil, fmt.Errorf("read the memory of process %d: %w", id.PID, err)
	}
	heap.Spans, err = presentSpans(id.PID)
	if info, statErr := Stat(id.PID); statErr != nil || info.ID != id {
		err = os.ErrProcessDone
	}
	if err != nil {
		heap.Close()
		return nil, fmt.Errorf("read the memory of process %d: %w", id.PID, err)
	}
	slices.SortFunc(heap.Spans, func(a, b Span) int { return cmp.Compare(a.End-a.Start, b.End-b.Start) })
	return heap, nil
}

func presentSpans(pid int) (spans []Span, err error) {
	p, err := open(pid)
	if err != nil {
		return nil, err
	}
	mappings, err := p.ProcMaps()
	if err != nil {
		return nil, err
	}
	pagemap, err := os.Open(path(pid, "pagemap"))
	if err != nil {
		return nil, err
	}
	defer pagemap.Close()
	for _, m := range mappings {
		if m.Perms.Write && m.Perms.Private && m.Inode == 0 {
			if spans, err = appendPresent(spans, pagemap, Span{int64(m.StartAddr), int64(m.EndAddr)}); err != nil {
				return nil, err
			}
		}
	}
	return spans, nil
}

func appendPresent(spans []Span, pagemap *os.File, mapping Span) ([]Span, error) {
	const entrySize = 8
	var buffer [4096 * entrySize]byte
	page := int64(os.Getpagesize())
	for address := mapping.Start; address < mapping.End; {
		entries := buffer[:min(int64(len(buffer)), (mapping.End-address)/page*entrySize)]
		if _, err := pagemap.ReadAt(entries, address/page*entrySize); err != nil {
			return nil, err
		}
		for entry := range slices.Chunk(entries, entrySize) {
			switch last := len(spans) - 1; {
			case binary.NativeEndian.Uint64(entry)&pagePresent == 0:
			case last >= 0 && spans[last].End == address:
				spans[last].End += page
			default:
				spans = append(spans, Span{address, address + page})
			}
			address += page
		}
	}
	return spans, nil
}
