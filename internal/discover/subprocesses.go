package discover

import (
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/proctree"
	"github.com/memkiller/memkiller/internal/workload"
)

// Drained names the workers of one site that are being drained.
type Drained struct {
	Site *Site
	PIDs []int
	// Alone says that the site has no other worker, so that what has strayed is theirs too.
	Alone bool
	// CopiesOnly says that the supervisor ends the other subprocesses. A worker's copy inherits its signal handlers, and so outlasts a stop.
	CopiesOnly bool
}

// Subprocesses lists what the jobs of the workers have started.
func (d Drained) Subprocesses() []process.ID {
	if len(d.PIDs) == 0 {
		return nil
	}
	tree := treeBelow(d.Site, d.PIDs)
	found := subprocesses(tree, d.PIDs, d.Alone && d.Site.ownsStrays())
	return slices.DeleteFunc(found, func(id process.ID) bool { return d.CopiesOnly && !isCopy(tree, id.PID) })
}

// OrphanedCopies lists the copies of a worker that are left in a site whose workers have all exited.
func OrphanedCopies(site *Site) []process.ID {
	if !site.ownsStrays() {
		return nil
	}
	return orphanedCopies(treeBelow(site, nil))
}

// ownsStrays is false in a container, where an operator's "exec" looks just like a stray.
func (site *Site) ownsStrays() bool { return site.Target.Placed() || !site.Shared() }

// isCopy also knows a fork that has changed its title, by the unbroken line of forks up to a worker.
func isCopy(tree proctree.Tree, pid int) bool {
	for p := range tree.Lineage(pid) {
		if p.Role == workload.RoleCopy || p.PID != pid && p.Role == workload.RoleWorker {
			return true
		}
		if !p.Forked {
			break
		}
	}
	return false
}

func orphanedCopies(tree proctree.Tree) []process.ID {
	var found []process.ID
	for _, p := range tree.Sorted() {
		hasWorker := slices.ContainsFunc(slices.Collect(tree.Lineage(p.PID)), func(above *workload.Process) bool { return above.Role == workload.RoleWorker })
		if p.Role == workload.RoleCopy && !hasWorker {
			found = append(found, p.ID)
		}
	}
	return found
}

// subprocesses lists what the jobs of these workers have started. With strays, that includes
// what has left the workers' branch, which is safe only where no other worker could own it.
func subprocesses(tree proctree.Tree, workers []int, strays bool) []process.ID {
	var found []process.ID
	up := tree.FirstUp()
	for _, p := range tree.Sorted() {
		if slices.Contains(workers, p.PID) || tree.Inherited(p.PID) {
			continue
		}
		if slices.ContainsFunc(workers, func(pid int) bool {
			w := tree[pid]
			// Only what the worker itself could signal.
			if w == nil || w.Status.UID != 0 && w.Status.UID != p.Status.UID {
				return false
			}
			return tree.Under(p.PID, pid) || strays && up != 0 && strayed(tree, p, up)
		}) {
			found = append(found, p.ID)
		}
	}
	return found
}

// strayed says whether a process belongs to a branch that began after up and has lost its parent.
func strayed(tree proctree.Tree, p *workload.Process, up time.Duration) bool {
	for ancestor := range tree.Lineage(p.PID) {
		if ancestor.Started < up || ancestor.Role == workload.RoleWorker {
			return false
		}
	}
	return true
}
