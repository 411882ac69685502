package loop

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/report"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/state"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	// An inspection fails while a supervisor is re-executed, so it is repeated, and only a lasting failure is reported.
	firstRetry = 250 * time.Millisecond
	patientFor = 4 * time.Second
	slowestTry = time.Minute
	// titleLag is how long a worker may take to show in its title that it is quiet.
	titleLag = 12 * time.Second
	// usualBoot is how long an app takes to load.
	usualBoot = 15 * time.Second
	// bootGrowth is what a worker may add between naming its first thread and being ready without a job's help.
	bootGrowth = 16 << 20
)

// inspect reads what surrounds a worker, if that is wanted, and then guards it.
func (l *Loop) inspect(w *worker) {
	if !l.wanted(w) && !w.Target.Provisional {
		return
	}
	if !w.Target.User {
		l.search.inspecting++
	}
	l.start(Inspect{Worker: w.Worker, Policy: l.policy})
}

// wanted says whether a rule matches the worker, or a restart depends on it.
func (l *Loop) wanted(w *worker) bool {
	if w.target != nil || l.policy.RuleFor(w.Target, w.Kind.Name) != nil {
		return true
	}
	key, own := w.Target.Outermost().Key, w.Target.Commanded().Key
	return slices.ContainsFunc(l.machine.Targets(), func(m *restart.Target) bool {
		site := l.targets[m.Key].site
		return m.Limits.Standby.Shares(key) || m.Standby.Key == key || m.Standby.Key == own ||
			site.Kind.Name == w.Kind.Name && site.Target.Outermost().Key == key
	})
}

// Inspected answers Inspect.
type Inspected struct {
	// Before is the worker that was asked about. The rest is zero if there is an error.
	Before *workload.Worker
	Err    error

	Worker *workload.Worker
	Site   *discover.Site
	// Born is when it started.
	Born        restart.Time
	Jobs        workload.JobSource
	JobSettings workload.JobSettings
	// DirRemoved says that its working directory is gone, and Quiet that it shows that it is quiet.
	DirRemoved, Quiet bool
	// Scope is set if this inspection placed the worker.
	Scope    string
	Problems []error
}

func (e Inspected) handle(l *Loop) {
	if !e.Before.Target.User {
		l.search.inspecting--
	}
	switch w := l.held(e.Before.ID); {
	case w == nil:
	case e.Err == nil:
		w.Worker = e.Worker
		if l.wanted(w) {
			l.adopt(w, e)
		} else {
			w.process.EndEarlyWatch()
		}
		l.askAgainIfProvisional(w)
	case errors.Is(e.Err, workload.ErrNotAWorker) && w.Target.Provisional && w.target == nil:
	default:
		w.retry = min(max(2*w.retry, firstRetry), slowestTry)
		if w.retry == patientFor && w.target == nil {
			l.report(nil, report.Unguarded{PID: w.PID, Unit: w.Target.Name, Err: e.Err})
		}
		if w.target != nil {
			l.startWaitingLookups(w.target, w)
		}
		l.inspectLater(w)
	}
	l.announceIfReady()
}

// askAgainIfProvisional is how the agent reconnects to a supervisor that was away.
func (l *Loop) askAgainIfProvisional(w *worker) {
	if !w.Target.Provisional {
		w.retry = 0
		return
	}
	w.retry = min(max(2*w.retry, firstRetry), slowestTry)
	l.inspectLater(w)
}

func (l *Loop) inspectLater(w *worker) {
	if !w.retryPlanned {
		w.retryPlanned = true
		l.after(w.retry, inspectAgain{w.ID})
	}
}

type inspectAgain struct{ worker workload.ID }

func (e inspectAgain) handle(l *Loop) {
	if w := l.held(e.worker); w != nil {
		w.retryPlanned = false
		l.inspect(w)
	}
}

