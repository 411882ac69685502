package sidekiq

import (
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/workload"
)

// fetchedJobs lists the jobs that a dead worker has taken from Redis and that no log line, thread or heartbeat names.
// A job that keeps Ruby busy can hold another thread between its fetch and its first line for a good part of a second.
// Redis's answer is then in the worker's memory, as are some answers for jobs that have long finished.
func (e *evidence) fetchedJobs(concurrency int) (jobs []cutJob) {
	if len(e.saves) == 0 || !e.abrupt() {
		return nil
	}
	last, named := e.saves[len(e.saves)-1], map[string]bool{}
	for _, line := range e.lines {
		named[line.JID] = true
	}
	for _, run := range e.runs() {
		named[run.JID] = true
	}
	// A quiet worker puts back what it fetches, and logs nothing of that.
	logIsWhole := showsStarts(e.lines) && !e.showsShutdown() && (e.heartbeat == nil || !e.logLacksAStart())
	for jid := range last.payloads {
		if p, _, exact := last.payloads.best(jid); p.fetched && !named[jid] && e.mayBeRecent(p, last.payloads, named) {
			jobs = append(jobs, cutJob{
				payload:    p,
				exact:      exact && p.queue != "",
				unstarted:  true,
				wasRunning: logIsWhole && last.stillSuspended && !p.silent,
			})
		}
	}
	// Each thread can hold one. More than that shows that lines are missing.
	slices.SortFunc(jobs, func(a, b cutJob) int { return b.enqueued.Compare(a.enqueued) })
	if len(jobs) > concurrency {
		jobs = jobs[:concurrency]
		for i := range jobs {
			jobs[i].wasRunning = false
		}
	}
	return jobs
}

// mayBeRecent is false for a job that could have run before the part of the log that is known. A queue is worked in order.
func (e *evidence) mayBeRecent(p payload, all payloads, named map[string]bool) bool {
	if len(e.lines) == 0 || e.lines[0].Boot || p.enqueued.After(e.lines[0].At) {
		return true
	}
	for jid := range named {
		if other, found, _ := all.best(jid); found && other.queue == p.queue &&
			!other.enqueued.IsZero() && !other.enqueued.After(p.enqueued) {
			return true
		}
	}
	return false
}

// ages says how long each job had run when the worker exited, where that is known.
func (e *evidence) ages() map[string]time.Duration {
	ages := map[string]time.Duration{}
	for _, held := range e.beat().work {
		ages[held.JID] = e.Exited.Sub(held.since)
	}
	for _, line := range e.lines {
		if line.Stage == Started {
			ages[line.JID] = e.Exited.Sub(line.At)
		}
	}
	return ages
}

// beat is never nil.
func (e *evidence) beat() *heartbeat {
	if e.heartbeat == nil {
		return &heartbeat{prefix: e.prefix}
	}
	return e.heartbeat
}

func (e *evidence) end(setting workload.Requeue) end {
	_, grown := jobsOnThreads(e.Threads)
	// A worker that has shut down in order has no job on a thread any more, and a dead one no subprocess.
	for _, saved := range e.saves {
		for jid, bytes := range saved.grown {
			grown[jid] = max(grown[jid], bytes)
		}
	}
	return end{
		setting:        setting,
		outOfMemory:    e.OutOfMemory,
		duringShutdown: e.ToldToStop || e.says(workload.ShutsDown),
		grown:          grown,
		culprit:        e.Culprit,
	}
}
