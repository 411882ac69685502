// Package history keeps a record of every restart.
//
// The store is a directory of numbered segments, each a file with one JSON
// object a line. Only the newest is appended to and none is ever rewritten, so
// a crash can damage only the line being written, and a reader needs no lock.
package history

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
)

const (
	// With the newest segment only just begun, the others still hold 100,000 records.
	segmentRecords = 5000
	keptSegments   = 21

	maxRecordBytes = 8192
	// keptFrames is what a record that is too large keeps of a stack.
	keptFrames    = 5
	segmentSuffix = ".jsonl"
)

// appending keeps restarts that end together from both opening a new segment.
var appending sync.Mutex

type store struct {
	dir string
}

// storeIn keeps the dry runs apart, so that they push out no restart and no reader of the files counts them.
func storeIn(stateDir string, dryRuns bool) store {
	if dryRuns {
		return store{dir: filepath.Join(stateDir, "dry-runs")}
	}
	return store{dir: filepath.Join(stateDir, "history")}
}

// Append adds r to the history in stateDir and drops the oldest records beyond
// the bound. It blocks until the record is on disk.
func Append(stateDir string, r Record) error {
	line, err := encode(r)
	if err == nil {
		err = storeIn(stateDir, r.DryRun).append(line)
	}
	if err != nil {
		return fmt.Errorf("record the restart of %s: %w", r.Unit, err)
	}
	return nil
}

// encode returns r as one line, without as many jobs and then suspects as do not fit.
func encode(r Record) ([]byte, error) {
	for {
		line, err := json.Marshal(r)
		switch {
		case err != nil:
			return nil, err
		case len(line) < maxRecordBytes:
			return append(line, '\n'), nil
		case r.Culprit != nil && len(r.Culprit.Frames) > keptFrames:
			shorter := *r.Culprit
			shorter.Frames, r.Culprit = shorter.Frames[:keptFrames], &shorter
		case len(r.Jobs) > len(r.RunningJobs):
			r.omitFates()
		case len(r.RunningJobs) > 0:
			keep := len(r.RunningJobs) * 9 / 10
			r.JobsOmitted += len(r.RunningJobs) - keep
			r.RunningJobs = r.RunningJobs[:keep]
		case len(r.Suspects) > 0:
			r.Suspects = r.Suspects[:len(r.Suspects)-1]
		default:
			return nil, fmt.Errorf("the record is larger than %d bytes", maxRecordBytes)
		}
	}
}

func (s store) append(line []byte) error {
	appending.Lock()
	defer appending.Unlock()

	// Records name the jobs of every user's units, so they are not for all to read.
	if err := os.MkdirAll(s.dir, 0o750); err != nil {
		return err
	}
	numbers, err := s.segments()
	if err != nil {
		return err
	}
	if len(numbers) == 0 {
		return s.begin(1, line)
	}
	newest := numbers[len(numbers)-1]
	lines, torn, err := countLines(s.path(newest))
	if err != nil {
		return err
	}
	if lines < segmentRecords {
		if torn {
			line = append([]byte{'\n'}, line...)
		}
		return appendToFile(s.path(newest), line)
	}
	// Dropping first makes room on a full disk.
	for _, old := range numbers[:max(0, len(numbers)+1-keptSegments)] {
		err = errors.Join(err, os.Remove(s.path(old)))
	}
	return errors.Join(err, s.begin(newest+1, line))
}

// begin writes the first line of a segment and makes the new name durable.
func (s store) begin(number int, line []byte) error {
	if err := appendToFile(s.path(number), line); err != nil {
		return err
	}
	dir, err := os.Open(s.dir)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// segments returns the numbers of the segments, oldest first.
func (s store) segments() ([]int, error) {
	entries, err := os.ReadDir(s.dir)
	if err != nil {
		return nil, err
	}
	var numbers []int
	for _, entry := range entries {
		number, err := strconv.Atoi(strings.TrimSuffix(entry.Name(), segmentSuffix))
		if err == nil && entry.Name() == filepath.Base(s.path(number)) {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers, nil
}

func (s store) path(number int) string {
	return filepath.Join(s.dir, fmt.Sprintf("%06d%s", number, segmentSuffix))
}

func appendToFile(path string, line []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
	if err != nil {
		return err
	}
	_, err = file.Write(line)
	return errors.Join(err, file.Sync(), file.Close())
}

// countLines also says whether the file ends in the middle of a line.
func countLines(path string) (lines int, torn bool, err error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, false, err
	}
	defer file.Close()
	buffer := make([]byte, 32<<10)
	for {
		n, err := file.Read(buffer)
		if errors.Is(err, io.EOF) {
			return lines, torn, nil
		}
		if err != nil {
			return 0, false, err
		}
		lines += bytes.Count(buffer[:n], []byte{'\n'})
		torn = buffer[n-1] != '\n'
	}
}
