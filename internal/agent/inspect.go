package agent

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/sidekiq"
	"github.com/memkiller/memkiller/internal/state"
)

const (
	systemLane = "inspect"
	// An inspection fails while systemd is re-executed, so it is repeated, and only a lasting failure is told.
	firstRetry = 250 * time.Millisecond
	patientFor = 4 * time.Second
	slowestTry = time.Minute
	// titleLag is how long Sidekiq may take to show in its title that it is quiet.
	titleLag = 12 * time.Second
	// bootGrowth is what a worker may add between naming its first thread and being ready without a job's help.
	bootGrowth = 16 << 20
)

type ruleSources struct{ redisURL, logFile string }

// inspection is what was found out about one worker, off the loop.
type inspection struct {
	worker      *discover.Worker
	site        *discover.Site
	sources     *sidekiq.Sources
	ruleSources ruleSources
	dirRemoved  bool
	// scope is set if this inspection placed the worker.
	scope    string
	problems []error
}

// inspect reads the unit around a worker, if that is wanted, and then guards it.
func (a *agent) inspect(w *worker) { a.tryInspect(w, firstRetry) }

func (a *agent) tryInspect(w *worker, retry time.Duration) {
	if a.workers[w.PID] != w || !a.wanted(w) {
		return
	}
	lane := systemLane
	if w.Unit.Manager.User {
		lane += strconv.Itoa(w.Unit.Manager.UID)
	}
	before, p := w.Worker, a.policy
	a.lanes.run(lane, func() {
		if a.ctx.Err() != nil {
			return
		}
		result, err := a.examine(before, p)
		a.post(a.ctx, func() {
			switch {
			case a.workers[w.PID] != w:
			case err == nil:
				a.adopt(w, result)
			default:
				if retry == patientFor && w.unit == nil {
					a.tell(nil, newEntry(eventlog.Error, eventlog.Warning, fmt.Sprintf("worker %d is not guarded yet: %v", w.PID, err), "unit", w.Unit.Name))
				}
				a.after(retry, func() { a.tryInspect(w, min(2*retry, slowestTry)) })
			}
		})
	})
}

// wanted says whether a rule matches the worker, or a restart depends on it.
func (a *agent) wanted(w *worker) bool {
	if a.policy.Match(w.Unit.Name, w.Kind) != nil {
		return true
	}
	key := discover.Address{Unit: w.Unit}.Key()
	return slices.ContainsFunc(a.machine.Units(), func(u *restart.Unit) bool {
		return u.Limits.Standby == key || u.Spare == key || u.Limits.Kind == w.Kind && a.units[u.ID].site.Unit == w.Unit
	})
}

// examine inspects a worker and gives it a cgroup to be measured by. It runs off the loop.
func (a *agent) examine(before *discover.Worker, p *policy.Policy) (result inspection, err error) {
	if result.worker, result.site, err = a.find(before); err != nil {
		return result, err
	}
	plan := result.site.Plan(p, result.site.Context())
	switch {
	case plan.Place:
		scope, err := discover.Place(a.ctx, result.worker, result.site)
		if err != nil {
			result.problems = append(result.problems, err)
			break
		}
		result.scope = scope
		if result.worker, result.site, err = a.find(before); err != nil {
			return result, err
		}
	case plan.NeedsAccounting:
		if err := result.site.EnableMemoryAccounting(a.ctx); err != nil {
			result.problems = append(result.problems, err)
		}
	}
	if result.worker.Kind == policy.KindSidekiq {
		result.sources = new(result.worker.Sources(result.site, &plan.Settings))
		result.ruleSources = ruleSources{plan.Settings.RedisURL, plan.Settings.LogFile}
		result.dirRemoved = result.worker.Access().DirRemoved()
	}
	return result, nil
}

// find starts from the pid again, since a sibling's placement may have moved the worker.
func (a *agent) find(before *discover.Worker) (*discover.Worker, *discover.Site, error) {
	w, err := a.Finder.Recognise(before.PID)
	if err != nil {
		return nil, nil, err
	}
	if w.ID != before.ID {
		return nil, nil, os.ErrProcessDone
	}
	w.AtStart = before.AtStart
	return a.Finder.Inspect(a.ctx, w)
}

