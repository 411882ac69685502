// Package puma is the kind for Puma. A worker gets TERM, and its master replaces it. In single mode it is only reported.
package puma

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/workload"
)

// defaultTimeout is that of worker_shutdown_timeout. Puma's config is Ruby, and is not read.
var defaultTimeout = workload.Timeout{Value: 30 * time.Second, Known: true}

// Kind is Puma.
var Kind = &workload.Kind{
	Name:      "puma",
	Title:     "Puma",
	Threads:   []string{"puma *"},
	Stop:      syscall.SIGTERM,
	Work:      "requests",
	OwnKill:   "Puma's worker_shutdown_timeout",
	Variables: []workload.VariableKey{{Name: "PUMA_WORKER_MAX_MEMORY", Key: "soft_limit", Unit: "MiB"}},
	Refuses: map[string]string{
		"shutdown_wait": "a Puma worker gets TERM at once, with no quiet signal before it",
		"mode":          "Puma runs no jobs to check after",
		"log_file":      "Puma logs no jobs",
		"standby":       "Puma's other workers take the requests during a restart",
		"requeue":       "Puma runs no jobs to push back",
		"protect":       "Puma runs no jobs to protect",
		"restart: unit": "a Puma worker is replaced by its master, never by restarting the unit",
	},
	GuardedByDefault: true,
	MayBeKilled:      true,
	RivalGems:        []string{"puma_worker_killer"},
	EmbeddingFix:     "keep Puma's worker_shutdown_timeout above the longest request plus Sidekiq's timeout",
	Lone: workload.Warning{
		Problem: "Puma runs in single mode, so its restart would refuse requests",
		Fix:     `run Puma with "workers 1" or more in its config, so that a master holds the port and replaces the worker`,
	},

	HasTitle: hasTitle,
	Classify: classify,
	ReadConfig: func(*workload.Worker, workload.Launch) workload.Config {
		return workload.Config{Timeout: defaultTimeout}
	},
}

func hasTitle(title string) bool { return strings.HasPrefix(title, "puma") }

// parseTitle reads the title of a worker: "puma: cluster worker 0: 4711 [app]".
func parseTitle(title string) (index, masterPID int, ok bool) {
	rest, isWorker := strings.CutPrefix(title, "puma: cluster worker ")
	indexText, rest, _ := strings.Cut(rest, ": ")
	masterText, _, _ := strings.Cut(rest, " ")
	i, indexErr := strconv.ParseUint(indexText, 10, 31)
	master, masterErr := strconv.ParseUint(masterText, 10, 31)
	if !isWorker || indexErr != nil || masterErr != nil {
		return 0, 0, false
	}
	return int(i), int(master), true
}

func classify(p *workload.Process) workload.Traits {
	index, innerPID, isWorker := parseTitle(p.Title())
	if !isWorker && strings.HasPrefix(p.Title(), "puma ") && serves(p.PID) {
		return workload.Traits{Role: workload.RoleWorker, Ready: true, Lone: true}
	} else if !isWorker {
		return workload.Traits{}
	}
	master := findMaster(p, innerPID)
	return workload.Traits{
		Role:      workload.RoleWorker,
		Ready:     master != 0 && serves(p.PID),
		Respawner: master,
		Label:     fmt.Sprintf("puma_%d", index),
	}
}

// serves says whether a worker has loaded its app; it shows its title before that.
func serves(pid int) bool {
	threads, _ := process.Threads(pid) // a worker that is missed for a thread that has just ended is looked at again
	return slices.ContainsFunc(threads, func(thread process.Info) bool { return thread.Name == "puma srv" || thread.Name == "puma server" })
}

// findMaster returns the pid of the master that a worker's title names, or 0. With fork_worker
// the worker's parent is worker 0 or, once that has been replaced, whatever adopts orphans.
func findMaster(worker *workload.Process, innerPID int) int {
	hasPID := func(pid int) (process.Status, bool) {
		status, err := process.ReadStatus(pid)
		return status, err == nil && status.InnerPID() == innerPID && len(status.PIDs) == len(worker.Status.PIDs)
	}
	if _, ok := hasPID(worker.Parent); ok {
		return worker.Parent
	}
	candidates := []int{innerPID}
	if worker.Status.InContainer() {
		candidates, _ = process.All()
	}
	namespace := process.PIDNamespace(worker.PID)
	for _, pid := range candidates {
		// The title is the worker's own word, so the master must be one that it could have come from.
		if status, ok := hasPID(pid); ok && status.UID == worker.Status.UID &&
			process.PIDNamespace(pid) == namespace && hasTitle(process.Title(pid)) {
			return pid
		}
	}
	return 0
}
