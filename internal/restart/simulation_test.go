package restart_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/restart"
)

var (
	runs      = flag.Uint64("runs", 10_000, "the number of simulated hosts")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first of them")
	only      = flag.String("only", "", "pass over the runs that break another invariant than this")
)

const (
	// stormLength is how long a host has faults, and calmLength how long it then has to recover.
	stormLength = 15 * time.Minute
	calmLength  = 3 * time.Hour
	incidents   = 40
	// maxMoments ends a run that spins.
	maxMoments = 20_000
)

type tally struct{ drains, soft, kills, crashes int }

// TestSimulation runs the machine on random hosts. A failure names its seed,
// and -v with "-seed N -runs 1" prints that run's events and actions.
func TestSimulation(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(1000)) // the heap is so small that collecting would take a third of the time
	var sum tally
	runs := *runs
	if testing.Short() {
		runs = min(runs, 500)
	}
	var trace func(string, ...any)
	if runs == 1 {
		trace = t.Logf
	}
	for seed := *firstSeed; seed < *firstSeed+runs; seed++ {
		if broken := simulate(seed, &sum, trace); broken != nil && (*only == "" || *only == string(broken.invariant)) {
			t.Fatalf("seed %d breaks %q: %s", seed, broken.invariant, broken.detail)
		}
	}
	t.Logf("%d runs: %d drains, %d of them soft, %d KILLs, %d agent crashes", runs, sum.drains, sum.soft, sum.kills, sum.crashes)
	if runs >= 100 && min(sum.soft, sum.drains-sum.soft, sum.kills, sum.crashes) < int(runs)/10 {
		t.Error("too little happens on these hosts to prove anything")
	}
}

func simulate(seed uint64, sum *tally, trace func(string, ...any)) *violation {
	w := &world{rng: rand.New(rand.NewPCG(seed, 0)), now: time.Hour, disk: map[string]*restart.Unit{}, tally: sum, trace: trace}
	w.populate()
	w.startAgent()
	for range incidents {
		w.after(w.upTo(stormLength), w.incident)
	}
	w.after(stormLength, w.calmDown)

	end := w.now + stormLength + calmLength
	for moments := 0; w.broken == nil && w.advance(end); moments++ {
		w.judgeHardLimits()
		w.require(moments < maxMoments, settles, w.units[0], "or another unit never comes to rest")
		if a := w.agent; a != nil && a.closing && w.now >= a.lookupsEnd && !a.machine.NeedsAgent(w.now) {
			w.judgeFarewell()
			w.stopRequested = false
			w.endAgent()
		}
	}
	w.judgeEnd()
	return w.broken
}

// advance does the next thing that is due by end, and says whether there was one.
func (w *world) advance(end restart.Time) bool {
	next, last := appointment{at: end}, len(w.agenda)-1
	if last >= 0 && w.agenda[last].at < end {
		next = w.agenda[last]
	}
	switch a := w.agent; {
	case a != nil && a.tickAt != 0 && a.tickAt < next.at:
		w.now = a.tickAt
		a.step(restart.Tick{})
	case next.do == nil:
		return false
	default:
		w.now, w.agenda = next.at, w.agenda[:last]
		next.do()
	}
	return true
}

func (w *world) populate() {
	for i := range 1 + w.rng.IntN(4) {
		u := &unit{name: fmt.Sprint("unit", i), size: pick(w, 1, 1, 2, 3), restartAlways: w.chance(40), fat: pick[uint64](w, 50, 50, 50, 50, 50, 120, 250)}
		u.limits = restart.Limits{
			Rule: pick(w, "first", "first", "first", "second"), Kind: policy.KindSidekiq, Handler: restart.BySystemd,
			CheckInterval: 3 * time.Second, Legacy: w.chance(15), SafeStop: w.chance(50), Service: true,
		}
		if u.supervised = w.chance(30); u.supervised {
			u.limits.Kind = pick(w, policy.KindSidekiq, policy.KindPuma)
			u.limits.Handler = pick(w, restart.BySignal, restart.BySignal, restart.BySignal, restart.ByNobody)
		}
		u.limits.KillLeeway, u.hasDependents = pick(w, 0, restart.Backstop), w.chance(20)
		w.units = append(w.units, u)
		w.start(u)
	}
	w.units = append(w.units, &unit{name: "spare", size: 1, isSpare: true, state: restart.RunDown, restartAlways: w.chance(50), fat: leanSize, limits: restart.Limits{
		Kind: policy.KindSidekiq, Handler: restart.BySystemd, ShutdownWait: 30 * time.Second, KillAfter: 27 * time.Second, SafeStop: w.chance(50), Service: true,
	}})
	w.rewriteRule("first")
	w.rewriteRule("second")
}

func (w *world) rewriteRule(rule string) {
	soft, hard := pick[uint64](w, 0, 100, 100, 100, 140), pick[uint64](w, 0, 200, 200)
	grace, maxAge := pick(w, 0, 20*time.Second, 3*time.Minute), pick(w, 0, 0, 0, 8*time.Minute)
	shutdownWait, killAfter := pick(w, 0, 30*time.Second, time.Minute), pick(w, 27*time.Second, time.Minute)
	slots, lease, dryRun := pick(w, 1, 1, 2), w.chance(30), w.chance(8)
	protect, standby := pick(w, 0, 0, time.Minute), pick(w, "", "", "spare")
	for _, u := range w.units {
		if l := &u.limits; l.Rule == rule {
			l.Soft, l.Hard, l.Grace, l.MaxAge, l.ShutdownWait, l.KillAfter = soft, hard, grace, maxAge, shutdownWait, killAfter
			l.MaxConcurrent, l.Lease, l.DryRun, l.ProtectFor, l.Standby = slots, lease, dryRun, protect, standby
		}
	}
}

