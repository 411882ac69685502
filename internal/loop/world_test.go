package loop_test

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"sort"
	"strconv"
	"time"

	"github.com/memkiller/memkiller/internal/loop"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/probe"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/state"
	"github.com/memkiller/memkiller/internal/workload"
)

// This file models a host: its supervisors, their workers and the workers' jobs.
// Nothing in it reads the machine.

const (
	sidekiqTimeout = 25 * time.Second
	mib            = 1 << 20
	leanSize       = 20 * mib
)

type world struct {
	rng    *rand.Rand
	now    restart.Time
	agenda []appointment // latest first
	// units begins with those of the apps. The standby and the copies follow.
	units []*unit
	apps  int
	byPID map[int]*proc
	pids  int
	// calm says that the faults are over, and that every worker boots lean.
	calm        bool
	pausedUntil restart.Time

	// ram is the host's ceiling, and sliceMax that of the units in the slice.
	ram, sliceMax uint64
	// runsJobs says that the workers run the jobs of jobs_test.go. Otherwise a drain's jobs end at a random time.
	runsJobs, agentStaysUp, leaks bool
	jobs                          []*job
	// These add to the usual time of each inspection and each save.
	inspectionLag, saveLag time.Duration
	// killsAtSave has the next suspended worker killed just before its save answers, as by a watchdog.
	killsAtSave bool

	redisAwayUntil restart.Time
	// supervisorsAwayUntil is for the container engine and the API server.
	supervisorsAwayUntil restart.Time

	agent *agent // nil while there is none
	// stopRequested says that systemd is stopping the agent for good.
	stopRequested bool
	disk          map[string]*state.Target
	policy        *policy.Policy
	// rules holds the keys of each rule, as YAML.
	rules  map[string]string
	legacy map[string]bool
	// diskPause is the stored pause of all units.
	diskPause restart.Time
	diskCuts  restart.CutJobs

	tally *tally
	// trace takes the events of a run that has failed, when it is played again.
	trace  func(format string, args ...any)
	broken *violation
}

type appointment struct {
	at restart.Time
	do func()
}

type supervisor int

const (
	bySystemd supervisor = iota
	byParent
	bySupervisord
	byEngine
	byKubernetes
	supervisorCount
)

// away says that the unit's supervisor does not answer.
func (w *world) away(u *unit) bool { return u.runBy >= byEngine && w.now < w.supervisorsAwayUntil }

type unit struct {
	name  string
	runBy supervisor
	// surged says that a pod has been taken out of its ReplicaSet.
	surged bool
	limits restart.Limits // by today's policy
	kind   *workload.Kind
	size   int // how many workers it runs
	// supervised is a shared unit, in which runit or a Puma master replaces each worker.
	supervised, restartAlways, isStandby, hasDependents bool

	state      workload.RunState
	job        string // "stop", "restart" or ""
	invocation int
	procs      []*proc
	// bootsFailUntil stands for a bad deploy, or a database that is away.
	bootsFailUntil restart.Time
	fat            uint64 // what a worker boots at
	lastCommand    restart.Time

	// memoryMax is 0 for none, and ownMax is what it is without headroom.
	memoryMax, ownMax uint64
	inSlice           bool
	// watchdog is how long a worker may stand still, or 0.
	watchdog time.Duration
	waiting  []*job
	// original is set for a copy, and hasFile says that the copy exists.
	original *unit
	hasFile  bool
	// originalDeployed says that an operator has stopped or restarted that since the copy was made.
	originalDeployed bool

	// operators says that it is a standby that an operator has started.
	operators   bool
	pausedUntil restart.Time
	// stoppedAt is when its operator stopped it, or 0 if it has been started since.
	stoppedAt restart.Time
	ledger
}

