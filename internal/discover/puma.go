package discover

import (
	"slices"
	"strings"

	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/sidekiq"
	"github.com/memkiller/memkiller/internal/systemd"
)

// serves says whether a Puma worker has loaded its app; it shows its title before that.
func serves(threads []process.Info) bool {
	return slices.ContainsFunc(threads, func(thread process.Info) bool { return thread.Name == "puma srv" || thread.Name == "puma server" })
}

// findMaster returns the pid of the Puma master that a worker's title names, or 0. With fork_worker
// the worker's parent is worker 0 or, once that has been replaced, whatever adopts orphans.
func findMaster(worker process.Info, status process.Status, innerPID int) int {
	isMaster := func(pid int) bool {
		other, err := process.ReadStatus(pid)
		return err == nil && other.InnerPID() == innerPID && len(other.PIDs) == len(status.PIDs)
	}
	if isMaster(worker.Parent) {
		return worker.Parent
	}
	group, _ := process.Cgroup(worker.PID)
	unit, root, inUnit := systemd.UnitAt(group)
	if !inUnit {
		return 0
	}
	candidates, _ := cgroup.Processes(root)
	if isPlacement(unit) {
		candidates = append(candidates, innerPID) // a master that is its unit's main process stays there
	}
	for _, pid := range candidates {
		if isMaster(pid) && isPuma(argsOf(pid)) {
			return pid
		}
	}
	return 0
}

func isPuma(args []string) bool { return len(args) > 0 && strings.HasPrefix(args[0], "puma") }

// putPumaWorkersUnderMasters makes each Puma worker a child of its master, as it is without fork_worker.
func (t tree) putPumaWorkersUnderMasters() {
	for _, p := range t {
		if !isPuma(p.args) {
			continue
		}
		if _, innerPID, isWorker := sidekiq.ParsePumaTitle(p.args[0]); isWorker {
			for _, master := range t {
				if master != p && master.innerPID == innerPID && isPuma(master.args) {
					p.Parent = master.PID
				}
			}
		}
	}
}

// Embedded is a Puma process that runs a Sidekiq inside it. That shows no title of Sidekiq's and ignores TSTP.
type Embedded struct {
	PID  int
	Unit systemd.Unit
}

// FindEmbedded lists the Pumas on the host that embed a Sidekiq.
func FindEmbedded() []Embedded {
	pids, _ := process.All() // Survey reports a /proc that cannot be read
	var found []Embedded
	for _, pid := range pids {
		if !isPuma(argsOf(pid)) {
			continue
		}
		threads, _ := process.Threads(pid)
		group, _ := process.Cgroup(pid)
		if unit, _, inUnit := systemd.UnitAt(group); inUnit && beats(threads) {
			found = append(found, Embedded{PID: pid, Unit: unit})
		}
	}
	return found
}
