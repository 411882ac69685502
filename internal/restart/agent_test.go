package restart_test

import (
	"encoding/json"
	"slices"
	"strconv"
	"time"

	"github.com/memkiller/memkiller/internal/restart"
)

// agent joins the machine to the world as package agent does, with its delays
// and lost calls. It may die before any action.
type agent struct {
	w       *world
	machine restart.Machine
	views   map[*unit]*view
	tickAt  restart.Time
	closing bool
	// lookupsEnd is when the lookups of running jobs end, for which an agent stays after it is told to stop.
	lookupsEnd restart.Time
	// steady keeps it alive for the length of an operator's command, which is answered only once it is stored.
	steady bool
}

// view is the agent's side of one unit.
type view struct {
	procs     []*proc
	inspected bool
	// A task is a flag that stays true for as long as the task lasts.
	follow, lease, raise *bool
	leased               bool
	sawStop              bool
	lastHeard            restart.Time
}

func (w *world) startAgent() {
	a := &agent{w: w, views: map[*unit]*view{}, steady: true}
	w.agent = a
	var restored restart.Restored
	var gone []restart.Event
	for _, u := range w.units {
		v := new(view)
		a.views[u] = v
		if w.disk[u.name] == nil {
			continue
		}
		stored := decode(must(json.Marshal(w.disk[u.name])))
		restored.Units = append(restored.Units, stored)
		for _, known := range stored.Workers {
			if i := slices.IndexFunc(u.procs, func(p *proc) bool { return p.id == known.ID }); i >= 0 {
				v.procs = append(v.procs, u.procs[i])
			} else {
				gone = append(gone, restart.Exited{Unit: u.name, Worker: known.ID})
			}
		}
	}
	a.step(restart.Paused{Until: w.diskPause})
	// The agent that ExecStopPost= starts has no successor, so it is spared.
	a.steady = w.stopRequested
	a.step(restored)
	for _, exit := range gone {
		a.step(exit)
	}
	if w.stopRequested {
		a.stop()
	}
	for _, u := range w.units {
		for _, p := range u.procs {
			if p.readyAt != 0 {
				a.after(w.upTo(time.Second), func() { a.adopt(p, 0) })
			}
		}
	}
}

// stop is "systemctl stop memkiller".
func (a *agent) stop() {
	w := a.w
	w.stopRequested, a.closing, a.lookupsEnd = true, true, w.now+w.upTo(pick(w, time.Millisecond, 20*time.Second))
	w.after(a.lookupsEnd-w.now, func() {}) // a moment at which it may exit
	a.step(restart.Closing{})
}

// upgrade is "systemctl restart memkiller". The agent works on until its lookups end.
func (a *agent) upgrade() {
	w := a.w
	a.after(w.upTo(20*time.Second), func() {
		w.agent = nil
		w.after(w.upTo(time.Second), w.startAgent)
	})
}

// endAgent is its exit or its death. One that dies while it is being stopped is followed at once by ExecStopPost=.
func (w *world) endAgent() {
	w.agent = nil
	if w.stopRequested {
		w.after(w.upTo(time.Second), w.startAgent)
		return
	}
	w.after(w.upTo(pick(w, time.Second, time.Minute, 5*time.Minute)), w.startAgent)
}

func (a *agent) alive() bool { return a.w.agent == a }

func (a *agent) after(d time.Duration, do func()) {
	a.w.after(d, func() {
		if a.alive() {
			do()
		}
	})
}

func (a *agent) step(event restart.Event) {
	if !a.alive() {
		return
	}
	w := a.w
	actions := a.machine.Step(w.now, event)
	if w.trace != nil {
		w.trace("%v %T%+v", w.now, event, event)
	}
	for i, action := range actions {
		// Most often where it hurts: in a step that does more than save and measure.
		if !w.calm && !a.steady && w.rng.IntN(600) < len(actions)*2-3 {
			w.noteCrash(actions[i:])
			w.endAgent()
			return
		}
		if w.trace != nil {
			w.trace("    %s %s %v %s%s", action.Unit, action.Verb, action.Workers, action.Why, action.Outcome)
		}
		w.judge(event, action, actions)
		a.act(w.unit(action.Unit), action)
	}
	a.tickAt = a.machine.Next()
	for _, action := range actions {
		switch action.Verb {
		case restart.Measure:
			a.measure(w.unit(action.Unit), false)
		case restart.Save, restart.Forget:
			a.reconcile(w.unit(action.Unit))
		}
	}
}

