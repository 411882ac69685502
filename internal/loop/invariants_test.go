package loop_test

import (
	"fmt"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/workload"
)

// This file judges the loop by what it does to the world. It reads the
// verbs and workers of its actions, and none of its fields.

type invariant string

const (
	needsCause   invariant = "no restart without a cause"
	killOnTime   invariant = "no KILL before its time"
	sparesJobs   invariant = "while a job may run, only its worker is signalled, and not while its Redis is away"
	endsOwnOnly  invariant = "the agent ends only what it started, and restarts no dependent unit"
	bounded      invariant = "never more soft restarts than the bound"
	hardAtOnce   invariant = "a hard limit waits for nothing but a pause or a back-off"
	endsReplaced invariant = "every quieted worker ends replaced, or stopped by its operator"
	losesNoJob   invariant = "no job is lost"
	fitsFinishes invariant = "a job that fits finishes, and is cut short at most once unless the memory runs out"
	continued    invariant = "no worker is left suspended, or stands still for longer than its watchdog allows"
	settles      invariant = "once the faults end, every restart that is due happens and the host comes to rest"
)

type violation struct {
	invariant invariant
	detail    string
}

// ledger is what the judge remembers of a unit.
type ledger struct {
	// overSince is when the agent was first shown a size over the soft limit, with none under it since.
	overSince restart.Time
	lastReady restart.Time
	// drainedAt is set from the decision to drain until a replacement is ready.
	drainedAt restart.Time
	soft      bool // that drain needed a slot
	// drainedRun is the invocation of the latest drain.
	drainedRun       string
	drainedKillAfter time.Duration
	// orphaned is a standby whose agent died between letting go of it and stopping it.
	orphaned bool
	// excused says that it may be down through no fault of the agent.
	excused bool
}

// workerLedger is what the judge remembers of a worker.
type workerLedger struct {
	// drained is set once the agent has stored or sent a signal for it.
	drained   bool
	killAfter time.Duration
	// committedAt is when a job of it first ended over the soft limit.
	committedAt restart.Time
}

func (w *world) require(ok bool, i invariant, u *unit, detail string) {
	if !ok && w.broken == nil {
		w.broken = &violation{i, fmt.Sprintf("at %v, %s %s", w.now, u.name, detail)}
	}
}

func over(size, limit uint64) bool { return limit != 0 && size > limit }

func (w *world) paused(u *unit) bool { return w.now < max(w.pausedUntil, u.pausedUntil) }

func (u *unit) onlyReported() bool { return u.limits.DryRun || u.limits.Handler == restart.ByNobody }

func isDrained(p *proc) bool { return p.drained }

// judge sees each action that is carried out, among all those of its step.
func (w *world) judge(event restart.Event, action restart.Action, step []restart.Action) {
	u := w.unit(action.Key)
	switch action.Verb {
	case restart.Save:
		// A stored decision stands, even if only the next agent gets to send the signal.
		for _, later := range step {
			if later.Key == u.name && (later.Verb == restart.QuietWorkers || later.Verb == restart.StopWorkers) {
				w.judgeDrain(event, u, later.Workers)
			}
		}
	case restart.QuietWorkers, restart.StopWorkers:
		w.judgeDrain(event, u, action.Workers)
		w.require(!u.operators, endsOwnOnly, u, "is drained though its operator started it")
		if _, checked := event.(restart.StopChecked); checked && action.Verb == restart.StopWorkers {
			each(u, action.Workers, func(p *proc) {
				neverAnswered := p.redisAnsweredAt == 0 || w.now < p.redisAnsweredAt+2*time.Second
				w.require(p.jobsEnd <= w.now || w.now >= w.redisAwayUntil || neverAnswered, sparesJobs, u, "gets TERM with jobs that it cannot push back")
			})
		}
	case restart.StopStandby:
		w.require(!w.unit(action.Standby).operators, endsOwnOnly, u, "stops a standby that its operator started")
	case restart.KillWorkers:
		each(u, action.Workers, func(p *proc) {
			w.tally.kills++
			if room, _ := w.leastRoom(u); room < nearlyOut && p.suspendedAt != 0 {
				return // the kernel would be next, and losesNoJob judges what becomes of its jobs
			}
			w.require(p.termAt != 0 && w.now+wakeLag >= p.termAt+p.killAfter, killOnTime, u, "is killed early")
			w.require(p.jobsEnd <= w.now || w.now+wakeLag >= p.termAt+p.killAfter+u.limits.KillLeeway, killOnTime, u, "is killed with jobs, and without its leeway")
		})
	case restart.RestartTarget:
		w.require(!u.supervised, needsCause, u, "is shared, and systemd is asked to restart it")
		each(u, action.Workers, func(p *proc) {
			w.require(p.jobsEnd <= w.now, sparesJobs, u, "is left to systemd while it runs jobs")
			w.require(!u.hasDependents, endsOwnOnly, u, "is restarted together with its dependents")
		})
	case restart.StartTarget:
		// Word of the stop may still be on its way.
		w.require(u.stoppedAt == 0 || w.now < u.stoppedAt+time.Second, needsCause, u, "is started against its operator")
	}
}

