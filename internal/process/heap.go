package process

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
)

// These bits of an entry of /proc/PID/pagemap say where the page is.
const (
	pageInRAM  = 1 << 63
	pageInSwap = 1 << 62
)

// harmlessToRead is how much of a mapping may be unused, where it can be read only as a whole.
const harmlessToRead = 1 << 20

// Span is a range of addresses.
type Span struct{ Start, End int64 }

// Heap is the memory that a process has written to and that no file backs. All of it is untrusted.
type Heap struct {
	// File reads at an address. process_vm_readv would be faster, but it gives the process its own
	// copy of each page that it shares with its parent, and so takes memory that may not be there.
	*os.File
	pid int
}

// OpenHeap opens a process's heap.
func OpenHeap(id ID) (*Heap, error) {
	file, err := os.Open(path(id.PID, "mem"))
	if err != nil {
		return nil, fmt.Errorf("read the memory of process %d: %w", id.PID, err)
	}
	if !Exists(id) {
		file.Close()
		return nil, fmt.Errorf("read the memory of process %d: %w", id.PID, os.ErrProcessDone)
	}
	return &Heap{File: file, pid: id.PID}, nil
}

// InRAM lists what can be read without bringing anything in, the smallest span first.
func (h *Heap) InRAM() ([]Span, error) { return h.spans(pageInRAM) }

// WithSwap also lists what is in swap. Reading that brings it into RAM, at the process's expense.
func (h *Heap) WithSwap() ([]Span, error) { return h.spans(pageInRAM | pageInSwap) }

func (h *Heap) spans(where uint64) ([]Span, error) {
	spans, err := spansOf(h.pid, where)
	if err != nil {
		return nil, fmt.Errorf("read the memory of process %d: %w", h.pid, err)
	}
	slices.SortFunc(spans, func(a, b Span) int { return cmp.Compare(a.End-a.Start, b.End-b.Start) })
	return spans, nil
}

func spansOf(pid int, where uint64) (spans []Span, err error) {
	p, err := open(pid)
	if err != nil {
		return nil, err
	}
	mappings, err := p.ProcMaps()
	if err != nil {
		return nil, err
	}
	pagemap, err := os.Open(path(pid, "pagemap"))
	var resident map[int64]int64
	if errors.Is(err, fs.ErrNotExist) { // as under gVisor
		resident, err = residentByMapping(pid)
	}
	if err != nil {
		return nil, err
	}
	defer pagemap.Close()
	for _, m := range mappings {
		mapping := Span{int64(m.StartAddr), int64(m.EndAddr)}
		switch {
		case !m.Perms.Write || !m.Perms.Private || m.Inode != 0:
		case pagemap == nil:
			// gVisor gives the process each page that is read, and Ruby maps 400 MiB of tables that it hardly uses.
			if used := resident[mapping.Start]; mapping.End-mapping.Start-used <= max(used, harmlessToRead) {
				spans = append(spans, mapping)
			}
		default:
			if spans, err = appendSpans(spans, pagemap, where, mapping); err != nil {
				return nil, err
			}
		}
	}
	return spans, nil
}

// residentByMapping gives the bytes in RAM by the address at which each mapping starts.
func residentByMapping(pid int) (map[int64]int64, error) {
	smaps, err := os.ReadFile(path(pid, "smaps"))
	resident := map[int64]int64{}
	var start int64
	for line := range strings.Lines(string(smaps)) {
		if size, found := strings.CutPrefix(line, "Rss:"); found {
			resident[start] = int64(number(strings.Trim(size, " kB\n"))) << 10
		} else if address, _, found := strings.Cut(line, "-"); found {
			start, _ = strconv.ParseInt(address, 16, 64) // one that is too large is the kernel's
		}
	}
	return resident, err
}

func appendSpans(spans []Span, pagemap *os.File, where uint64, mapping Span) ([]Span, error) {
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
			case binary.NativeEndian.Uint64(entry)&where == 0:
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
