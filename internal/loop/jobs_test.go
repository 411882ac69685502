package loop_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/loop"
	"github.com/memkiller/memkiller/internal/probe"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/workload"
)

// This file has the hosts whose workers run jobs that take memory, under real ceilings and mostly with no limit in their rule.

const (
	concurrency = 5
	// takeStep is how much a job takes at a time, as one huge page.
	takeStep = 2 * mib
	// heartbeatAge is the age from which Redis has a job's payload, as Sidekiq's heartbeat does.
	heartbeatAge = 10 * time.Second
	jobsPerHost  = 30
	// busy stands for "not yet" in proc.jobsEnd.
	busy = restart.Time(1 << 60)
)

type job struct {
	workload.Job
	queue *unit
	// It takes peak at rate, in bytes a second, works on for so long, and then gives back all but what it keeps.
	peak, rate, keeps int64
	works             time.Duration
	bySubprocess      bool
	// fits says that it finishes on a fresh worker with no guard.
	fits bool

	fate      workload.Fate // empty while it waits or runs
	startedAt restart.Time
	taken     int64
	// run counts its starts, deaths the times that it has taken the last of the memory, and cuts those that a limit has cut it short.
	run, deaths, cuts int
}

// savedRuns is the jobs that ran at a save.
type savedRuns map[*job]bool

func (savedRuns) Release() {}

// TestSimulationOfCeilings has the agent stay up on three hosts of four. On the others it also dies, which can cost a young job.
func TestSimulationOfCeilings(t *testing.T) {
	sum, runs := simulateAll(t, *runs/5, simulateJobs)
	t.Logf("%d runs: %d jobs, %d of them parked; %d drains, %d by oom_guard; %d suspensions, %d KILLs, %d OOM kills, %d jobs pushed back by their worker, %d agent crashes",
		runs, sum.jobs, sum.parked, sum.drains, sum.guarded, sum.suspensions, sum.kills, sum.oomKills, sum.pushedBack, sum.crashes)
	if runs >= 100 && min(sum.parked, sum.guarded, sum.suspensions, sum.kills, sum.pushedBack, sum.crashes, sum.soft) < int(runs)/10 {
		t.Error("too little happens on these hosts to prove anything")
	}
}

func simulateJobs(seed uint64, sum *tally, trace func(string, ...any)) *violation {
	w := newWorld(rand.New(rand.NewPCG(seed, 1)), sum, trace)
	w.runsJobs, w.agentStaysUp, w.leaks = true, w.chance(75), w.chance(50)
	w.populateUnderCeilings()
	w.startAgent()
	const booted = 30 * time.Second
	for range jobsPerHost {
		w.after(booted+w.upTo(stormLength), w.enqueueSomething)
	}
	for range 3 {
		w.after(booted+w.upTo(stormLength), w.disturb)
	}
	w.after(booted+stormLength, func() { w.calm = true })
	w.play(w.now + stormLength + calmLength)
	w.judgeJobs()
	return w.broken
}

// builtInLimits are those of a Sidekiq whose rule sets no limit of its own.
func builtInLimits() restart.Limits {
	return restart.Limits{
		Rule: "all", Replacing: restart.Replacing{Handler: restart.BySupervisor}, Turns: restart.Turns{MaxConcurrent: 1},
		Shutdown: restart.Shutdown{KillAfter: 27 * time.Second, KillLeeway: restart.Backstop},
	}
}

func (w *world) populateUnderCeilings() {
	shape := pick(w, "own", "own", "slice", "host")
	switch shape {
	case "slice":
		w.sliceMax = pick[uint64](w, 600, 1024) * mib
	case "host":
		w.ram = 1024 * mib
	}
	limits := builtInLimits()
	keys := "name: all" + pick(w, "", "", "", ", standby: auto", ", headroom: 100MiB")
	if w.chance(25) {
		limits.Soft, limits.Grace, keys = 100*mib, 10*time.Second, keys+", soft_limit: 100MiB, grace_time: 10s"
	}
	for i := range 1 + w.rng.IntN(3) {
		u := &unit{
			name: fmt.Sprintf("unit%d.service", i), kind: quietKind, size: 1, fat: 40 * mib, limits: limits, inSlice: shape == "slice",
			runBy: pick(w, bySystemd, bySystemd, byEngine), restartAlways: true, watchdog: pick(w, 0, 0, 5*time.Second),
		}
		if u.limits.SafeStop = u.runBy == bySystemd; shape == "own" {
			u.memoryMax = pick[uint64](w, 300, 600) * mib
			u.ownMax = u.memoryMax
		}
		w.units = append(w.units, u)
		w.start(u)
	}
	w.apps, w.rules["all"] = len(w.units), keys
	w.reload()
}