func (w *world) judgeDrain(event restart.Event, u *unit, ids []workload.ID) {
	var victims []*proc
	each(u, ids, func(p *proc) {
		if !p.drained {
			victims = append(victims, p)
		}
	})
	if len(victims) == 0 {
		return
	}
	_, requested := event.(restart.Requested)
	goesWithSiblings := !u.supervised && u.drainedRun == victims[0].invocation
	soft := false
	if !requested && !goesWithSiblings && !u.isStandby {
		hard := slices.ContainsFunc(victims, func(p *proc) bool { return !p.foreign && over(p.size, u.limits.Hard) })
		room, nearest := w.leastRoom(u)
		if nearsCeiling := room < int64(w.ceiling(nearest))*2/3; !hard && nearsCeiling && isForGuard(w.agent.step, u) {
			hard = true
			w.tally.guarded++
		}
		// The one that is due may have died a moment ago, with word of that still on its way.
		soft = !hard && slices.ContainsFunc(w.agent.views[u].procs, func(p *proc) bool { return slices.Contains(ids, p.id) && w.dueSoftly(p) })
		w.require(hard || soft, needsCause, u, "is drained within its limits")
		w.require(!w.paused(u) && !u.onlyReported() && !w.agent.closing, needsCause, u, "is drained though it is paused or only reported, or the agent is stopping")
	}
	if soft {
		w.judgeBound(u)
	}
	for _, p := range victims {
		p.drained, p.killAfter = true, u.limits.KillAfter
		if goesWithSiblings {
			p.killAfter = min(p.killAfter, u.drainedKillAfter)
		}
	}
	if !goesWithSiblings {
		w.tally.drains++
		w.tally.under[u.runBy]++
		u.drainedRun, u.drainedKillAfter = victims[0].invocation, u.limits.KillAfter
		u.soft = soft || u.soft && u.drainedAt != 0
		if u.stoppedAt == 0 && !u.isStandby {
			u.drainedAt, u.excused = w.now, false
		}
	}
}

func isForGuard(step []restart.Action, u *unit) bool {
	return slices.ContainsFunc(step, func(a restart.Action) bool {
		return a.Key == u.name && (a.Verb == restart.Began && a.Restart.Reason == restart.OOMGuard || a.Verb == restart.SaveJobs)
	})
}

func (w *world) dueSoftly(p *proc) bool {
	l, since := &p.unit.limits, p.unit.overSince
	if l.Legacy {
		since = p.committedAt
	} else if !over(p.size, l.Soft) {
		since = 0
	}
	return !p.foreign && (since != 0 && w.now >= since+l.Grace || l.MaxAge != 0 && w.now >= p.id.Started+l.MaxAge)
}

func (w *world) judgeBound(u *unit) {
	w.tally.soft++
	others := 0
	for _, other := range w.units {
		if other != u && other.limits.Rule == u.limits.Rule && other.drainedAt != 0 && other.soft {
			others++
		}
	}
	w.require(others < u.limits.MaxConcurrent, bounded, u, "is drained with no slot free")
	w.require(!u.limits.Lease || w.agent.tasks[w.agent.views[u].lease] != nil, bounded, u, "is drained without the lease")
}

// noteSize sees the size that the agent is about to report, and says whether it is over the soft limit.
func (w *world) noteSize(p *proc, afterJob bool) bool {
	u := p.unit
	if !over(p.size, u.limits.Soft) {
		return false
	}
	if u.overSince == 0 {
		u.overSince = w.now
	}
	if afterJob && p.committedAt == 0 {
		p.committedAt = w.now
	}
	return true
}

func (w *world) noteReady(p *proc) {
	p.unit.lastReady = w.now
	w.closeDrain(p.unit)
}

