package rubystack

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/memkiller/memkiller/internal/display"
)

const (
	maxProgramHeaders = 64
	maxDynamicEntries = 256
	maxHashChain      = 256
	maxConstantBytes  = 64
)

// image is a program or a library as it is loaded. Its symbols are read from memory, since its file may have
// been replaced by an upgrade, or by something that is not safe to open.
type image struct {
	*memory
	bias                 uint64 // what loading added to the file's addresses
	symbols, names, hash uint64
	writable             []elf.Prog64
}

func loadedImage(m *memory, start uint64) (*image, error) {
	var header elf.Header64
	if err := m.decode(start, &header); err != nil {
		return nil, err
	}
	machine := elf.Machine(header.Machine)
	if !bytes.HasPrefix(header.Ident[:], []byte(elf.ELFMAG)) || elf.Class(header.Ident[elf.EI_CLASS]) != elf.ELFCLASS64 ||
		machine != elf.EM_X86_64 && machine != elf.EM_AARCH64 {
		return nil, errMismatch
	}
	segments := make([]elf.Prog64, min(header.Phnum, maxProgramHeaders))
	if err := m.decode(start+header.Phoff, segments); err != nil {
		return nil, err
	}
	im := &image{memory: m}
	var dynamic elf.Prog64
	for _, segment := range segments {
		kind := elf.ProgType(segment.Type)
		if kind == elf.PT_DYNAMIC {
			dynamic = segment
		}
		if kind == elf.PT_LOAD && segment.Off == 0 {
			im.bias = start - segment.Vaddr
		}
		if kind == elf.PT_LOAD && elf.ProgFlag(segment.Flags)&elf.PF_W != 0 {
			im.writable = append(im.writable, segment)
		}
	}
	return im, im.findTables(dynamic)
}

func (im *image) findTables(dynamic elf.Prog64) error {
	entries := make([]elf.Dyn64, min(dynamic.Memsz/uint64(binary.Size(elf.Dyn64{})), maxDynamicEntries))
	if err := im.decode(im.bias+dynamic.Vaddr, entries); err != nil {
		return err
	}
	for _, entry := range entries {
		// glibc adds the bias to these entries when it loads the file, and musl does not.
		address := entry.Val
		if address < im.bias {
			address += im.bias
		}
		switch elf.DynTag(entry.Tag) {
		case elf.DT_SYMTAB:
			im.symbols = address
		case elf.DT_STRTAB:
			im.names = address
		case elf.DT_GNU_HASH:
			im.hash = address
		}
	}
	return nil
}

// symbol looks a name up in the GNU hash table. It gives errMismatch if the image does not define it.
func (im *image) symbol(name string) (elf.Sym64, error) {
	const hashSize, endOfChain = 4, 1
	var table struct{ Buckets, FirstSymbol, FilterWords, FilterShift uint32 }
	if err := im.decode(im.hash, &table); err != nil {
		return elf.Sym64{}, err
	}
	buckets := im.hash + uint64(binary.Size(table)) + uint64(table.FilterWords)*wordSize
	chains := buckets + uint64(table.Buckets)*hashSize
	hash := gnuHash(name)
	var index uint32
	if err := im.decode(buckets+uint64(hash%max(table.Buckets, 1))*hashSize, &index); err != nil {
		return elf.Sym64{}, err
	}
	for step := 0; step < maxHashChain && index >= table.FirstSymbol; step, index = step+1, index+1 {
		var link uint32
		if err := im.decode(chains+uint64(index-table.FirstSymbol)*hashSize, &link); err != nil {
			return elf.Sym64{}, err
		}
		if link|endOfChain == hash|endOfChain {
			if symbol, err := im.symbolIfNamed(index, name); !errors.Is(err, errMismatch) {
				return symbol, err
			}
		}
		if link&endOfChain != 0 {
			break
		}
	}
	return elf.Sym64{}, errMismatch
}

func (im *image) symbolIfNamed(index uint32, name string) (symbol elf.Sym64, err error) {
	if err := im.decode(im.symbols+uint64(index)*elf.Sym64Size, &symbol); err != nil {
		return symbol, err
	}
	actual, err := im.read(im.names+uint64(symbol.Name), uint64(len(name)+1))
	if err == nil && (string(actual) != name+"\x00" || elf.SectionIndex(symbol.Shndx) == elf.SHN_UNDEF) {
		err = errMismatch
	}
	symbol.Value += im.bias
	return symbol, err
}

func gnuHash(name string) uint32 {
	const seed, factor = 5381, 33
	hash := uint32(seed)
	for _, c := range []byte(name) {
		hash = hash*factor + uint32(c)
	}
	return hash
}

// constant reads an exported C string.
func (im *image) constant(name string) (string, error) {
	symbol, err := im.symbol(name)
	if err != nil {
		return "", err
	}
	text, err := im.read(symbol.Value, min(symbol.Size, maxConstantBytes))
	text, _, _ = bytes.Cut(text, []byte{0})
	return display.Clean(string(text)), err
}

// variablesAround reads the image's global variables within reach of one of them, the nearest first.
func (im *image) variablesAround(address, reach uint64) ([]uint64, error) {
	i := slices.IndexFunc(im.writable, func(s elf.Prog64) bool { return address-im.bias-s.Vaddr < s.Memsz })
	if i < 0 {
		return nil, errMismatch
	}
	offset := address - im.bias - im.writable[i].Vaddr
	before, after := min(offset, reach)&^(wordSize-1), min(im.writable[i].Memsz-offset, reach)&^(wordSize-1)
	data, err := im.read(address-before, before+after)
	if err != nil {
		return nil, err
	}
	values := make([]uint64, 0, len(data)/wordSize)
	for distance := uint64(0); distance < max(before, after); distance += wordSize {
		if distance < before {
			values = append(values, data.word(before-distance-wordSize))
		}
		if distance < after {
			values = append(values, data.word(before+distance))
		}
	}
	return values, nil
}
