package allocator

import (
	"encoding/binary"
	"io"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/memkiller/memkiller/internal/process"
)

const (
	fakePage     = 4096
	fakeBreak    = 0x5500_0000_0000
	fakeHeaps    = 0x7e00_0000_0000
	fakeLibcData = 0x7f00_0000_0000
	fakeMain     = fakeLibcData + 0xc60
	fakeHeapInfo = 48
)

// fakeProcess is an address space that is laid out as glibc would. What was never written is zero, and resident.
type fakeProcess struct {
	mappings   []*procfs.ProcMap
	words      map[uint64]uint64
	absent     []span
	executable string
	// arenas begins with the main one.
	arenas []uint64
	// unused is where each arena's next chunk goes.
	unused map[uint64]uint64
	heaps  uint64
	// unwritten is how much is in the pagemap and not in the process's size.
	unwritten uint64

	reads, absentReads int
}

// newFakeProcess has only used the main arena, whose heap has 64 MiB.
func newFakeProcess() *fakeProcess {
	p := &fakeProcess{words: map[uint64]uint64{}, unused: map[uint64]uint64{fakeMain: fakeBreak}}
	p.mapData(span{fakeBreak, fakeBreak + heapAlignment}, "[heap]", 0)
	p.mapData(span{fakeHeaps, fakeHeaps}, "", 0)
	p.mapData(span{fakeLibcData, fakeLibcData + 2*fakePage}, "/lib/libc.so.6", 1)
	p.mapCode("/lib/libc.so.6")
	p.linkArena(fakeMain)
	return p
}

func (p *fakeProcess) mapData(s span, path string, inode uint64) {
	p.mappings = append(p.mappings, &procfs.ProcMap{
		StartAddr: uintptr(s.start), EndAddr: uintptr(s.end), Pathname: path, Inode: inode,
		Perms: &procfs.ProcMapPermissions{Write: true, Private: true},
	})
}

func (p *fakeProcess) mapCode(path string) {
	p.mappings = append(p.mappings, &procfs.ProcMap{Pathname: path, Perms: &procfs.ProcMapPermissions{Execute: true}})
}

func binAt(arena, number uint64) uint64 { return arena + stateTop + (number-1)*16 }

func (p *fakeProcess) linkArena(arena uint64) {
	for number := uint64(1); number <= lastBin; number++ {
		bin := binAt(arena, number)
		p.words[bin+chunkForward], p.words[bin+chunkBack] = bin, bin
	}
	p.words[arena+stateNext] = fakeMain
	if len(p.arenas) > 0 {
		p.words[p.arenas[len(p.arenas)-1]+stateNext] = arena
	}
	p.arenas = append(p.arenas, arena)
}

func (p *fakeProcess) addArena() uint64 {
	arena := fakeHeaps + p.heaps*heapAlignment + fakeHeapInfo
	p.addHeap(arena)
	p.linkArena(arena)
	return arena
}

// addHeap adds a full heap, so all of them are one mapping.
func (p *fakeProcess) addHeap(arena uint64) {
	start := fakeHeaps + p.heaps*heapAlignment
	p.words[start+heapArena], p.words[start+heapSize], p.words[start+heapMapped] = arena, heapAlignment, heapAlignment
	p.unused[arena] = start + fakePage
	p.heaps++
	p.mappings[1].EndAddr += heapAlignment
}

func (p *fakeProcess) addChunk(arena, size uint64) uint64 {
	chunk := p.unused[arena]
	p.unused[arena] += size
	p.words[chunk+chunkSize] = size | previousInUse
	return chunk
}

// addFree puts a new chunk at the end of a bin.
func (p *fakeProcess) addFree(arena, number, size uint64) {
	chunk, bin := p.addChunk(arena, size), binAt(arena, number)
	last := p.words[bin+chunkBack]
	p.words[chunk+chunkForward], p.words[chunk+chunkBack] = bin, last
	p.words[last+chunkForward], p.words[bin+chunkBack] = chunk, chunk
}

func (p *fakeProcess) isAbsent(address uint64) bool {
	for _, s := range p.absent {
		if s.start <= address && address < s.end {
			return true
		}
	}
	return false
}

// wordReader is a file that is made up a word at a time.
type wordReader func(offset uint64) uint64

func (r wordReader) ReadAt(into []byte, offset int64) (int, error) {
	for i := 0; i+wordSize <= len(into); i += wordSize {
		binary.NativeEndian.PutUint64(into[i:], r(uint64(offset)+uint64(i)))
	}
	return len(into), nil
}

func (p *fakeProcess) examine() Finding {
	contents := func(address uint64) uint64 {
		p.reads++
		if p.isAbsent(address) {
			p.absentReads++
		}
		return p.words[address]
	}
	pagemap := func(offset uint64) uint64 {
		if p.isAbsent(offset / wordSize * fakePage) {
			return 0
		}
		return pageInRAM
	}
	m := memory{mappings: p.mappings, contents: wordReader(contents), pagemap: wordReader(pagemap), pageSize: fakePage}
	size := (p.heaps+1)*heapAlignment - p.unwritten
	return examine(m, process.Memory{RSS: size, Anon: size}, func() (io.ReadCloser, error) {
		return io.NopCloser(strings.NewReader(p.executable)), nil
	})
}