func (w *world) noteExit(p *proc) {
	u := p.unit
	u.excused = u.excused || u.drainedAt == 0
	w.closeDrain(u)
}

// closeDrain ends a unit's drain once the old workers are gone and a new one is ready.
func (w *world) closeDrain(u *unit) {
	isReplacement := func(p *proc) bool { return p.readyAt > u.drainedAt && (u.supervised || p.invocation != u.drainedRun) }
	if !slices.ContainsFunc(u.procs, isDrained) && slices.ContainsFunc(u.procs, isReplacement) {
		u.drainedAt = 0
	}
}

func (w *world) noteCrash(undone []restart.Action) {
	w.tally.crashes++
	for _, action := range undone {
		if action.Verb == restart.StopStandby {
			w.unit(action.Standby).orphaned = true
		}
	}
}

// judgeHardLimits looks at the host whenever the agent has nothing left to do at this instant.
func (w *world) judgeHardLimits() {
	a := w.agent
	if a == nil || a.closing || a.loop.NextTick() != 0 && a.loop.NextTick() <= w.now {
		return
	}
	for _, u := range w.units {
		p := largest(u.procs)
		if p == nil || p.drained || !over(p.size, u.limits.Hard) || w.paused(u) || u.onlyReported() {
			continue
		}
		// A unit has one drain at a time, and a worker that the agent has not found has no limit yet.
		v := a.views[u]
		occupied := slices.ContainsFunc(v.procs, func(p *proc) bool { return p.drained || p.dead })
		backsOff := over(p.boot, u.limits.Hard) && w.now <= u.lastReady+time.Hour
		w.require(!slices.Contains(v.inspected, p) || occupied || backsOff, hardAtOnce, u, "is left over its hard limit")
	}
}

// judgeCuts sees a worker end, or push its jobs back.
func (w *world) judgeCuts(p *proc) {
	for _, j := range p.running {
		if !p.ranOut && !p.deployed && !p.unit.originalDeployed && w.agentStaysUp {
			j.cuts++
			w.require(j.cuts == 1 && p.unit.limits.Soft != 0, fitsFinishes, p.unit, "has "+j.JID+" cut short with memory to spare")
		}
	}
}

// judgeSuspension sees one end. A watchdog ends with the worker's word that it is stopping.
func (w *world) judgeSuspension(p *proc) {
	if length := w.now - p.suspendedAt; p.suspendedAt != 0 {
		w.require(length <= sidekiqTimeout+5*time.Second, continued, p.unit, "stands still for longer than its timeout")
		w.require(p.unit.watchdog == 0 || length <= p.unit.watchdog || p.deployed, continued, p.unit, "trips its watchdog")
	}
}

func (w *world) judgeJobs() {
	for _, j := range w.jobs {
		if j.fate == workload.Parked {
			w.tally.parked++
		}
		if w.agentStaysUp {
			w.require(j.fate == workload.Finished || j.fate == workload.Parked, losesNoJob, j.queue, "has lost "+j.JID)
			w.require(j.fate == workload.Finished || !j.fits, fitsFinishes, j.queue, "has not finished "+j.JID)
		}
	}
}

// judgeExit sees an agent that has been stopped for good exit.
func (w *world) judgeExit() {
	for _, u := range w.units {
		w.require(!slices.ContainsFunc(u.procs, isDrained), endsReplaced, u, "is left quiet by an agent that stops")
	}
}

// judgeEnd sees the host hours after the last fault.
func (w *world) judgeEnd() {
	for _, u := range w.units {
		w.require(!slices.ContainsFunc(u.procs, isDrained), endsReplaced, u, "still has a drained worker")
		w.require(!slices.ContainsFunc(u.procs, func(p *proc) bool { return p.suspendedAt != 0 }), continued, u, "is left suspended")
		if u.isStandby {
			w.require(len(u.procs) == 0 || u.orphaned && u.original == nil, settles, u, "is left running")
			w.require(!u.hasFile, settles, u, "is left behind as a file")
			continue
		}
		w.require(!u.surged, settles, u, "is left outside its ReplicaSet")
		w.require(u.memoryMax == u.ownMax, settles, u, "is left with its ceiling raised")
		w.require(len(u.procs) == u.size || u.stoppedAt != 0 || u.excused, endsReplaced, u, "is left down")
		if p := largest(u.procs); p != nil && !u.onlyReported() && !u.limits.Legacy {
			w.require(!over(p.size, u.limits.Soft), settles, u, "is left over its soft limit")
		}
	}
}
