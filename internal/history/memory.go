package history

import (
	"encoding/json"
	"slices"
	"sync"
)

// keptInMemory bounds a Memory.
const keptInMemory = 200

// Memory is the history of an agent that has no disk. Any goroutine may use it.
type Memory struct {
	mu    sync.Mutex
	lines []json.RawMessage
}

// Append adds a record, and drops the oldest beyond the bound.
func (m *Memory) Append(r Record) error {
	line, err := encode(r)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lines = append(m.lines[max(len(m.lines)+1-keptInMemory, 0):], line)
	return nil
}

// Lines returns the records in their stored form.
func (m *Memory) Lines() []json.RawMessage {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.lines)
}

// ReadLines is Read for what Lines has returned.
func ReadLines(lines []json.RawMessage, filter Filter, each func(r Record, line []byte) error) (Skipped, error) {
	r := reader{filter: filter, each: func(record Record, line []byte) error {
		if record.DryRun && !filter.DryRuns {
			return nil
		}
		return each(record, line)
	}}
	for _, line := range lines {
		if err := r.line(line); err != nil {
			return r.skipped, err
		}
	}
	return r.skipped, nil
}
