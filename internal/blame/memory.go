package blame

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// errExited reports that a watched worker is gone.
var errExited = errors.New("the worker has exited")

// The bits of a /proc/PID/pagemap entry.
const (
	pageExclusive = 1 << 56
	pageSwapped   = 1 << 62
	pagePresent   = 1 << 63
)

// maxVectors is the kernel's limit for one process_vm_readv.
const maxVectors = 1024

// memory is a live worker's address space. It only ever reads, and never stops
// the worker. The open files belong to the process and not to its number, so a
// reused pid reads as an exit.
type memory struct {
	pid                  int
	maps, pagemap, statm *os.File
	pageSize             uint64

	lines   *bufio.Reader
	found   []region
	vectors []unix.RemoteIovec
}

func openMemory(pid int) (*memory, error) {
	dir, err := os.OpenRoot("/proc/" + strconv.Itoa(pid))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	m := &memory{
		pid:      pid,
		pageSize: uint64(os.Getpagesize()),
		lines:    bufio.NewReaderSize(nil, 16<<10),
	} //nolint:gosec // A page size is positive.
	for name, file := range map[string]**os.File{"maps": &m.maps, "pagemap": &m.pagemap, "statm": &m.statm} {
		if *file, err = dir.Open(name); err != nil {
			m.close()
			return nil, err
		}
	}
	return m, nil
}

func (m *memory) close() {
	for _, file := range []*os.File{m.maps, m.pagemap, m.statm} {
		if file != nil {
			_ = file.Close()
		}
	}
}

// regions parses maps in place, because it runs five times a second on a file
// of thousands of lines.
func (m *memory) regions() ([]region, error) {
	if _, err := m.maps.Seek(0, io.SeekStart); err != nil {
		return nil, exitOr(err)
	}
	m.lines.Reset(m.maps)
	m.found = m.found[:0]
	for {
		line, err := m.lines.ReadSlice('\n')
		switch {
		case errors.Is(err, io.EOF) && len(m.found) == 0:
			return nil, errExited
		case errors.Is(err, io.EOF):
			return m.found, nil
		case err != nil && !errors.Is(err, bufio.ErrBufferFull):
			return nil, exitOr(err)
		}
		r, ok := parseHeapRegion(line)
		if !ok {
			continue
		}
		// The worker maps and unmaps while the file is read, so lines can overlap.
		if last := len(m.found) - 1; last >= 0 && r.start <= m.found[last].end {
			m.found[last].end = max(m.found[last].end, r.end)
		} else {
			m.found = append(m.found, r)
		}
	}
}

// parseHeapRegion accepts a line of maps that is private, writable and backed by no file.
func parseHeapRegion(line []byte) (region, bool) {
	span, rest, _ := bytes.Cut(line, []byte(" "))
	if !bytes.HasPrefix(rest, []byte("rw-p 00000000 00:00 0 ")) {
		return region{}, false
	}
	from, to, _ := bytes.Cut(span, []byte("-"))
	start, startErr := strconv.ParseUint(string(from), 16, 64)
	end, endErr := strconv.ParseUint(string(to), 16, 64)
	return region{start, end}, startErr == nil && endErr == nil && start < end
}

func (m *memory) residency(address uint64) residency {
	var raw [8]byte
	if n, _ := unix.Pread(int(m.pagemap.Fd()), raw[:], int64(address/m.pageSize*8)); n != len(raw) { //nolint:gosec // A page's index fits.
		return absent
	}
	switch entry := binary.NativeEndian.Uint64(raw[:]); {
	case entry&pagePresent != 0 && entry&pageExclusive != 0:
		return private
	case entry&(pagePresent|pageSwapped) != 0:
		return untouchable
	}
	return absent
}

func (m *memory) words(addresses, out []uint64) error {
	m.vectors = m.vectors[:0]
	for _, address := range addresses {
		m.vectors = append(m.vectors, unix.RemoteIovec{Base: uintptr(address), Len: wordSize})
	}
	for done := 0; done < len(addresses); {
		count := min(len(addresses)-done, maxVectors)
		local := unix.Iovec{Base: (*byte)(unsafe.Pointer(&out[done]))} //nolint:gosec // The kernel fills out[done:done+count].
		local.SetLen(count * wordSize)
		n, err := unix.ProcessVMReadv(m.pid, []unix.Iovec{local}, m.vectors[done:done+count], 0)
		if err != nil && !errors.Is(err, unix.EFAULT) {
			return exitOr(fmt.Errorf("process_vm_readv: %w", err))
		}
		read := max(n, 0) / wordSize
		done += read
		if read < count {
			// The call stops at an address that was unmapped a moment ago.
			out[done] = 0
			done++
		}
	}
	return nil
}

// anonymous returns the worker's resident memory that no file backs.
func (m *memory) anonymous() (uint64, error) {
	var raw [128]byte
	n, err := m.statm.ReadAt(raw[:], 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return 0, exitOr(err)
	}
	var size, resident, shared uint64
	if _, err := fmt.Sscan(string(raw[:n]), &size, &resident, &shared); err != nil {
		return 0, fmt.Errorf("parse statm: %w", err)
	}
	if size == 0 {
		return 0, errExited
	}
	return (resident - shared) * m.pageSize, nil
}

func exitOr(err error) error {
	if errors.Is(err, unix.ESRCH) {
		return errExited
	}
	return err
}
