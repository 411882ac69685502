package loop_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/loop"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/report"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/state"
	"github.com/memkiller/memkiller/internal/workload"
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
	maxMoments = 200_000
)

type tally struct {
	drains, soft, kills, crashes, guarded, copies, raises, surges int
	jobs, parked, pushedBack, suspensions, oomKills               int
	roomReads                                                     int
	// under counts the drains by their supervisor.
	under [supervisorCount]int
}

// TestSimulation runs the loop on random hosts. A failure names its seed,
// and -v with "-seed N -runs 1" prints that run's events and actions.
func TestSimulation(t *testing.T) {
	sum, runs := simulateAll(t, *runs, simulate)
	t.Logf("%d runs: %d drains, %d of them soft, %d KILLs, %d agent crashes, %d drains by oom_guard, %d copies, %d raised ceilings",
		runs, sum.drains, sum.soft, sum.kills, sum.crashes, sum.guarded, sum.copies, sum.raises)
	t.Logf("%d surges; drains under systemd, a parent, supervisord, an engine and Kubernetes: %v", sum.surges, sum.under)
	if runs >= 100 && min(sum.surges, slices.Min(sum.under[:]), sum.soft, sum.drains-sum.soft, sum.kills, sum.crashes, sum.guarded, sum.copies, sum.raises) < int(runs)/10 {
		t.Error("too little happens on these hosts to prove anything")
	}
}

// simulateAll stops at the first host that breaks an invariant.
func simulateAll(t *testing.T, hosts uint64, one func(uint64, *tally, func(string, ...any)) *violation) (sum tally, done uint64) {
	defer debug.SetGCPercent(debug.SetGCPercent(1000)) // the heap is so small that collecting would take a third of the time
	if hosts = max(hosts, 1); testing.Short() {
		hosts = (hosts + 19) / 20
	}
	var trace func(string, ...any)
	if *runs == 1 {
		trace = t.Logf
	}
	for seed := *firstSeed; seed < *firstSeed+hosts; seed++ {
		if broken := one(seed, &sum, trace); broken != nil && (*only == "" || *only == string(broken.invariant)) {
			t.Fatalf("seed %d breaks %q: %s", seed, broken.invariant, broken.detail)
		}
	}
	return sum, hosts
}

func newWorld(rng *rand.Rand, sum *tally, trace func(string, ...any)) *world {
	return &world{
		rng: rng, now: time.Hour, ram: 1 << 40, tally: sum, trace: trace,
		disk: map[string]*state.Target{}, byPID: map[int]*proc{}, rules: map[string]string{}, legacy: map[string]bool{},
	}
}

func simulate(seed uint64, sum *tally, trace func(string, ...any)) *violation {
	w := newWorld(rand.New(rand.NewPCG(seed, 0)), sum, trace)
	w.populate()
	w.startAgent()
	for range incidents {
		w.after(w.upTo(stormLength), w.incident)
	}
	w.after(stormLength, w.calmDown)
	w.play(w.now + stormLength + calmLength)
	return w.broken
}

func (w *world) play(end restart.Time) {
	for moments := 0; w.broken == nil && w.advance(end); moments++ {
		w.judgeHardLimits()
		w.require(moments < maxMoments, settles, w.units[0], "or another unit never comes to rest")
		if a := w.agent; a != nil && a.loop.Done() {
			if w.stopRequested {
				w.judgeExit()
			}
			w.stopRequested = false
			w.endAgent()
		}
	}
	w.judgeEnd()
}

// advance does the next thing that is due by end, and says whether there was one.
func (w *world) advance(end restart.Time) bool {
	next, last := appointment{at: end}, len(w.agenda)-1
	if last >= 0 && w.agenda[last].at < end {
		next = w.agenda[last]
	}
	switch a := w.agent; {
	case a != nil && a.loop.NextTick() != 0 && a.loop.NextTick() < next.at:
		w.now = a.loop.NextTick()
		a.handle(loop.ForMachine(restart.Tick{}))
	case next.do == nil:
		return false
	default:
		w.now, w.agenda = next.at, w.agenda[:last]
		next.do()
	}
	return true
}