type proc struct {
	// termSent is set before termAt in a suspended worker, which acts on the signal only when it runs again.
	termSent bool

	unit       *unit
	id         workload.ID
	group      int
	invocation string
	size, boot uint64
	readyAt    restart.Time
	termAt     restart.Time
	jobsEnd    restart.Time // set once it has stopped fetching
	dead       bool
	exitedAt   restart.Time
	// subprocess is the size of what its jobs have started.
	subprocess          uint64
	running, pushedBack []*job
	// suspendedAt is 0 while it runs, and pending is what it does once it is continued.
	suspendedAt restart.Time
	pending     []func()
	// ranOut says that the room under one of its ceilings has been nearly gone, and deployed that its supervisor is stopping it.
	ranOut, deployed bool
	// leakedAt is its last step of a steady leak.
	leakedAt restart.Time
	// foreign says that someone other than the agent has quieted it.
	foreign bool
	// redisAnsweredAt is when an agent first stored that its server of jobs answers.
	redisAnsweredAt restart.Time
	workerLedger
}

func (w *world) say(format string, args ...any) {
	if w.trace != nil {
		w.trace("%v "+format, append([]any{w.now}, args...)...)
	}
}

func (w *world) chance(percent int) bool { return w.rng.IntN(100) < percent }

func (w *world) upTo(d time.Duration) time.Duration { return 1 + time.Duration(w.rng.Int64N(int64(d))) }

func pick[T any](w *world, values ...T) T { return values[w.rng.IntN(len(values))] }

func (w *world) after(d time.Duration, do func()) {
	at := w.now + d
	i := sort.Search(len(w.agenda), func(i int) bool { return w.agenda[i].at <= at })
	w.agenda = slices.Insert(w.agenda, i, appointment{at, do})
}

func (w *world) unit(name string) *unit {
	if i := slices.IndexFunc(w.units, func(u *unit) bool { return u.name == name }); i >= 0 {
		return w.units[i]
	}
	original := w.unit((&workload.Target{Name: name}).RuleName())
	copied := &unit{name: name, original: original, runBy: original.runBy, kind: quietKind, size: original.size, isStandby: true, state: workload.RunDown, fat: leanSize, limits: original.limits}
	if w.runsJobs {
		copied.fat, copied.inSlice, copied.memoryMax, copied.ownMax, copied.restartAlways = original.fat, original.inSlice, original.ownMax, original.ownMax, true
	}
	if w.units = append(w.units, copied); w.agent != nil {
		w.agent.views[copied] = new(view)
	}
	return copied
}

// leak grows a worker steadily, up to its ceiling.
func (w *world) leak(p *proc) {
	if p.dead || w.calm {
		return
	}
	p.leakedAt = w.now
	w.take(p, 4*mib, false)
	w.after(500*time.Millisecond, func() { w.whenRunning(p, func() { w.leak(p) }) })
}

func (w *world) setState(u *unit, run workload.RunState, job string) {
	u.state, u.job = run, job
	if w.agent != nil {
		w.agent.hearSupervisor(u)
	}
}

func (w *world) start(u *unit) {
	u.invocation++
	u.stoppedAt = 0
	for range u.size {
		w.spawn(u)
	}
	w.setState(u, workload.RunUp, "")
}

func (w *world) spawn(u *unit) {
	w.pids++
	p := &proc{unit: u, id: workload.ID{PID: w.pids, Started: w.now}, group: w.pids, invocation: strconv.Itoa(u.invocation)}
	if !u.supervised {
		p.group = -u.invocation
	}
	u.procs, w.byPID[p.id.PID] = append(u.procs, p), p
	boot := time.Second + w.upTo(20*time.Second)
	for taken := uint64(0); w.runsJobs && taken < u.fat; taken += takeStep {
		w.after(boot/time.Duration(u.fat)*time.Duration(taken), func() { w.whenRunning(p, func() { w.take(p, takeStep, false) }) })
	}
	w.after(boot, func() {
		switch {
		case p.dead:
		case w.now < cmp.Or(u.original, u).bootsFailUntil: // a copy runs the same code
			w.exit(p)
		default:
			p.readyAt, p.boot, p.size = w.now, u.fat, u.fat
			w.noteReady(p)
			if w.agent != nil {
				w.agent.handle(loop.Probed{Kind: probe.Appeared, PID: p.id.PID, RSS: p.size})
			}
			w.fetch(cmp.Or(u.original, u))
		}
	})
}