// disturb is a deploy, whose stop timeout may be too short, or the agent's death.
func (w *world) disturb() {
	if u := pick(w, w.units[:w.apps]...); w.chance(50) && u.job == "" && !w.calm {
		w.deploy(u, "restart")
	} else if w.agent != nil && w.agent.mayCrash() {
		w.noteCrash(nil)
		w.endAgent()
	}
}

func (w *world) enqueueSomething() {
	u := pick(w, w.units[:w.apps]...)
	_, nearest := w.leastRoom(u)
	room := int64(cmp.Or(u.ownMax, w.ceiling(nearest)) - u.fat)
	j := job{works: w.upTo(pick(w, time.Second, 20*time.Second, 10*time.Minute)), rate: pick[int64](w, 4, 20, 200, 4000) * mib, fits: true}
	switch kind := w.rng.IntN(20); {
	case kind < 2 && w.leaks: // in many short jobs
		for i := range 60 {
			w.after(time.Duration(i)*time.Second, func() {
				w.enqueue(u, job{peak: 4 * mib, keeps: 4 * mib, rate: 200 * mib, works: 100 * time.Millisecond, fits: true})
			})
		}
		return
	case kind < 4:
		j.peak, j.fits = 1<<40, false
	case kind < 5:
		j.peak, j.fits, j.bySubprocess, j.rate = 1<<40, false, true, 20*mib
	case kind < 8:
		// Beside a leak or under a shared ceiling, whether it fits depends on the others.
		j.peak, j.fits = room*int64(50+w.rng.IntN(40))/100, nearest == u.name && !w.leaks
	}
	w.enqueue(u, j)
}

func (w *world) enqueue(u *unit, j job) {
	j.Job, j.queue = workload.Job{JID: fmt.Sprint("job", len(w.jobs)), Class: "AJob"}, u
	w.jobs, u.waiting = append(w.jobs, &j), append(u.waiting, &j)
	w.tally.jobs++
	w.fetch(u)
}

func (w *world) putBack(j *job, after time.Duration) {
	w.after(after, func() {
		j.queue.waiting = slices.Insert(j.queue.waiting, 0, j)
		w.fetch(j.queue)
	})
}

// fetch has the workers of a unit, and of its copies, take what waits. The large jobs of a queue run one at a time, so that each fits or does not.
func (w *world) fetch(queue *unit) {
	isLarge := func(j *job) bool { return j.peak > 4*mib }
	for _, u := range w.units {
		for _, p := range u.procs {
			for (u == queue || u.original == queue) && p.readyAt != 0 && p.jobsEnd == 0 && p.suspendedAt == 0 && len(p.running) < concurrency {
				i := slices.IndexFunc(queue.waiting, func(j *job) bool { return !isLarge(j) || !slices.ContainsFunc(p.running, isLarge) })
				if i < 0 {
					break
				}
				j := queue.waiting[i]
				queue.waiting, p.running = slices.Delete(queue.waiting, i, i+1), append(p.running, j)
				j.run, j.startedAt, j.taken = j.run+1, w.now, 0
				w.say("%s starts in worker %d: %+v", j.JID, p.id.PID, *j)
				w.work(p, j, j.run)
			}
		}
	}
}

func (w *world) work(p *proc, j *job, run int) {
	delay, step := j.works, min(j.peak-j.taken, takeStep)
	if step > 0 {
		delay = time.Duration(step * int64(time.Second) / j.rate)
	}
	act := func() {
		switch {
		case j.run != run || !slices.Contains(p.running, j) || p.dead:
		case step > 0:
			j.taken += step
			w.take(p, step, j.bySubprocess)
			w.work(p, j, run)
		default:
			w.finish(p, j)
		}
	}
	w.after(delay, func() {
		if j.bySubprocess {
			act()
		} else {
			w.whenRunning(p, act)
		}
	})
}

func (w *world) finish(p *proc, j *job) {
	j.fate, p.running = workload.Finished, slices.DeleteFunc(p.running, func(other *job) bool { return other == j })
	w.take(p, j.keeps-j.taken, j.bySubprocess)
	if room, _ := w.leastRoom(p.unit); room > 2*nearlyOut && !p.drained {
		p.ranOut = false
	}
	if p.jobsEnd != 0 && len(p.running) == 0 {
		if p.jobsEnd = w.now; p.termAt != 0 {
			w.after(w.upTo(time.Second), func() { w.whenRunning(p, func() { w.exit(p) }) })
		}
	}
	w.fetch(j.queue)
}