func (a *agent) act(u *unit, action restart.Action) {
	w := a.w
	switch action.Verb {
	case restart.Save:
		w.disk[u.name] = snapshot(a.machine.Unit(u.name))
	case restart.Forget:
		delete(w.disk, u.name)
	case restart.SendTSTP:
		each(u, action.Workers, w.stopFetching)
	case restart.SendTERM:
		each(u, action.Workers, w.term)
	case restart.SendKILL:
		each(u, action.Workers, w.exit)
	case restart.RestartUnit:
		invocation := action.Restart.Invocation
		a.command(u, func() {
			if u.state == restart.RunUp && strconv.Itoa(u.invocation) == invocation && w.chance(90) {
				w.queue(u, "restart")
			}
		})
	case restart.StartUnit:
		a.command(u, func() {
			if u.state == restart.RunDown && w.chance(90) {
				w.start(u)
			}
		})
	case restart.StopUnit:
		a.command(u, func() { w.queue(u, "stop") })
	case restart.StopSpare:
		spare := w.unit(action.Why)
		a.command(spare, func() { w.queue(spare, "stop") })
	case restart.CheckStop:
		checked := restart.StopChecked{Unit: u.name, Spreads: u.hasDependents}
		r := action.Restart
		a.after(w.upTo(time.Second), func() {
			if m := a.machine.Unit(u.name); m == nil || m.Restart != r {
				return
			}
			if len(action.Workers) > 0 && w.now < w.redisAwayUntil {
				checked.Hold = restart.HoldForRedis
			}
			a.step(checked)
		})
	case restart.CheckSpare:
		spare := w.unit(action.Why)
		a.command(spare, func() {
			a.step(restart.SpareChecked{Unit: u.name, Spare: spare.name, Down: spare.state == restart.RunDown})
		})
	case restart.CheckJobs:
		a.after(w.upTo(2*time.Second), func() { a.step(restart.JobsChecked{Unit: u.name, Protected: w.chance(50)}) })
	}
}

// snapshot is a deep copy. It goes through JSON only if it is read back, which keeps a run cheap.
func snapshot(u *restart.Unit) *restart.Unit {
	c := *u
	c.Workers = slices.Clone(u.Workers)
	if u.Restart != nil {
		r := *u.Restart
		r.Old, r.Bystanders, r.Earlier = slices.Clone(r.Old), slices.Clone(r.Bystanders), slices.Clone(r.Earlier)
		c.Restart = &r
	}
	return &c
}

func each(u *unit, ids []restart.WorkerID, do func(*proc)) {
	for _, id := range ids {
		if i := slices.IndexFunc(u.procs, func(p *proc) bool { return p.id == id }); i >= 0 {
			do(u.procs[i])
		}
	}
}

// command reaches systemd a little later, in order with the others to that unit.
func (a *agent) command(u *unit, do func()) {
	u.lastCommand = max(u.lastCommand, a.w.now) + a.w.upTo(50*time.Millisecond)
	a.w.after(u.lastCommand-a.w.now, do)
}

func (a *agent) adopt(p *proc, boot uint64) {
	if p.dead {
		return
	}
	u, v := p.unit, a.views[p.unit]
	isNew := !slices.Contains(v.procs, p)
	if v.inspected = true; isNew {
		v.procs = append(v.procs, p)
	}
	a.step(restart.Ready{Unit: u.name, Limits: u.limits, Worker: restart.Worker{
		ID: p.id, Group: p.group, Invocation: p.invocation, BootSize: boot, Jitter: a.w.rng.Float64(), Foreign: isNew && p.foreign,
	}})
}

