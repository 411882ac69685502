package history

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/memkiller/memkiller/internal/policy"
)

// Filter selects records. Its zero value selects all but the dry runs.
type Filter struct {
	// Unit is a name or a glob, as in a policy.
	Unit         string
	Since, Until time.Time
	DryRuns      bool
}

func (f *Filter) selects(r *fields) bool {
	named := func(name string) bool { return name != "" && policy.MatchUnit(f.Unit, name) }
	return (f.Unit == "" || named(r.Unit) || named(r.Container) || named(r.Workload)) &&
		!r.Time.Before(f.Since) && (f.Until.IsZero() || !r.Time.After(f.Until))
}

// Skipped counts the lines that Read could not use.
type Skipped struct {
	// Damaged lines were cut short by a crash or a full disk, or changed by hand.
	Damaged int
	// Newer records were written by a later memkiller, in a version unknown to this one.
	Newer int
}

// Read calls each for every selected record in the order of writing, with the
// record's JSON, which is valid only during the call. It needs no agent, and a
// history that does not exist yet is empty.
func Read(stateDir string, filter Filter, each func(r Record, line []byte) error) (Skipped, error) {
	if !filter.DryRuns {
		return storeIn(stateDir, false).read(filter, each)
	}
	type dryRun struct {
		Record
		line []byte
	}
	var dryRuns []dryRun
	skipped, err := storeIn(stateDir, true).read(filter, func(r Record, line []byte) error {
		dryRuns = append(dryRuns, dryRun{r, bytes.Clone(line)})
		return nil
	})
	giveDryRuns := func(before func(Record) bool) {
		for ; err == nil && len(dryRuns) > 0 && before(dryRuns[0].Record); dryRuns = dryRuns[1:] {
			err = each(dryRuns[0].Record, dryRuns[0].line)
		}
	}
	more, readErr := storeIn(stateDir, false).read(filter, func(r Record, line []byte) error {
		giveDryRuns(func(dry Record) bool { return dry.Time.Before(r.Time.Add(r.TotalTime)) })
		if err != nil {
			return err
		}
		return each(r, line)
	})
	giveDryRuns(func(Record) bool { return readErr == nil })
	return Skipped{Damaged: skipped.Damaged + more.Damaged, Newer: skipped.Newer + more.Newer}, cmp.Or(err, readErr)
}

func (s store) read(filter Filter, each func(Record, []byte) error) (Skipped, error) {
	r := reader{filter: filter, each: each, lines: bufio.NewReaderSize(nil, 64<<10)}
	numbers, err := s.segments()
	for i := 0; i < len(numbers) && err == nil; i++ {
		err = r.segment(s.path(numbers[i]))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return r.skipped, fmt.Errorf("read the history: %w", err)
	}
	return r.skipped, nil
}

type reader struct {
	filter  Filter
	each    func(Record, []byte) error
	lines   *bufio.Reader
	skipped Skipped
}

func (r *reader) segment(path string) error {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // the agent has dropped it since it was listed
	}
	if err != nil {
		return err
	}
	defer file.Close()
	r.lines.Reset(file)
	for {
		line, err := r.lines.ReadSlice('\n')
		for errors.Is(err, bufio.ErrBufferFull) {
			line = []byte("too long to be a record")
			_, err = r.lines.ReadSlice('\n')
		}
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		line = bytes.TrimSpace(line)
		if len(line) > 0 {
			if err := r.line(line); err != nil {
				return err
			}
		}
		if err != nil {
			return nil
		}
	}
}

func (r *reader) line(line []byte) error {
	var s stored
	err := json.Unmarshal(line, &s)
	switch {
	case s.Version > version:
		r.skipped.Newer++
	case err != nil || s.Version < 1:
		r.skipped.Damaged++
	case r.filter.selects(&s.fields):
		return r.each(s.record(), line)
	}
	return nil
}