// stopFetching is what TSTP and TERM have in common.
func (w *world) stopFetching(p *proc) {
	switch {
	case p.jobsEnd != 0:
	case len(p.running) > 0:
		p.jobsEnd = busy
	case w.runsJobs:
		p.jobsEnd = w.now
	default:
		p.jobsEnd = w.now + w.upTo(pick(w, time.Millisecond, 20*time.Second, 2*time.Minute))
	}
}

func (w *world) term(p *proc) {
	if p.termSent = true; w.agent != nil {
		w.agent.hearStopSignal(p)
	}
	w.whenRunning(p, func() { w.actOnTerm(p) })
}

func (w *world) actOnTerm(p *proc) {
	if p.termAt != 0 {
		return
	}
	p.termAt = w.now
	w.stopFetching(p)
	if w.runsJobs {
		w.shutDown(p)
	} else if hangs := p.readyAt != 0 && w.chance(15); !hangs {
		w.after(min(max(p.jobsEnd-w.now, 0), sidekiqTimeout)+w.upTo(time.Second), func() { w.whenRunning(p, func() { w.exit(p) }) })
	}
}

// termAll is a stop by systemd or by a cluster parent.
func (w *world) termAll(u *unit, killAfter time.Duration) {
	for _, p := range u.procs {
		p.deployed = true
		w.term(p)
		w.after(killAfter, func() { w.exit(p) })
	}
}

func (w *world) exit(p *proc) {
	if p.dead {
		return
	}
	u, invocation := p.unit, p.unit.invocation
	w.judgeCuts(p)
	w.judgeSuspension(p)
	p.dead, p.exitedAt = true, w.now
	u.procs = slices.DeleteFunc(u.procs, func(other *proc) bool { return other == p })
	w.noteExit(p)
	if w.agent != nil {
		w.agent.hearExit(p)
	}
	unlessOvertaken := func(run workload.RunState, do func(*unit)) {
		w.after(w.upTo(2*time.Second), func() {
			if u.state == run && u.invocation == invocation {
				do(u)
			}
		})
	}
	switch {
	case u.runBy == bySupervisord && u.state == workload.RunUp && !u.restartAlways:
		w.setState(u, workload.RunDown, "")
	case u.runBy == byKubernetes && len(u.procs) == 0 && u.job == "":
		w.setState(u, workload.RunChanging, "")
		w.after(pick(w, time.Second, time.Second, 20*time.Second, 5*time.Minute), func() {
			if u.state == workload.RunChanging && u.invocation == invocation {
				w.start(u)
			}
		})
	case u.supervised && u.state == workload.RunUp:
		unlessOvertaken(workload.RunUp, w.spawn)
	case len(u.procs) > 0 && u.state == workload.RunUp:
		w.termAll(u, 2*time.Minute)
	case len(u.procs) > 0:
	case u.job == "restart" && (u.isStandby || u.supervised || u.runBy == byKubernetes || w.calm || w.runsJobs || w.chance(85)):
		w.start(u)
	case u.job == "" && u.restartAlways:
		w.setState(u, workload.RunChanging, "")
		unlessOvertaken(workload.RunChanging, w.start)
	default: // stopped, ended without a Restart=, or at its start limit
		w.setState(u, workload.RunDown, "")
	}
}

// queue gives systemd a stop or a restart job.
func (w *world) queue(u *unit, job string) {
	switch {
	case len(u.procs) > 0:
		w.setState(u, workload.RunStopping, job)
		timeout := 15 * time.Second
		if u.limits.SafeStop {
			timeout = 2 * time.Minute
		} else if w.runsJobs {
			timeout = heartbeatAge / 2 // so that only a save has the youngest jobs
		}
		w.termAll(u, timeout)
	case job == "restart":
		w.start(u)
	default:
		w.setState(u, workload.RunDown, "")
	}
}

// largest is the largest of these workers that is still the agent's to restart, or nil.
func largest(procs []*proc) (found *proc) {
	for _, p := range procs {
		if !p.dead && !p.foreign && p.readyAt != 0 && (found == nil || p.size > found.size) {
			found = p
		}
	}
	return found
}
