package rubystack

import (
	"bufio"
	"io"
	"path"
	"strconv"
	"strings"
)

const (
	maxMapsBytes  = 16 << 20
	maxCandidates = 32
)

// interpreterCandidates reads /proc/PID/maps, and lists the start of each file that may hold the interpreter:
// the first one, which is the program, and those with "ruby" in their names.
func interpreterCandidates(maps io.Reader) (starts []uint64, err error) {
	const addresses, offset, name = 0, 2, 5
	lines := bufio.NewScanner(io.LimitReader(maps, maxMapsBytes))
	for len(starts) < maxCandidates && lines.Scan() {
		line := lines.Text()
		if !strings.Contains(line, "/") || len(starts) > 0 && !strings.Contains(path.Base(line), "ruby") {
			continue
		}
		fields := strings.Fields(line)
		if len(fields) <= name || strings.Trim(fields[offset], "0") != "" {
			continue
		}
		first, _, _ := strings.Cut(fields[addresses], "-")
		if start, err := strconv.ParseUint(first, 16, 64); err == nil {
			starts = append(starts, start)
		}
	}
	return starts, lines.Err()
}
