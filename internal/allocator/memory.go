package allocator

import (
	"encoding/binary"
	"io"
	"slices"

	"github.com/prometheus/procfs"
)

const (
	wordSize = 8
	// pageInRAM is a bit of an entry of /proc/PID/pagemap.
	pageInRAM = 1 << 63
)

// memory is the address space of a process that keeps running. Its contents are untrusted, and may change at any time.
type memory struct {
	mappings          []*procfs.ProcMap
	contents, pagemap io.ReaderAt
	pageSize          uint64
}

// span is a range of addresses.
type span struct{ start, end uint64 }

func spanOf(mapping *procfs.ProcMap) span {
	return span{uint64(mapping.StartAddr), uint64(mapping.EndAddr)}
}

func word(data []byte, offset uint64) uint64 { return binary.NativeEndian.Uint64(data[offset:]) }

func (m memory) read(into []byte, address uint64) bool {
	_, err := m.contents.ReadAt(into, int64(address))
	return err == nil
}

// pagesInRAM says of each page of a span whether it is resident. One that cannot be looked up is not.
func (m memory) pagesInRAM(s span) []bool {
	pages := make([]bool, (s.end-s.start+m.pageSize-1)/m.pageSize)
	buffer := make([]byte, min(len(pages), 4096)*wordSize)
	offset := int64(s.start / m.pageSize * wordSize)
	for batch := range slices.Chunk(pages, 4096) {
		entries := buffer[:len(batch)*wordSize]
		if _, err := m.pagemap.ReadAt(entries, offset); err != nil {
			break
		}
		for i := range batch {
			batch[i] = word(entries, uint64(i)*wordSize)&pageInRAM != 0
		}
		offset += int64(len(entries))
	}
	return pages
}