// adopt hands an inspected worker to the state machine.
func (a *agent) adopt(w *worker, result inspection) {
	u, isNew := w.unit, w.unit == nil
	if isNew {
		id := result.site.Key()
		if u = a.units[id]; u == nil {
			u = &unit{id: id}
			a.units[id] = u
		}
		w.unit, u.workers = u, append(u.workers, w)
		w.recordLost = w.bootRSS == 0 && a.damaged[state.FileOf(id)] != nil
		u.cancel(followJobs)
		u.cancel(blameInGrace)
	}
	// What was found in a release that has been removed since is still right, unless the rule names other sources.
	if w.Worker = result.worker; w.sources == nil || w.ruleSources != result.ruleSources || !result.dirRemoved {
		w.sources, w.ruleSources = result.sources, result.ruleSources
	}
	u.site = result.site
	for _, other := range u.workers {
		if timeout := other.AtStart.Timeout; timeout.Source != "" && timeout != u.site.Timeout {
			u.site.Timeout = sidekiq.LongerTimeout(u.site.Timeout, timeout)
		}
	}
	before := a.replanQuietly(u)
	a.meetRedis(w)
	if m := a.machine.Unit(u.id); m != nil && m.Draining(w.id()) && u.drainOf(m.Restart).Dependents == nil {
		a.noteDependents(u, u.drainOf(m.Restart), u.site.Dependents) // for a TERM that comes too early for checkStop
	}
	if isNew {
		a.tellDiscovered(u, w)
	}
	a.tellWarnings(u, before)
	if result.scope != "" {
		a.tell(u, about(w, newEntry(eventlog.Info, eventlog.Placed, fmt.Sprintf("%s: moved its workers into %s", u.name(), result.scope), "scope", result.scope)))
	}
	for _, problem := range result.problems {
		a.warn(u, problem.Error())
	}

	a.step(restart.Ready{Unit: u.id, Limits: u.plan.Limits, Program: u.site.Program, Worker: restart.Worker{
		ID: w.id(), Born: w.Born(), Group: w.Group, Invocation: w.Invocation, BootSize: bootSize(u, w), Jitter: rand.Float64(),
	}})
	if isNew && w.bootRSS == 0 {
		// It was up before the agent, and may have been quieted too lately for its title to show it.
		a.noticeQuiet(w)
		a.after(titleLag, func() {
			a.noticeQuiet(w)
			w.recordLost = false
		})
	}
	if isNew && u.plan.Limits.Standby != "" {
		for _, other := range a.workers {
			if other.unit == nil && other.Unit == u.plan.Standby(u.site).Unit {
				a.inspect(other)
			}
		}
	}
}

// noticeQuiet deals with a worker whose title shows a TSTP that the agent has missed, and says whether it did.
func (a *agent) noticeQuiet(w *worker) bool {
	m := a.machine.Unit(w.unit.id)
	if a.workers[w.PID] != w || m.Worker(w.id()).Foreign || m.Draining(w.id()) {
		return false
	}
	if !sidekiq.ReadTitle(w.PID).Stopping {
		return false
	}
	if w.recordLost && !m.Limits.DryRun {
		// Most likely an earlier agent's doing.
		a.step(restart.Requested{Unit: m.ID})
	}
	a.step(restart.Quieted{Unit: m.ID, Worker: w.id()})
	return true
}

// replan applies the policy to a unit anew, and tells the warnings that are new.
func (a *agent) replan(u *unit) { a.tellWarnings(u, a.replanQuietly(u)) }

func (a *agent) replanQuietly(u *unit) (before []discover.Warning) {
	if u.inspected {
		before = u.plan.Warnings
	}
	u.plan, u.inspected = u.site.Plan(a.policy, u.site.Context()), true
	return before
}

func (a *agent) tellWarnings(u *unit, before []discover.Warning) {
	for _, warning := range u.plan.Warnings {
		if u.plan.Rule != nil && !slices.Contains(before, warning) {
			a.warn(u, warning.String())
		}
	}
}

// bootSize is the unit's size as it was before the worker's first job, or 0 if nobody saw that.
func bootSize(u *unit, w *worker) uint64 {
	if w.bootRSS == 0 {
		return 0
	}
	sizes, err := readSizes(u.site, u.plan.Limits.Measure, found(u.workers))
	if err != nil {
		return 0
	}
	fresh := min(sizes.rss[slices.Index(u.workers, w)], w.bootRSS+bootGrowth)
	if u.plan.Limits.Measure == policy.MeasureRSS {
		return fresh
	}
	// What the cgroup would hold if all its workers were as fresh as this one.
	for _, rss := range sizes.rss {
		sizes.unit -= min(rss-min(rss, fresh), sizes.unit)
	}
	return sizes.unit
}
