package rubystack

import "math/bits"

// The index of a line table gives the rank of a position in the code: how many entries begin at or before it.
// The ranks of the first positions are stored as they are. Each later position has one bit, in blocks that
// also store the rank at their own start and at the start of each of their words.
const (
	directPositions = 54
	directPerWord   = 9
	directRankBits  = 7
	directSize      = directPositions / directPerWord * wordSize

	blockPositions = 512
	blockRank      = 0
	blockWordRanks = 8
	blockBits      = 16
	blockSize      = 80
	wordRankBits   = 9
	wordBits       = 64
)

// lineTable is an iseq's insns_info.
type lineTable struct{ entries, count, index uint64 }

// instruction is what a line table says of a position.
type instruction struct {
	line    int
	returns bool
}

func (m *memory) instructionAt(table lineTable, position uint64) (instruction, error) {
	rank, err := m.rank(table, position)
	if err != nil {
		return instruction{}, err
	}
	if rank == 0 || rank > table.count {
		return instruction{}, errMismatch
	}
	entry, err := m.read(table.entries+(rank-1)*entrySize, entrySize)
	if err != nil {
		return instruction{}, err
	}
	// eval accepts a negative line.
	line := max(int(int32(entry.half(entryLine))), 0)
	return instruction{line: line, returns: entry.half(entryEvents)&returnEvents != 0}, nil
}

func (m *memory) rank(table lineTable, position uint64) (uint64, error) {
	if table.count == 1 {
		return 1, nil
	}
	if position < directPositions {
		ranks, err := m.word(table.index + position/directPerWord*wordSize)
		return packed(ranks, position%directPerWord, directRankBits), err
	}
	position -= directPositions
	block, err := m.read(table.index+directSize+position/blockPositions*blockSize, blockSize)
	if err != nil {
		return 0, err
	}
	word, bit := position%blockPositions/wordBits, position%wordBits
	rank := uint64(block.half(blockRank))
	if word > 0 {
		rank += packed(block.word(blockWordRanks), word-1, wordRankBits)
	}
	upToBit := block.word(blockBits+word*wordSize) & (2<<bit - 1)
	return rank + uint64(bits.OnesCount64(upToBit)), nil
}

// packed takes one of the numbers of equal width that a word holds, counting from its low end.
func packed(word, index, width uint64) uint64 { return word >> (index * width) & (1<<width - 1) }
