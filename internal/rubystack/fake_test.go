package rubystack

import (
	"debug/elf"
	"encoding/binary"
	"syscall"
)

const fakeBase = 0x10000

// fakeMemory is an address space with one mapping, at fakeBase.
type fakeMemory []byte

func (m fakeMemory) ReadAt(p []byte, address int64) (int, error) {
	if address < fakeBase || address-fakeBase > int64(len(m)-len(p)) {
		return 0, syscall.EIO
	}
	return copy(p, m[address-fakeBase:]), nil
}

func (m *fakeMemory) allocate(size int) uint64 {
	address := fakeBase + uint64(len(*m))
	*m = append(*m, make([]byte, (size+wordSize-1)&^(wordSize-1))...)
	return address
}

func (m *fakeMemory) put(address uint64, values ...any) {
	for _, value := range values {
		n, err := binary.Encode((*m)[address-fakeBase:], binary.LittleEndian, value)
		if err != nil {
			panic(err)
		}
		address += uint64(n)
	}
}

func (m *fakeMemory) add(value any) uint64 {
	address := m.allocate(binary.Size(value))
	m.put(address, value)
	return address
}

// fakeRuby has the layout of Ruby 3.4, and a main thread that is in line 11 of "work", called from line 20.
type fakeRuby struct {
	fakeMemory
	vm, thread, context, innermost, iseq, path, code uint64
}

var fakeFrames = []Frame{{"/app/job.rb", 11, "work"}, {"/app/job.rb", 20, "<main>"}}

func newFakeRuby(version string) *fakeRuby {
	f, l := &fakeRuby{}, layouts["3.4"]
	variables := f.addLibrary(version)
	ractor := f.allocate(2 * wordSize)
	f.vm, f.thread, f.context = f.allocate(vmMainThread+wordSize), f.allocate(480), f.allocate(contextThread+wordSize)
	f.put(variables, ractor, f.vm)
	f.put(f.vm+vmMainRactor, ractor, f.thread)
	f.put(f.thread, ractor, ractor, uint64(0), ractor, f.vm, f.allocate(120), f.context)
	f.put(f.thread+l.threadName+wordSize, f.addString("processor"))

	const frames = 4
	f.innermost = f.allocate(int(frames * l.frameSize))
	f.put(f.context, f.innermost, frames*l.frameSize/wordSize, f.innermost)
	f.put(f.context+contextThread, f.thread)
	f.path = f.addString("/app/job.rb")
	f.iseq, f.code = f.addIseq("work", 10)
	f.put(f.innermost, f.code+2*wordSize, uint64(0), f.iseq)
	// The frame between the two is that of a C method.
	main, code := f.addIseq("<main>", 20)
	f.put(f.innermost+2*l.frameSize, code+wordSize, uint64(0), main)
	return f
}

// addLibrary adds an ELF image whose symbols are all in one bucket. It gives the address of two variables.
func (f *fakeRuby) addLibrary(version string) (variables uint64) {
	header, segments := f.allocate(binary.Size(elf.Header64{})), f.allocate(2*binary.Size(elf.Prog64{}))
	variables = f.allocate(3 * wordSize)
	symbols, names, hash := []elf.Sym64{{}}, []byte{0}, []uint32{1, 1, 0, 0, 1}
	export := func(name string, address uint64, size int) {
		symbol := elf.Sym64{Name: uint32(len(names)), Shndx: 1, Value: address - fakeBase, Size: uint64(size)}
		symbols = append(symbols, symbol)
		names, hash = append(names, name+"\x00"...), append(hash, gnuHash(name)&^1)
	}
	export("ruby_version", f.add([]byte(version)), len(version))
	export("ruby_platform", f.add([]byte("linux")), len("linux"))
	export("rb_cThread", variables+2*wordSize, wordSize)
	hash[len(hash)-1] |= 1
	// One entry is as musl leaves it, and the others are as glibc does.
	entries := []elf.Dyn64{
		{Tag: int64(elf.DT_SYMTAB), Val: f.add(symbols) - fakeBase},
		{Tag: int64(elf.DT_STRTAB), Val: f.add(names)},
		{Tag: int64(elf.DT_GNU_HASH), Val: f.add(hash)},
	}
	dynamic := f.add(entries)
	f.put(header, elf.Header64{
		Ident:   [elf.EI_NIDENT]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64)},
		Machine: uint16(elf.EM_AARCH64), Phoff: segments - fakeBase, Phnum: 2,
	})
	f.put(segments,
		elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_W), Memsz: uint64(len(f.fakeMemory))},
		elf.Prog64{Type: uint32(elf.PT_DYNAMIC), Vaddr: dynamic - fakeBase, Memsz: uint64(binary.Size(entries))})
	return variables
}

func (f *fakeRuby) addString(text string) uint64 {
	return f.add([]uint64{typeString | stringNotEmbedded, 0, uint64(len(text)), f.add([]byte(text)), 0})
}

// addIseq adds code of two instructions, on two lines.
func (f *fakeRuby) addIseq(label string, firstLine uint32) (iseq, code uint64) {
	code = f.allocate(2 * wordSize)
	body, lines := f.allocate(160), layouts["3.4"].bodyLines
	f.put(body+bodyCodeWords, uint32(2), code)
	f.put(body+bodyPath, f.add([]uint64{typeArray | arrayIsEmbedded, 0, f.path, f.path, 0}), uint64(0), f.addString(label))
	f.put(body+lines+linesEntries, f.add([]uint32{firstLine, 0, 0, firstLine + 1, 0, 0}))
	f.put(body+lines+linesCount, uint64(2), f.add(uint64(1|2<<directRankBits)))
	return f.add([]uint64{iseqTag, 0, body, 0, 0}), code
}
