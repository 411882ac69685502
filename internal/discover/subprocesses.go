package discover

import (
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/process"
)

// Subprocesses lists what the jobs of these workers, all of one site, have started.
// Alone says that the site has no other worker, so that what has strayed is theirs too.
func Subprocesses(site *Site, workers []*Worker, alone bool) []process.ID {
	return readTreeOf(workers).subprocesses(pidsOf(workers), alone && site.ownsStrays())
}

// Forks lists those of the Subprocesses that are copies of a worker. They inherit its handler for TERM, and so outlast a stop.
func Forks(site *Site, workers []*Worker, alone bool) []process.ID {
	t := readTreeOf(workers)
	return slices.DeleteFunc(t.subprocesses(pidsOf(workers), alone && site.ownsStrays()), func(id process.ID) bool { return !t.isCopy(id.PID) })
}

// OrphanedForks lists the copies of a worker that are left in a site whose workers have all exited.
func OrphanedForks(site *Site) []process.ID {
	if !site.ownsStrays() {
		return nil
	}
	t, _ := readTree(site.Cgroup) // if the cgroup is gone, they are gone with it
	return t.orphanedForks()
}

// ownsStrays is false in a container, where an operator's "exec" looks just like a stray.
func (site *Site) ownsStrays() bool { return site.Placed || site.Shared == "" }

func readTreeOf(workers []*Worker) tree {
	if len(workers) == 0 {
		return nil
	}
	t, _ := readTree(workers[0].Cgroup) // if the cgroup is gone, they are gone with it
	return t
}

func pidsOf(workers []*Worker) []int {
	pids := make([]int, len(workers))
	for i, w := range workers {
		pids[i] = w.PID
	}
	return pids
}

// isCopy also knows a fork that has changed its title, by the unbroken line of forks up to a Sidekiq.
func (t tree) isCopy(pid int) bool {
	for p := range t.lineage(pid) {
		if p.copyOfWorker || p.PID != pid && hasTitle(p.args) {
			return true
		}
		if !p.Forked {
			break
		}
	}
	return false
}

func (t tree) orphanedForks() []process.ID {
	var found []process.ID
	for _, p := range t.sorted() {
		hasWorker := slices.ContainsFunc(slices.Collect(t.lineage(p.PID)), func(above *proc) bool { return above.isSidekiq() && !above.copyOfWorker })
		if p.copyOfWorker && !hasWorker {
			found = append(found, p.ID)
		}
	}
	return found
}

// subprocesses lists what the jobs of these workers have started. With strays, that includes
// what has left the workers' branch, which is safe only where no other worker could own it.
func (t tree) subprocesses(workers []int, strays bool) []process.ID {
	var found []process.ID
	up := t.up()
	for _, p := range t.sorted() {
		if slices.Contains(workers, p.PID) || t.inherited(p.PID) {
			continue
		}
		if slices.ContainsFunc(workers, func(pid int) bool {
			w := t[pid]
			// Only what the worker itself could signal.
			if w == nil || w.uid != 0 && w.uid != p.uid {
				return false
			}
			return t.under(p.PID, pid) || strays && up != 0 && t.strayed(p, up)
		}) {
			found = append(found, p.ID)
		}
	}
	return found
}

// strayed says whether a process belongs to a branch that began after up and has lost its parent.
func (t tree) strayed(p *proc, up time.Duration) bool {
	for ancestor := range t.lineage(p.PID) {
		if ancestor.Started < up || ancestor.up != 0 {
			return false
		}
	}
	return true
}