// killSubprocess ends its job with an error of its own.
func (w *world) killSubprocess(p *proc) {
	if i := slices.IndexFunc(p.running, func(j *job) bool { return j.bySubprocess }); i >= 0 {
		w.finish(p, p.running[i])
	} else {
		p.subprocess = 0 // its job has been pushed back already
	}
}

// shutDown follows TERM. The timeout runs on while the worker is suspended.
func (w *world) shutDown(p *proc) {
	wait := sidekiqTimeout
	if len(p.running) == 0 {
		wait = 0
	}
	w.after(wait+w.upTo(50*time.Millisecond), func() {
		w.whenRunning(p, func() {
			w.judgeCuts(p)
			p.pushedBack, p.running, p.jobsEnd = p.running, nil, w.now
			for _, j := range p.pushedBack {
				w.tally.pushedBack++
				w.putBack(j, 0)
			}
			w.after(w.upTo(time.Second), func() { w.whenRunning(p, func() { w.exit(p) }) })
		})
	})
}

func culprit(jobs []*job) *job {
	if len(jobs) == 0 {
		return nil
	}
	return slices.MaxFunc(jobs, func(a, b *job) int { return int(a.taken - b.taken) })
}

// saveJobs finds the jobs early in its search, since it reads the small mappings first. It finds none in a dead worker.
func (a *agent) saveJobs(task loop.SaveJobs) {
	p, saved := a.procOf(task.Worker.PID), savedRuns{}
	length := a.w.saveLag + a.w.upTo(min(task.Within, 500*time.Millisecond))
	a.w.after(length/10, func() {
		for _, j := range p.running {
			saved[j] = !p.dead
		}
	})
	a.send(0, length, func() loop.Event {
		guilty := culprit(p.running)
		if task.Suspended && a.w.killsAtSave {
			a.w.killsAtSave = false
			a.w.exit(p)
		}
		return loop.JobsSaved{Worker: task.Worker, Suspended: task.Suspended, Saved: workload.Saved{
			Jobs: saved, Safe: task.Suspended && !p.dead, ShuttingDown: p.termAt != 0, NeedsPlacing: guilty != nil && guilty.deaths > 0,
		}}
	})
}

// account places the jobs whose payload the loop has handed over, or that are old enough for the heartbeat.
func (a *agent) account(task loop.AccountForJobs) loop.Event {
	w, p, ending := a.w, a.procOf(task.Worker.PID), task.Ending
	accounted := loop.Accounted{Worker: task.Worker}
	guilty := culprit(slices.Concat(p.running, p.pushedBack))
	if guilty != nil && ending.OutOfMemory && guilty.taken > 4*mib {
		guilty.deaths++
	}
	for _, j := range p.pushedBack {
		accounted.Jobs = append(accounted.Jobs, workload.JobFate{Job: j.Job, Fate: workload.Requeued})
	}
	for _, j := range p.running {
		isSaved := slices.ContainsFunc(ending.Saved, func(saved workload.SavedJobs) bool { return saved.(savedRuns)[j] })
		fate := workload.Requeued
		switch {
		case !isSaved && p.exitedAt-j.startedAt < heartbeatAge:
			fate = workload.Lost
		case j.deaths >= restart.PoisonAfter, !ending.OutOfMemory && !ending.ToldToStop:
			fate = workload.Parked
		default:
			w.putBack(j, 0)
		}
		if accounted.Jobs = append(accounted.Jobs, workload.JobFate{Job: j.Job, Fate: fate}); fate != workload.Requeued {
			w.say("%s of worker %d is %s", j.JID, p.id.PID, fate)
			j.fate = fate
		}
	}
	p.running = nil
	return accounted
}

// runningJobs answers as package task does.
func (a *agent) runningJobs(key string, cut restart.CutJobs) (long bool, spared time.Duration) {
	for _, p := range a.w.unit(key).procs {
		for _, j := range p.running {
			age := a.w.now - j.startedAt
			long, spared = long || age >= 3*time.Second, max(spared, restart.SparedFor(cut.Cuts(j.JID))-age)
		}
	}
	return long, spared
}

func (a *agent) hearStopSignal(p *proc) {
	if a.holds(p) {
		a.w.after(a.w.upTo(probeLag), func() { a.handle(loop.Probed{Kind: probe.ToldToStop, PID: p.id.PID}) })
	}
}
