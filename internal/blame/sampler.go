package blame

import (
	"hash/maphash"
	"math/rand/v2"
)

const (
	// maxSamples bounds both the memory and the time of one sweep.
	maxSamples = 4096
	wordSize   = 8
	// finestCell is log2 of the least address space that one sample stands for.
	finestCell = 14
)

// region is a half-open range of a worker's addresses.
type region struct{ start, end uint64 }

// residency is what the page tables say about an address.
type residency uint8

const (
	absent residency = iota
	// untouchable pages exist, but are swapped out, shared with a forked
	// process, or the kernel's zero page. Nobody has just written them.
	untouchable
	private
)

// addressSpace is a worker's memory, as far as the sampler needs it.
type addressSpace interface {
	// regions lists the anonymous writable mappings in order. The result is valid until the next call.
	regions() ([]region, error)
	residency(address uint64) residency
	// words reads the word at each address into out, and 0 where nothing is mapped.
	words(addresses, out []uint64) error
}

// sample is one watched word of a worker.
type sample struct {
	address uint64
	// digest is 0 for a blank word, else a keyed hash: the worker's data is never kept.
	digest   uint32
	resident bool
	// filler is one byte repeated. Its next writer may well write the same, unseen.
	filler bool
	// written is the sweep that saw the word change last; 0 is before the session.
	written uint32
}

// sampler watches one word in each cell of a worker's address space and
// remembers when it last changed.
type sampler struct {
	space   addressSpace
	salt    uint64
	key     maphash.Seed
	cell    uint // log2 of a cell's size
	sweeps  uint32
	samples []sample

	// Scratch space, kept so that a sweep allocates nothing.
	spare            []sample
	due              []int
	addresses, words []uint64
}

func newSampler(space addressSpace) *sampler {
	return &sampler{
		space: space,
		salt:  rand.Uint64(),
		key:   maphash.MakeSeed(),
		cell:  finestCell,
	} //nolint:gosec // Spreads samples; guards nothing.
}

// weight is the number of bytes that one sample stands for.
func (s *sampler) weight() uint64 { return 1 << s.cell }

// change is what one sweep found, in bytes since the previous one.
type change struct {
	// sweep counts from 0. The first has nothing to compare with.
	sweep uint32
	// gained is the part of written that was not resident before.
	written, gained uint64
}

// sweep looks at every sample once.
func (s *sampler) sweep() (change, error) {
	regions, err := s.space.regions()
	if err != nil {
		return change{}, err
	}
	s.place(regions)
	s.choose()
	s.words = append(s.words[:0], s.addresses...)
	defer clear(s.words)
	if err := s.space.words(s.addresses, s.words); err != nil {
		return change{}, err
	}
	found := change{sweep: s.sweeps}
	s.sweeps++
	for i, index := range s.due {
		seen, word := &s.samples[index], s.words[i]
		digest := s.digest(word)
		switch {
		case !seen.resident:
			found.gained += s.weight()
		case digest == seen.digest:
			continue
		case digest == 0 && s.space.residency(seen.address) != private:
			// Given back to the kernel since the last sweep.
			*seen = sample{address: seen.address}
			continue
		}
		found.written += s.weight()
		*seen = sample{address: seen.address, digest: digest, resident: true, filler: isFiller(word), written: found.sweep}
	}
	return found, nil
}

func isFiller(word uint64) bool { return word>>8 == word>>56*0x01010101010101 }

// choose lists the samples to read. Reading alone cannot tell a blank word
// from a missing page, and would fault the page in, so for those the page
// tables are asked first.
func (s *sampler) choose() {
	s.due, s.addresses = s.due[:0], s.addresses[:0]
	for i := range s.samples {
		seen := &s.samples[i]
		if seen.digest == 0 {
			state := s.space.residency(seen.address)
			if state == absent {
				*seen = sample{address: seen.address}
			}
			if state != private {
				continue
			}
		}
		s.due, s.addresses = append(s.due, i), append(s.addresses, seen.address)
	}
}

// digest leaves out the word's low byte. Ruby keeps an object's age there and
// glibc a neighbour's state, and both change long after the owner wrote it.
func (s *sampler) digest(word uint64) uint32 {
	if word>>8 == 0 {
		return 0
	}
	return uint32(maphash.Comparable(s.key, word>>8)) | 1 //nolint:gosec // Half the hash is enough.
}

// place makes the samples match the regions, keeping those that are still
// mapped. Cells double until the samples fit.
func (s *sampler) place(regions []region) {
	for !s.tryPlace(regions) {
		s.cell++
	}
	s.samples, s.spare = s.spare, s.samples
}

func (s *sampler) tryPlace(regions []region) bool {
	s.spare = s.spare[:0]
	old := s.samples
	for _, r := range regions {
		for cell := r.start >> s.cell; cell <= (r.end-1)>>s.cell; cell++ {
			address := s.pick(cell)
			if address < r.start || address >= r.end {
				continue
			}
			if len(s.spare) == maxSamples {
				return false
			}
			for len(old) > 0 && old[0].address < address {
				old = old[1:]
			}
			if len(old) > 0 && old[0].address == address {
				s.spare = append(s.spare, old[0])
			} else {
				s.spare = append(s.spare, sample{address: address})
			}
		}
	}
	return true
}

// pick returns a cell's sampled address. A cell inherits the address of one of
// its halves, so the samples that survive a doubling keep their history.
func (s *sampler) pick(cell uint64) uint64 {
	for level := s.cell; level > finestCell; level-- {
		cell = cell<<1 | s.scatter(cell, level)&1
	}
	return cell<<finestCell | s.scatter(cell, finestCell)%(1<<finestCell)&^(wordSize-1)
}

func (s *sampler) scatter(cell uint64, level uint) uint64 {
	return rand.NewPCG(s.salt+uint64(level), cell).Uint64()
}

// remains is the memory that changed in one sweep and not since.
type remains struct{ bytes, filler uint64 }

// kept returns what remains of each sweep.
func (s *sampler) kept() map[uint32]remains {
	kept := make(map[uint32]remains)
	for _, seen := range s.samples {
		if seen.written == 0 {
			continue
		}
		r := kept[seen.written]
		r.bytes += s.weight()
		if seen.filler {
			r.filler += s.weight()
		}
		kept[seen.written] = r
	}
	return kept
}
