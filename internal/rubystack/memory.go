package rubystack

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
	"os"
	"syscall"
)

const (
	// readBudget is how many bytes one call may read, which bounds its time and its allocations.
	readBudget = 32 << 20
	// leastReadCost is what a small read is charged, since it still takes a system call.
	leastReadCost = 128
	// lowestAddress spares a system call for nil, false and other values that are no pointers.
	lowestAddress = 4096
)

var (
	// errMismatch means that a check failed: the layout is another, or the memory changed during the reading.
	errMismatch = errors.New("its memory does not hold what was expected")
	errTooMuch  = errors.New("there is too much to read")
)

// memory is the memory of a process for the length of one call.
type memory struct {
	file  io.ReaderAt
	spent uint64
}

// record is a copy of the start of a struct.
type record []byte

func (r record) word(offset uint64) uint64 { return binary.LittleEndian.Uint64(r[offset:]) }
func (r record) half(offset uint64) uint32 { return binary.LittleEndian.Uint32(r[offset:]) }

func (m *memory) read(address, size uint64) (record, error) {
	m.spent += min(max(size, leastReadCost), readBudget+1)
	if m.spent > readBudget {
		return nil, errTooMuch
	}
	if address < lowestAddress || address > math.MaxInt64-size {
		return nil, errMismatch
	}
	data := make(record, size)
	switch _, err := m.file.ReadAt(data, int64(address)); {
	case err == nil:
		return data, nil
	case errors.Is(err, syscall.EIO):
		return nil, errMismatch
	case errors.Is(err, io.EOF):
		return nil, os.ErrProcessDone
	default:
		return nil, err
	}
}

func (m *memory) word(address uint64) (uint64, error) {
	data, err := m.read(address, wordSize)
	if err != nil {
		return 0, err
	}
	return data.word(0), nil
}

// decode fills a value, or a slice of values, of fixed size.
func (m *memory) decode(address uint64, into any) error {
	data, err := m.read(address, uint64(binary.Size(into)))
	if err != nil {
		return err
	}
	_, err = binary.Decode(data, binary.LittleEndian, into)
	return err
}

// retry repeats a reading that the process may have disturbed.
func retry[T any](read func() (T, error)) (result T, err error) {
	const attempts = 8
	for range attempts {
		if result, err = read(); !errors.Is(err, errMismatch) {
			break
		}
	}
	return result, err
}
