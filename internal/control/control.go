// Package control is the Unix socket through which commands reach the agent.
//
// It speaks HTTP: "GET /v1/status" and "POST /v1/COMMAND", with "unit" and "for" in the query. Each
// answer is lines of JSON: any number of progress lines, and then one that is marked as the last.
package control

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/memkiller/memkiller/internal/blame"
	"github.com/memkiller/memkiller/internal/workload"
)

// Agent is what can be asked of a running agent. The agent implements it for
// the Server, and Client implements it for the commands.
//
// The Server calls it from many goroutines and cancels ctx when the client
// goes away. The progress functions that it passes never block.
type Agent interface {
	// Status describes one unit, or all of them if unit is empty.
	Status(ctx context.Context, unit string) (Status, error)
	// Jobs lists what each worker of a unit runs now, by pid.
	Jobs(ctx context.Context, unit string) (map[int]*Running, error)
	// Restart returns when the replacement is ready, and has the jobs even with an error. Cancelling ends the wait, not the restart.
	Restart(ctx context.Context, unit string, whenSafe bool, progress func(string)) (Outcome, error)
	// Extend gives the jobs of a unit that is being drained more time.
	Extend(ctx context.Context, unit string, d time.Duration) (Outcome, error)
	// Pause holds back the restarts of one unit, or of all if unit is empty.
	Pause(ctx context.Context, unit string, d time.Duration) (Outcome, error)
	// Resume ends the pause of one unit, or every pause if unit is empty.
	Resume(ctx context.Context, unit string) (Outcome, error)
	// TestHook runs on_event with a test event, in the agent's sandbox.
	TestHook(ctx context.Context) error
	// Blame watches a unit for d. The last report passed to progress is the result.
	Blame(ctx context.Context, unit string, d time.Duration, progress func(blame.Report)) error
}

// Outcome is what a command has done, beyond succeeding.
type Outcome struct {
	// Name is what to call the unit, where that is not the name as UnitName has completed it.
	Name string `json:"name,omitempty"`
	// Notes are sentences for the operator.
	Notes []string `json:"notes,omitempty"`
	// Unchanged says that there was nothing to do.
	Unchanged bool               `json:"unchanged,omitempty"`
	Jobs      []workload.JobFate `json:"jobs,omitempty"`
}

const (
	commandHistory = "history"
	commandJobs    = "list-jobs"
	// commandSafeRestart is no option of commandRestart, since an agent that did not know the option would restart at once.
	commandSafeRestart = "restart-when-safe"
	commandExtend      = "extend"
	commandTestHook    = "test-hook"
	commandStatus      = "status"
	commandRestart     = "restart"
	commandPause       = "pause"
	commandResume      = "resume"
	commandBlame       = "blame"
)

const apiPrefix = "/v1/"

type reply struct {
	History  []json.RawMessage `json:"history,omitempty"`
	Progress string            `json:"progress,omitempty"`
	Report   *blame.Report     `json:"report,omitempty"`
	Status   *Status           `json:"status,omitempty"`
	Outcome  Outcome           `json:"outcome,omitzero"`
	Running  map[int]*Running  `json:"running,omitempty"`
	Error    string            `json:"error,omitempty"`
	Last     bool              `json:"last,omitempty"`
}

// Historian is an Agent that keeps its history in memory.
type Historian interface {
	History() []json.RawMessage
}

// ExecDir stands for the runtime directory of the "memkiller exec" with this pid. Its socket is abstract, and so needs no disk.
func ExecDir(pid int) string { return fmt.Sprint("@memkiller-exec/", pid) }

// IsAbstract says whether a runtime directory is such a one.
func IsAbstract(runtimeDir string) bool { return strings.HasPrefix(runtimeDir, "@") }

func socketPath(runtimeDir string) string {
	return filepath.Join(runtimeDir, "control.sock")
}
