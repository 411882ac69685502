// Package workloadtest builds process trees for tests.
package workloadtest

import (
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/proctree"
	"github.com/memkiller/memkiller/internal/workload"
)

// WorkerPID is the worker in every tree. A process starts at the second of its pid, and a worker is ready 5 s later.
const WorkerPID = 20

// Surroundings reads entries of the form "PID PARENT ARGS", separated by semicolons. The last word may say what the process
// is: "worker", "booting", "leader", "respawner", "fork" for a job's copy of a worker, "forked" for any other process
// that has executed nothing, "&" for a shell's background job, and "root" for that owner.
func Surroundings(text string) *proctree.Surroundings {
	tree := proctree.Tree{}
	for entry := range strings.SplitSeq(text, ";") {
		fields := strings.Fields(entry)
		p := &workload.Process{Args: fields[2:], Status: process.Status{UID: 1000, PIDs: []int{0}}}
		p.PID, _ = strconv.Atoi(fields[0])
		p.Parent, _ = strconv.Atoi(fields[1])
		p.Name, p.Started = fields[2], time.Duration(p.PID)*time.Second
		switch fields[len(fields)-1] {
		case "worker":
			p.Role, p.Up.Started = workload.RoleWorker, p.Started+5*time.Second
		case "booting":
			p.Role = workload.RoleWorker
		case "leader":
			p.Role = workload.RoleLeader
		case "respawner":
			p.Role = workload.RoleRespawner
		case "fork":
			p.Role, p.Forked = workload.RoleCopy, true
		case "forked":
			p.Forked = true
		case "&":
			p.Status.Ignored = 1 << (syscall.SIGQUIT - 1)
		case "root":
			p.Status.UID = 0
		}
		tree[p.PID] = p
	}
	p := tree[WorkerPID]
	w := &workload.Worker{ID: p.ID, Status: p.Status, Kind: &workload.Kind{Name: "jobs", Stop: syscall.SIGTERM}}
	return &proctree.Surroundings{Worker: w, Tree: tree, Branch: proctree.BranchOf(tree.Lineage(WorkerPID))}
}