func (w *world) populate() {
	leeways := map[string]time.Duration{"first": pick(w, 0, restart.Backstop), "second": pick(w, 0, restart.Backstop)}
	for i := range 1 + w.rng.IntN(4) {
		u := &unit{
			name: fmt.Sprintf("unit%d.service", i), kind: quietKind, size: pick(w, 1, 1, 2, 3), restartAlways: w.chance(40), hasDependents: w.chance(20),
			fat: pick[uint64](w, 50, 50, 50, 50, 50, 120, 250) * mib,
		}
		u.limits = restart.Limits{Rule: pick(w, "first", "first", "first", "second"), Replacing: restart.Replacing{Handler: restart.BySupervisor, SafeStop: w.chance(50)}}
		u.limits.KillLeeway = leeways[u.limits.Rule]
		switch u.runBy = pick(w, bySystemd, bySystemd, bySystemd, byParent, byParent, bySupervisord, byEngine, byKubernetes, byKubernetes); u.runBy {
		case byParent:
			u.supervised, u.kind, u.limits.Handler = true, pick(w, kinds...), pick(w, restart.BySignal, restart.BySignal, restart.BySignal, restart.ByNobody)
		case bySupervisord:
			u.supervised, u.size, u.limits.Handler = true, 1, restart.BySignal
		case byEngine, byKubernetes:
			u.limits.SafeStop, u.hasDependents = false, false
		}
		if u.size == 1 && w.chance(40) {
			u.memoryMax, u.ownMax = 400*mib, 400*mib
		}
		u.limits.Rule += "-" + u.kind.Name
		w.units = append(w.units, u)
		w.start(u)
	}
	w.apps = len(w.units)
	for _, u := range w.units {
		w.rewriteRule(u.limits.Rule)
	}
	w.units = append(w.units, &unit{
		name: "standby.service", kind: quietKind, size: 1, isStandby: true, state: workload.RunDown, restartAlways: w.chance(50), fat: leanSize,
		limits: restart.Limits{Replacing: restart.Replacing{Handler: restart.BySupervisor, SafeStop: w.chance(50)}, Shutdown: restart.Shutdown{KillAfter: 27 * time.Second}},
	})
	w.reload()
}

// rewriteRule gives a rule new keys, and tells the judge what they mean.
func (w *world) rewriteRule(rule string) {
	soft, hard := pick[uint64](w, 0, 100, 100, 100, 140)*mib, pick[uint64](w, 0, 200, 200)*mib
	grace, maxAge := pick(w, 0, 20*time.Second, 3*time.Minute), pick(w, 0, 0, 0, 8*time.Minute)
	shutdownWait, killAfter := pick(w, 0, 30*time.Second, time.Minute), pick(w, 27*time.Second, time.Minute)
	slots, lease, dryRun := pick(w, 1, 1, 2), w.chance(30), w.chance(8)
	var names []string
	for _, u := range w.units {
		l := &u.limits
		if l.Rule != rule {
			continue
		}
		if w.rules[rule] == "" && len(names) == 0 {
			w.legacy[rule] = u.kind == quietKind && w.chance(15)
		}
		l.Soft, l.Hard, l.Grace, l.MaxAge, l.KillAfter, l.MaxConcurrent, l.Lease, l.DryRun = soft, hard, grace, maxAge, killAfter, slots, lease, dryRun
		if l.Legacy = w.legacy[rule]; u.original == nil {
			names = append(names, u.name)
		}
		kill := killAfter.String()
		if l.KillLeeway != 0 {
			kill, l.KillAfter = "auto", 27*time.Second
		}
		w.rules[rule] = fmt.Sprintf("name: %s, units: [%s], kind: %s, check_interval: 30s, soft_limit: %dB, hard_limit: %dB, grace_time: %v, shutdown_wait: %v, kill_after: %s, max_concurrent: %d, dry_run: %t",
			rule, strings.Join(names, ", "), u.kind.Name, soft, hard, grace, shutdownWait, kill, slots, dryRun)
	}
	for _, key := range []struct {
		set  bool
		text string
	}{
		{w.legacy[rule], "mode: legacy"}, {lease, "lease: {}"}, {w.chance(33), "protect: {classes: [Backup], max_delay: 1m}"},
		{w.chance(60), pick(w, "standby: standby", "standby: auto")}, {w.chance(40), "headroom: 100MiB"}, {maxAge != 0, maxAgeKey},
	} {
		if key.set {
			w.rules[rule] += ", " + key.text
		}
	}
}

const maxAgeKey = "max_age: 8m"

// reload has the agent, and any later one, use the rules as they now stand.
func (w *world) reload() {
	text := "rules:\n"
	for _, rule := range slices.Sorted(maps.Keys(w.rules)) {
		text += "- {" + w.rules[rule] + "}\n"
	}
	if w.policy = must(policy.Parse("policy.yaml", []byte(text), nil, kinds)); w.agent != nil {
		w.agent.handle(loop.PolicyLoaded{Policy: w.policy, File: w.policy.Digest})
	}
}

func (w *world) calmDown() {
	w.calm = true
	for _, u := range w.units {
		u.fat, u.bootsFailUntil, u.limits.MaxAge = leanSize, 0, 0
	}
	for rule, keys := range w.rules {
		w.rules[rule] = strings.TrimSuffix(keys, ", "+maxAgeKey)
	}
	w.reload()
}

