package shutdown

import (
	"time"

	"github.com/memkiller/memkiller/internal/confined"
)

// files reads a worker's files, and notes whether they are still those that the worker read.
type files struct {
	confined.Access
	// started is when the worker started, or zero to trust every file.
	started time.Time
	// changed is the first file that has changed since.
	changed string
}

// rely says that the timeout depends on a file, or on its absence.
func (f *files) rely(path string) {
	if f.changed == "" && !f.started.IsZero() && f.ChangedSince(path, f.started) {
		f.changed = path
	}
}

// doubt turns a timeout into a lower bound if the worker may have read something else.
func (f *files) doubt(timeout Timeout) Timeout {
	if f.changed == "" {
		return timeout
	}
	return timeout.Longer(unknown(f.changed + " has changed since the worker started"))
}