func (a *agent) measure(u *unit, afterJob bool) {
	m, v := a.machine.Unit(u.name), a.views[u]
	if !a.alive() || m == nil || !v.inspected || m.State() == restart.Quiet || m.State() == restart.Stopping {
		return
	}
	p := largest(v.procs)
	for _, other := range v.procs {
		if other.foreign && !m.Worker(other.id).Foreign {
			a.step(restart.Quieted{Unit: u.name, Worker: other.id}) // which measures again
			return
		}
		if p == nil && !other.dead {
			p = other
		}
	}
	if p == nil {
		return
	}
	over := a.w.noteSize(p, afterJob)
	a.step(restart.Measured{Unit: u.name, Size: p.size, Largest: p.id, AfterJob: afterJob})
	if a.alive() && !over {
		u.overSince = 0
	}
	a.reconcile(u)
}

func (a *agent) hearExit(p *proc) {
	a.after(a.w.upTo(100*time.Millisecond), func() {
		if v := a.views[p.unit]; slices.Contains(v.procs, p) {
			v.procs = slices.DeleteFunc(v.procs, func(other *proc) bool { return other == p })
			a.step(restart.Exited{Unit: p.unit.name, Worker: p.id})
		}
	})
}

func (a *agent) hearSystemd(u *unit) {
	v := a.views[u]
	task := v.follow
	if task == nil {
		return
	}
	v.sawStop = v.sawStop || u.stoppedAt != 0 || u.job == "stop"
	run := restart.Run{State: u.state, Invocation: strconv.Itoa(u.invocation), StopRequested: v.sawStop, Restarting: u.job == "restart"}
	v.lastHeard = max(v.lastHeard, a.w.now) + a.w.upTo(100*time.Millisecond)
	a.during(task, v.lastHeard-a.w.now, func() { a.step(restart.RunChanged{Unit: u.name, Run: run}) })
}

func (a *agent) during(task *bool, d time.Duration, do func()) {
	a.after(d, func() {
		if *task {
			do()
		}
	})
}

// keep starts or ends a task, and says whether it has just started.
func keep(task **bool, wanted bool) bool {
	switch {
	case wanted && *task == nil:
		*task = new(true)
		return true
	case !wanted && *task != nil:
		**task, *task = false, nil
	}
	return false
}

func (a *agent) reconcile(u *unit) {
	w, v, m := a.w, a.views[u], a.machine.Unit(u.name)
	if !a.alive() {
		return
	}
	if keep(&v.follow, m != nil && m.Restart != nil) {
		v.sawStop = false
		a.hearSystemd(u)
	}
	if m != nil && m.Restart != nil {
		each(u, m.Restart.Old, a.awaitIdle)
	}
	if keep(&v.lease, m != nil && m.Slot && u.limits.Lease) {
		a.during(v.lease, w.upTo(pick(w, time.Second, time.Minute)), func() {
			v.leased = true
			a.step(restart.Leased{Unit: u.name})
		})
	}
	v.leased = v.leased && v.lease != nil
	if keep(&v.raise, m != nil && a.machine.WantsSpare(m)) {
		if w.chance(15) {
			a.during(v.raise, w.upTo(time.Second), func() { a.step(restart.SpareFailed{Unit: u.name}) })
			return
		}
		spare := w.unit(m.Spare)
		a.command(spare, func() {
			if spare.state != restart.RunUp {
				w.queue(spare, "restart")
			}
		})
	}
}

// awaitIdle reports a drained worker as idle once its jobs are done or back in Redis.
func (a *agent) awaitIdle(p *proc) {
	if p.awaitedBy == a {
		return
	}
	p.awaitedBy = a
	a.after(max(p.jobsEnd-a.w.now, 0)+200*time.Millisecond, func() {
		if p.awaitedBy = nil; p.jobsEnd != 0 && p.jobsEnd <= a.w.now {
			a.step(restart.Idle{Unit: p.unit.name, Worker: p.id})
		} else if !p.dead {
			a.awaitIdle(p)
		}
	})
}