// incident is one random thing that happens to the host. It tends to come in the middle of a restart.
func (w *world) incident() {
	u := pick(w, w.units[:w.apps]...)
	var p *proc
	if len(u.procs) > 0 {
		p = pick(w, u.procs...)
	}
	switch {
	case w.calm:
	case w.chance(45):
		w.fault(u, p)
	case p != nil && p.readyAt != 0 && u.ownMax != 0 && p.leakedAt == 0 && w.chance(50):
		w.leak(p)
	case p != nil && p.readyAt != 0 && p.suspendedAt == 0:
		w.take(p, pick[int64](w, 60, 100, 101, 130, 150, 180, 200, 201, 300)*mib-int64(p.size), false)
		if a := w.agent; a != nil && w.chance(50) {
			a.hearJobEnd(p)
		}
		if w.chance(15) {
			w.after(w.upTo(time.Minute), func() { w.fault(u, p) })
		}
	}
}

func (w *world) fault(u *unit, p *proc) {
	a, kind := w.agent, w.rng.IntN(18)
	if w.calm {
		return
	}
	w.say("fault %d in %s", kind, u.name)
	switch {
	case kind == 0 && p != nil: // the OOM killer
		w.exit(p)
	case kind == 1 && p != nil && p.readyAt != 0 && !p.drained && !p.dead:
		p.foreign = true
		w.stopFetching(p)
		if a != nil {
			a.hearQuiet(p)
		}
	case kind == 2:
		u.bootsFailUntil = w.now + w.upTo(5*time.Minute)
	case kind == 3 && u.job != "stop": // a deploy
		w.deploy(u, "restart")
	case kind == 4 && u.stoppedAt == 0:
		w.stopForAWhile(u)
	case kind == 5:
		w.rewriteRule(u.limits.Rule)
		w.reload()
	case kind == 14:
		w.redisAwayUntil = w.now + w.upTo(2*time.Minute)
	case kind == 17:
		w.supervisorsAwayUntil = w.now + w.upTo(4*time.Minute)
	case kind == 15:
		w.runStandbyForAWhile()
	case a == nil || a.steady:
	case kind == 16 && !w.stopRequested && !a.upgrading:
		a.upgrading = true
		a.handle(loop.Stop{})
	case kind == 6:
		w.noteCrash(nil)
		w.endAgent()
	case kind == 8 && !w.stopRequested && !a.upgrading:
		w.stopRequested = true
		a.handle(loop.Stop{})
		w.after(w.upTo(3*time.Minute), func() {
			if a.alive() { // its patience, or systemd's, has run out
				w.noteCrash(nil)
				w.endAgent()
			}
		})
	case kind > 8 && kind < 14 && !a.closing && len(a.views[u].inspected) > 0 && w.disk[u.name] != nil:
		a.steady = true
		w.command(u, kind)
		a.steady = false
	}
}

// deploy is an operator's stop or restart, which is meant for the unit's copies too.
func (w *world) deploy(u *unit, job string) {
	for _, copied := range w.units {
		copied.originalDeployed = copied.originalDeployed || copied.original == u
	}
	w.queue(u, job)
}

func (w *world) stopForAWhile(u *unit) {
	u.stoppedAt, u.drainedAt = w.now, 0
	w.deploy(u, "stop")
	w.after(w.upTo(10*time.Minute), func() {
		if u.stoppedAt != 0 && u.state == workload.RunDown && w.chance(70) {
			w.start(u)
		}
	})
}

// runStandbyForAWhile is an operator who starts the standby, when the agent has no use for it, and stops it later.
func (w *world) runStandbyForAWhile() {
	standby := w.unit("standby.service")
	owned := func(u *unit) bool { return w.disk[u.name] != nil && w.disk[u.name].Machine.Standby.Key == standby.name }
	if standby.state != workload.RunDown || w.now <= standby.lastCommand || w.disk[standby.name] != nil || slices.ContainsFunc(w.units, owned) {
		return
	}
	w.start(standby)
	standby.operators = true
	w.after(w.upTo(10*time.Minute), func() {
		standby.operators = false
		w.queue(standby, "stop")
	})
}

// command is an operator's restart, pause or resume.
func (w *world) command(u *unit, kind int) {
	a, pause := w.agent, w.upTo(5*time.Minute)
	switch kind {
	case 9:
		u.pausedUntil = w.now + pause
		a.call(func() { must(a.loop.Pause(u.name, pause, false)) })
	case 10:
		w.pausedUntil = w.now + pause
		a.call(func() { must(a.loop.Pause("", pause, false)) })
	case 11:
		w.pausedUntil = 0
		for _, u := range w.units {
			u.pausedUntil = 0
			if u.drainedAt != 0 && !slices.ContainsFunc(u.procs, isDrained) {
				u.drainedAt, u.excused = 0, true // which gives up on a failed replacement
			}
		}
		a.call(func() { must(a.loop.Resume("")) })
	default:
		w.requestRestart(u)
	}
	w.after(pause+time.Millisecond, func() {}) // a moment at which to judge the hard limits
}

func (w *world) requestRestart(u *unit) {
	a := w.agent
	a.call(func() { _, _ = a.loop.Request(w.disk[u.name].Target, false, report.Listener{}) })
}