// adopt hands an inspected worker to the state machine.
func (l *Loop) adopt(w *worker, found Inspected) {
	isNew := w.target == nil
	// What was found in a release that has been removed since is still right, unless the rule names other sources.
	if w.jobs == nil || w.jobSettings != found.JobSettings || !found.DirRemoved {
		w.jobs, w.jobSettings = found.Jobs, found.JobSettings
	}
	if isNew {
		l.attach(w, found.Site)
	}
	t, site := w.target, *found.Site
	// A worker that its supervisor has named at last is announced again, since what happens to it may have changed.
	announce := isNew
	if !isNew && t.site.Target.Provisional && !site.Target.Provisional {
		announce = t.key == site.Target.Key
		if !announce {
			l.enqueue(rejoin{t.key})
		}
	}
	// A program keeps its key, and takes the rest from its supervisor.
	claimed := *site.Target
	claimed.Key, t.claim = t.key, site.Target
	if claimed.Key != t.claim.Key {
		claimed.Labels, claimed.Within = t.site.Target.Labels, cmp.Or(t.claim.Within, t.claim)
	}
	site.Target = &claimed
	for _, other := range t.workers {
		if timeout := other.Config.Timeout; timeout.Source != "" {
			site.Config.Timeout = site.Config.Timeout.Longer(timeout)
		}
	}
	moved := !w.inspected || isNew || t.site.Target.Cgroup != site.Target.Cgroup || t.site.Exclusive != site.Exclusive
	earlier := l.replan(t, &site)
	if moved {
		l.placeUnderCeilings(t)
	}
	if !w.inspected && !l.Kernel.HasProbe() {
		memory, _ := l.Kernel.CgroupMemory(site.Target.Cgroup) // with no cgroup there is no count
		t.oomKills = memory.OOMKills
	}

	if announce {
		l.report(t, report.Discovered{PID: w.PID, HasRule: t.plan.Rule != nil})
	}
	l.reportWarnings(t, earlier)
	if found.Scope != "" {
		l.report(t, report.Placed{PID: w.PID, Scope: found.Scope})
	}
	for _, problem := range found.Problems {
		l.report(t, report.Warning(problem.Error()))
	}
	if m := l.machine.Target(t.key); m != nil && m.Draining(w.ID) && t.drainOf(m.Restart).Dependents == nil {
		t.drainOf(m.Restart).Dependents = namesOfRunning(site.Dependents) // for a stop that comes too early for checkStop
	}
	l.startWaitingLookups(t, w)
	l.lendSources(w)
	l.meetServer(w)

	// Queued first, so that it comes before the measuring that Ready asks for.
	l.enqueue(TitleChecked{Worker: w.ID, Quiet: found.Quiet || w.quietedEarly})
	if !w.inspected {
		w.inspected = true
		l.checkTitle(w, titleLag) // it may have been quieted before the agent held it, and too lately for its title to show that
	}
	l.enqueue(w.boot)
	l.step(restart.Ready{
		Key:       t.key,
		Limits:    t.plan.Limits,
		Program:   site.Program,
		Formerly:  site.Target.Outermost().Key,
		OnRequest: site.OnRequest,
		Worker: restart.Worker{
			ID: w.ID, Born: found.Born, Group: w.Group, Instance: w.Instance, BootSize: l.bootSize(t, w), Jitter: l.Random(),
		},
	}, 0)
	delete(l.guard.absent, t.key)
	l.applyPause(t)
	if isNew && t.plan.Limits.Standby.Role == workload.SharedStandby {
		for _, other := range l.sortedWorkers() {
			if other.target == nil && t.plan.Limits.Standby.Shares(other.Target.Outermost().Key) {
				l.inspect(other)
			}
		}
	}
}

// attach puts a new worker into the target of its program.
func (l *Loop) attach(w *worker, site *discover.Site) {
	own := site.TargetFor(site.Plan(l.policy), func(key string) (discover.Occupant, bool) {
		if m := l.machine.Target(key); m != nil {
			// The exit of the old workers may not have been reported yet.
			vacant := !slices.ContainsFunc(l.targets[key].workers, func(w *worker) bool { return !w.process.Exited() })
			return discover.Occupant{Program: cmp.Or(m.Program, site.Program), Vacant: vacant}, true
		}
		return discover.Occupant{}, false
	})
	t := l.targets[own.Key]
	if t == nil {
		t = &target{key: own.Key, site: &discover.Site{Target: own}}
		l.targets[t.key] = t
	}
	w.target, t.workers = t, append(t.workers, w)
	w.recordLost = w.predatesAgent && l.damaged[state.FileOf(t.key)] != nil
}

func (l *Loop) sortedWorkers() []*worker {
	return slices.SortedFunc(maps.Values(l.workers), func(a, b *worker) int { return a.PID - b.PID })
}

// replan applies the policy to a target's site, and returns the warnings that have been reported before.
func (l *Loop) replan(t *target, site *discover.Site) (earlier []workload.Warning) {
	if t.inspected {
		earlier = t.plan.Warnings
	}
	t.site, t.plan, t.inspected = site, site.Plan(l.policy), true
	// After a reload, the supervisor may be told to restart several programs together. It must not while they are apart.
	if t.key != t.claim.Key && !site.SplitsByProgram(t.plan) {
		l.enqueue(rejoin{t.key})
	}
	return earlier
}

// rejoin has the workers of a program be found again, and so join the first target of their claim.
type rejoin struct{ key string }

func (e rejoin) handle(l *Loop) {
	if m := l.machine.Target(e.key); m != nil && m.Restart == nil {
		for _, w := range slices.Clone(l.targets[e.key].workers) {
			l.detach(w)
			w.target = nil
			l.inspect(w)
		}
	}
}

func (l *Loop) reportWarnings(t *target, earlier []workload.Warning) {
	for _, warning := range t.plan.Warnings {
		if t.plan.Rule != nil && !slices.Contains(earlier, warning) {
			l.report(t, report.Warning(warning.String()))
		}
	}
}

// bootSize is the target's size as it was before the worker's first job, or 0 if nobody saw that.
func (l *Loop) bootSize(t *target, w *worker) uint64 {
	if w.Kind.Declared != nil {
		return sizeIfOverAtOnce(l.machine.Target(t.key))
	}
	if w.bootRSS == 0 {
		return 0
	}
	sizes, err := t.measuring().Read(l.Kernel)
	if err != nil {
		return 0
	}
	fresh := min(sizes.RSS[slices.Index(t.workers, w)], w.bootRSS+bootGrowth)
	if t.plan.Limits.Measure == policy.MeasureRSS {
		return fresh
	}
	// What the cgroup would hold if all its workers were as fresh as this one.
	for _, rss := range sizes.RSS {
		sizes.Total -= min(rss-min(rss, fresh), sizes.Total)
	}
	return sizes.Total
}

// sizeIfOverAtOnce stands in for the boot size of a worker that does not show when it has booted. If the
// one before it was over a limit within its first seconds, restarts back off as if that were its size at boot.
func sizeIfOverAtOnce(m *restart.Target) uint64 {
	if m == nil || m.Restart == nil {
		return 0
	}
	r := m.Restart
	if (r.Reason == restart.HardLimit || r.Reason == restart.SoftLimit) && r.WorkerAge < usualBoot && r.GoneAt-r.Began < usualBoot {
		return r.Size
	}
	return 0
}
