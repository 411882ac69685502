// Package control is the Unix socket through which commands reach the agent.
//
// A connection carries one request, a line of JSON. The agent answers with any
// number of progress lines and then one line that is marked as the last.
package control

import (
	"context"
	"path/filepath"
	"time"

	"github.com/memkiller/memkiller/internal/blame"
)

// Agent is what can be asked of a running agent. The agent implements it for
// the Server, and Client implements it for the commands.
//
// The Server calls it from many goroutines and cancels ctx when the client
// goes away. The progress functions that it passes never block.
type Agent interface {
	// Status describes one unit, or all of them if unit is empty.
	Status(ctx context.Context, unit string) (Status, error)
	// Restart returns when the replacement is ready. Cancelling ends the wait, not the restart.
	Restart(ctx context.Context, unit string, progress func(string)) error
	// Pause holds back the restarts of one unit, or of all if unit is empty.
	Pause(ctx context.Context, unit string, d time.Duration) error
	// Resume ends the pause of one unit, or every pause if unit is empty.
	Resume(ctx context.Context, unit string) error
	// Blame watches a unit for d. The last report passed to progress is the result.
	Blame(ctx context.Context, unit string, d time.Duration, progress func(blame.Report)) error
}

const (
	commandStatus  = "status"
	commandRestart = "restart"
	commandPause   = "pause"
	commandResume  = "resume"
	commandBlame   = "blame"
)

type request struct {
	Command string  `json:"command"`
	Unit    string  `json:"unit,omitempty"`
	Seconds float64 `json:"for_s,omitempty"`
}

type reply struct {
	Progress string        `json:"progress,omitempty"`
	Report   *blame.Report `json:"report,omitempty"`
	Status   *Status       `json:"status,omitempty"`
	Error    string        `json:"error,omitempty"`
	Last     bool          `json:"last,omitempty"`
}

func socketPath(runtimeDir string) string {
	return filepath.Join(runtimeDir, "control.sock")
}
