// Package control is the Unix socket through which commands reach the agent.
//
// It speaks HTTP: "GET /v1/status" and "POST /v1/COMMAND", with "unit" and "for" in the query. Each
// answer is lines of JSON: any number of progress lines, and then one that is marked as the last.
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

const apiPrefix = "/v1/"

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
