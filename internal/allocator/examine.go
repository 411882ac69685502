// Package allocator tells from /proc which malloc a process uses, and whether glibc's arenas explain its size.
package allocator

import (
	"fmt"
	"io"
	"os"

	"github.com/prometheus/procfs"

	"github.com/memkiller/memkiller/internal/process"
)

const (
	// minGlibcBytes is the most that glibc's malloc is taken to hold when another has replaced it.
	// A Ruby that uses it holds several times as much before it has run any code.
	minGlibcBytes = 1 * mib
	// minGlibcPercent is the share of the anonymous memory at which glibc is still named beside another allocator's
	// library. One that is loaded after libc is mapped too, but replaces nothing.
	minGlibcPercent = 50
)

// Examine reads a running process, and neither stops it nor brings its heap back from swap. It needs the right to
// trace the process. Like any reading of a process's memory, it blocks while that process is thrashing.
func Examine(pid int) (Finding, error) {
	finding, err := examinePID(pid)
	if err != nil {
		return Finding{}, fmt.Errorf("examine the allocator of process %d: %w", pid, err)
	}
	return finding, nil
}

func examinePID(pid int) (Finding, error) {
	info, err := process.Stat(pid)
	if err != nil {
		return Finding{}, err
	}
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return Finding{}, err
	}
	mappings, err := proc.ProcMaps()
	if err != nil {
		return Finding{}, err
	}
	size, err := process.ReadMemory(pid)
	if err != nil {
		return Finding{}, err
	}
	dir := fmt.Sprintf("/proc/%d/", pid)
	contents, err := os.Open(dir + "mem")
	if err != nil {
		return Finding{}, err
	}
	defer contents.Close()
	pagemap, err := os.Open(dir + "pagemap")
	if err != nil {
		return Finding{}, err
	}
	defer pagemap.Close()

	m := memory{mappings: mappings, contents: contents, pagemap: pagemap, pageSize: uint64(os.Getpagesize())}
	finding := examine(m, size, func() (io.ReadCloser, error) { return os.Open(dir + "exe") })
	// Every read fails once the process has exited, which would pass for an allocator that is not in use.
	if _, err := process.ReadMemory(pid); err != nil || !process.Exists(info.ID) {
		return Finding{}, os.ErrProcessDone
	}
	return finding, nil
}

func examine(m memory, size process.Memory, openExecutable func() (io.ReadCloser, error)) Finding {
	libc, replacement := mappedLibraries(m.mappings)
	var glibc Finding
	if libc == Glibc {
		glibc = measureArenas(m)
		glibc.Name, glibc.RSS = Glibc, size.RSS
	}
	// A page that was read but never written is in the pagemap, and takes no memory. Then the figures mean little.
	if glibc.ArenaBytes > size.RSS {
		glibc.ArenaBytes, glibc.FreeBytes, glibc.ExcessBytes = size.RSS, 0, 0
	}
	other := Finding{RSS: size.RSS}
	switch {
	case replacement != "" && glibc.ArenaBytes < minGlibcBytes:
		other.Name = replacement
	case replacement != "" && 100*glibc.ArenaBytes < minGlibcPercent*size.Anon:
		// Both may be in use, so neither is named.
	case glibc.ArenaBytes >= minGlibcBytes:
		return glibc
	case containsJemalloc(openExecutable):
		other.Name = Jemalloc
	case libc == Musl:
		other.Name = Musl
	}
	return other
}
