package sidekiq

import (
	"cmp"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/workload"
)

// This file decides where each job of a worker that has ended goes. It does no I/O.

const (
	// maxDeaths is the number of dead workers at which a job that alone can be the cause is parked.
	maxDeaths = 3
	// maxDeathsByCulprit is the same for a job that has been seen to take more than all the rest of its worker.
	maxDeathsByCulprit = 2
	// maxSharedDeaths is the same for a job that has never been the only suspect.
	maxSharedDeaths = 6
	// A job is a suspect if it has taken at least leastSuspicious bytes, and a quarter of what the greediest has.
	leastSuspicious = 4 << 20
	suspectShare    = 4
	// firstGap is the least time between the starts of suspects that are run apart.
	firstGap = time.Minute
	lastGap  = time.Hour
)

// cutJob is a job that did not end by itself, or may not have.
type cutJob struct {
	payload
	// wasRunning says that it is known not to have finished, and exact that its payload is known to be whole.
	wasRunning, exact bool
	// isBack says that the worker has pushed it back itself, and unstarted that it had only been fetched.
	isBack, unstarted bool
	age               time.Duration
}

// placement is what is done with one job.
type placement struct {
	payload
	// parked is why it goes to the dead set. Otherwise it goes to its queue after the delay, unless it stays where it is.
	parked workload.ParkReason
	delay  time.Duration
	stays  bool
	// deaths is its new count of dead workers, or 0 if this end does not count against it.
	deaths int
}

// end is what the plan needs to know of a worker's end.
type end struct {
	setting                     workload.Requeue
	outOfMemory, duringShutdown bool
	// grown and deaths are by jid.
	grown  map[string]int64
	deaths map[string]int
	// culprit may be nil.
	culprit *workload.Culprit
}

// suspectsAmong lists the jobs that have taken a good part of the memory. Where none is known to have, it lists those
// of which nothing is known or else all, since a job may take memory on threads that it has started.
func suspectsAmong(jids []string, grown map[string]int64) []string {
	var most int64
	for _, jid := range jids {
		most = max(most, grown[jid])
	}
	if most < leastSuspicious {
		if unseen := slices.DeleteFunc(slices.Clone(jids), func(jid string) bool { _, seen := grown[jid]; return seen }); len(unseen) > 0 {
			return unseen
		}
		return jids
	}
	return slices.DeleteFunc(slices.Clone(jids), func(jid string) bool { return grown[jid] < max(most/suspectShare, leastSuspicious) })
}

// suspects lists the jobs that this end counts against, the likeliest cause first.
func (e end) suspects(jobs []cutJob) []string {
	counts := func(job cutJob) bool {
		return !job.unstarted && (e.outOfMemory || e.setting == workload.RequeueAlways && !job.isBack)
	}
	var jids []string
	for _, job := range slices.SortedStableFunc(slices.Values(jobs), func(a, b cutJob) int {
		return cmp.Or(cmp.Compare(e.grown[b.JID]/leastSuspicious, e.grown[a.JID]/leastSuspicious), cmp.Compare(a.age, b.age))
	}) {
		if counts(job) {
			jids = append(jids, job.JID)
		}
	}
	if !e.outOfMemory {
		return jids
	}
	if e.culprit != nil && slices.Contains(jids, e.culprit.JID) {
		return []string{e.culprit.JID}
	}
	return suspectsAmong(jids, e.grown)
}

func (e end) isProvenCulprit(jid string) bool {
	return e.culprit != nil && e.culprit.JID == jid && e.culprit.HoldsMost
}

func (e end) plan(jobs []cutJob) []placement {
	suspects, plan := e.suspects(jobs), make([]placement, len(jobs))
	var oldest time.Duration
	for _, job := range jobs {
		if slices.Contains(suspects, job.JID) {
			oldest = max(oldest, job.age)
		}
	}
	for i, job := range jobs {
		p, rank := &plan[i], slices.Index(suspects, job.JID)
		p.payload = job.payload
		if rank >= 0 {
			p.deaths = max(e.deaths[job.JID], 0) + 1
		}
		switch cautious := e.setting == workload.RequeueAuto; {
		case job.isBack:
			p.stays = true
		case !job.exact:
			p.parked = workload.ParkedInexact
		case p.deaths >= maxDeaths && len(suspects) == 1, p.deaths >= maxDeathsByCulprit && e.isProvenCulprit(job.JID):
			p.parked = workload.ParkedPoison
		case p.deaths >= maxSharedDeaths:
			p.parked = workload.ParkedSuspect
		case !job.wasRunning && (cautious || job.unstarted):
			p.parked = workload.ParkedMayHaveFinished
		case cautious && !e.outOfMemory && !e.duringShutdown && !job.unstarted:
			p.parked = workload.ParkedCrashed
		case cautious && job.needsLock:
			p.parked = workload.ParkedLocked
		case p.deaths > 1:
			// Suspects that have died together twice are started apart, so that the next death has one.
			p.delay = time.Duration(rank) * min(max(firstGap, 2*oldest)<<(p.deaths-2), lastGap)
		}
	}
	return plan
}