// reload changes the policy. Like a real reload it reaches the units one by one.
func (w *world) reload(change func()) {
	before := make([]restart.Limits, len(w.units))
	for i, u := range w.units {
		before[i] = u.limits
	}
	change()
	after := make([]restart.Limits, len(w.units))
	for i, u := range w.units {
		after[i], u.limits = u.limits, before[i]
	}
	a := w.agent
	for i, u := range w.units {
		if u.limits = after[i]; a != nil && a.views[u].inspected {
			a.step(restart.Configured{Unit: u.name, Limits: u.limits})
		}
	}
}

func (w *world) calmDown() {
	w.calm = true
	w.reload(func() {
		for _, u := range w.units {
			u.fat, u.bootsFailUntil, u.limits.MaxAge = leanSize, 0, 0
		}
	})
}

// incident is one random thing that happens to the host. It tends to come in the middle of a restart.
func (w *world) incident() {
	u := pick(w, w.units[:len(w.units)-1]...)
	var p *proc
	if len(u.procs) > 0 {
		p = pick(w, u.procs...)
	}
	switch {
	case w.calm:
	case w.chance(45):
		w.fault(u, p)
	case p != nil && p.readyAt != 0:
		p.size = pick[uint64](w, 60, 100, 101, 130, 150, 180, 200, 201, 300)
		if w.agent != nil {
			w.agent.measure(u, w.chance(50))
		}
		if w.chance(15) {
			w.after(w.upTo(time.Minute), func() { w.fault(u, p) })
		}
	}
}

func (w *world) fault(u *unit, p *proc) {
	a, kind := w.agent, w.rng.IntN(17)
	if w.calm {
		return
	}
	if w.trace != nil {
		w.trace("%v fault %d in %s", w.now, kind, u.name)
	}
	switch {
	case kind == 0 && p != nil: // the OOM killer
		w.exit(p)
	case kind == 1 && p != nil && p.readyAt != 0 && !p.drained && !p.dead:
		p.foreign = true
		w.stopFetching(p)
		if a != nil && slices.Contains(a.views[u].procs, p) {
			a.step(restart.Quieted{Unit: u.name, Worker: p.id})
		}
	case kind == 2:
		u.bootsFailUntil = w.now + w.upTo(5*time.Minute)
	case kind == 3 && u.job != "stop": // a deploy
		w.queue(u, "restart")
	case kind == 4 && u.stoppedAt == 0:
		w.stopForAWhile(u)
	case kind == 5:
		w.reload(func() { w.rewriteRule(u.limits.Rule) })
	case kind == 14:
		w.redisAwayUntil = w.now + w.upTo(2*time.Minute)
	case kind == 15:
		w.runSpareForAWhile()
	case a == nil || a.steady:
	case kind == 16 && !a.closing:
		a.upgrade()
	case kind == 6:
		w.noteCrash(nil)
		w.endAgent()
	case kind == 7:
		a.step(restart.Squeezed{Unit: u.name})
	case kind == 8 && !a.closing:
		a.stop()
		if w.chance(30) {
			a.after(w.upTo(time.Minute), func() {
				w.noteCrash(nil)
				w.endAgent()
			})
		}
	case kind > 8 && kind < 14 && !a.closing && a.views[u].inspected && a.machine.Unit(u.name) != nil:
		a.steady = true
		w.command(u, kind)
		a.steady = false
	}
}

func (w *world) stopForAWhile(u *unit) {
	u.stoppedAt, u.drainedAt = w.now, 0
	w.queue(u, "stop")
	w.after(w.upTo(10*time.Minute), func() {
		if u.stoppedAt != 0 && u.state == restart.RunDown && w.chance(70) {
			w.start(u)
		}
	})
}

// runSpareForAWhile is an operator who starts the standby, when the agent has no use for it, and stops it later.
func (w *world) runSpareForAWhile() {
	spare := w.unit("spare")
	owned := func(u *unit) bool { return w.disk[u.name] != nil && w.disk[u.name].Spare != "" }
	if spare.state != restart.RunDown || w.now <= spare.lastCommand || w.disk[spare.name] != nil || slices.ContainsFunc(w.units, owned) {
		return
	}
	w.start(spare)
	spare.operators = true
	w.after(w.upTo(10*time.Minute), func() {
		spare.operators = false
		w.queue(spare, "stop")
	})
}

// command is an operator's restart, pause or resume.
func (w *world) command(u *unit, kind int) {
	a, pause := w.agent, w.upTo(5*time.Minute)
	switch kind {
	case 9:
		u.pausedUntil = w.now + pause
		a.step(restart.Paused{Unit: u.name, Until: u.pausedUntil})
	case 10:
		w.pausedUntil = w.now + pause
		a.step(restart.Paused{Until: w.pausedUntil})
	case 11:
		w.pausedUntil = 0
		for _, u := range w.units {
			u.pausedUntil = 0
			if u.drainedAt != 0 && !slices.ContainsFunc(u.procs, isDrained) {
				u.drainedAt, u.excused = 0, true // which gives up on a failed replacement
			}
		}
		a.step(restart.Resumed{})
	default:
		a.step(restart.Requested{Unit: u.name})
	}
	w.diskPause = a.machine.PausedUntil()
	w.after(pause+time.Millisecond, func() {}) // a moment at which to judge the hard limits
}
