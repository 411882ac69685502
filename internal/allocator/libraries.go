package allocator

import (
	"bytes"
	"io"
	"path"
	"regexp"
	"strings"

	"github.com/prometheus/procfs"
)

const (
	// jemallocMessage begins each of jemalloc's error messages, which a stripped executable still has.
	jemallocMessage = "<jemalloc>: "
	// maxExecutable is well past the constants of a Ruby. Only debugging data lies further in.
	maxExecutable = 32 * mib
)

// libraryNames match the last part of a path. Until 2.34, glibc's file was named after its version.
var libraryNames = map[string]*regexp.Regexp{
	Glibc:    regexp.MustCompile(`^libc(\.so\.6|-2\.\d+\.so)$`),
	Musl:     regexp.MustCompile(`^(ld-|libc\.)musl-\w+\.so`),
	Jemalloc: regexp.MustCompile(`^libjemalloc[-\w.]*\.so`),
	Tcmalloc: regexp.MustCompile(`^libtcmalloc[-\w.]*\.so`),
	Mimalloc: regexp.MustCompile(`^libmimalloc[-\w.]*\.so`),
}

// libraryOf says whose file a mapping is. It never opens the path, which may be a container's or be gone.
func libraryOf(mapping *procfs.ProcMap) string {
	file := path.Base(strings.TrimSuffix(mapping.Pathname, " (deleted)"))
	for name, pattern := range libraryNames {
		if pattern.MatchString(file) {
			return name
		}
	}
	return ""
}

// mappedLibraries names the C library, and the allocator that is loaded beside it. Of several it names none, since
// the mappings do not say which came first.
func mappedLibraries(mappings []*procfs.ProcMap) (libc, replacement string) {
	several := false
	for _, mapping := range mappings {
		if !mapping.Perms.Execute {
			continue
		}
		switch name := libraryOf(mapping); name {
		case "", replacement:
		case Glibc, Musl:
			libc = name
		default:
			several, replacement = replacement != "", name
		}
	}
	if several {
		return "", ""
	}
	return libc, replacement
}

// containsJemalloc says whether jemalloc is linked statically. It reads the file, because to read the mapped
// pages would add them to the process's size.
func containsJemalloc(openExecutable func() (io.ReadCloser, error)) bool {
	file, err := openExecutable()
	if err != nil {
		return false
	}
	defer file.Close()
	const block, overlap = 256 << 10, len(jemallocMessage)
	buffer := make([]byte, overlap+block)
	for range maxExecutable / block {
		n, err := io.ReadFull(file, buffer[overlap:])
		if found := bytes.Contains(buffer[:overlap+n], []byte(jemallocMessage)); found || err != nil {
			return found
		}
		copy(buffer, buffer[block:])
	}
	return false
}
