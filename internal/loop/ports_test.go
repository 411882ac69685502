package loop_test

import (
	"cmp"
	"encoding/json"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/loop"
	"github.com/memkiller/memkiller/internal/probe"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/report"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/state"
	"github.com/memkiller/memkiller/internal/watch"
	"github.com/memkiller/memkiller/internal/workload"
)

// agent is one run of the real loop, with the world behind its ports. It may die at any call through those.
type agent struct {
	w     *world
	loop  *loop.Loop
	views map[*unit]*view
	// held has the workers that it has opened, with their bands. A band that has been left is nil.
	held    map[*proc]*probe.Band
	tasks   map[loop.TaskID]loop.Task
	counted map[string]*counted
	members map[*proc]member
	// continues lists the workers that the kernel continues at its end.
	continues []*proc

	closing, upgrading bool
	// steady keeps it alive for the length of an operator's command, which is answered only once it is stored.
	steady bool
	// event and step are those that are being carried out.
	event restart.Event
	step  []restart.Action
	// dipped are the units that it has seen under their soft limit, and may not have stored yet.
	dipped []*unit
}

// view is what the judge has seen the loop tell its machine of one unit.
type view struct {
	procs     []*proc
	inspected []*proc
	lease     loop.TaskID // once it is held
	follow    loop.TaskID
	sawStop   bool
	lastHeard restart.Time
}

func (w *world) startAgent() {
	a := &agent{w: w, views: map[*unit]*view{}, held: map[*proc]*probe.Band{}, tasks: map[loop.TaskID]loop.Task{}}
	a.counted, a.members = map[string]*counted{}, map[*proc]member{}
	a.loop = loop.New(loop.Ports{Kernel: a, Tasks: a, Store: a, Reporter: a, Random: w.rng.Float64, Trace: a.trace}, kinds)
	w.agent = a
	stored := state.Contents{Host: state.Host{PausedUntil: w.diskPause, CutJobs: slices.Clone(w.diskCuts)}}
	for _, u := range w.units {
		a.views[u] = new(view)
		if w.disk[u.name] == nil {
			continue
		}
		record := new(state.Target)
		must(record, cmp.Or(json.Unmarshal(must(json.Marshal(w.disk[u.name])), record), record.Machine.Check()))
		stored.Targets = append(stored.Targets, record)
		for _, known := range record.Machine.Workers {
			each(u, []workload.ID{known.ID}, func(p *proc) { a.views[u].procs = append(a.views[u].procs, p) })
		}
	}
	// The agent that ExecStopPost= starts has no successor, so it is spared.
	if a.steady = w.stopRequested; w.stopRequested {
		a.handle(loop.Finish{Policy: w.policy, Stored: stored})
	} else {
		a.handle(loop.Start{PolicyLoaded: loop.PolicyLoaded{Policy: w.policy, File: w.policy.Digest}, Stored: stored})
	}
}

// endAgent is its exit or its death. One that dies while it is being stopped is followed at once by ExecStopPost=.
func (w *world) endAgent() {
	delay := pick(w, time.Second, time.Minute, 5*time.Minute)
	if w.stopRequested || w.agent.upgrading {
		delay = time.Second
	}
	for _, p := range w.agent.continues {
		w.resume(p)
	}
	w.agent = nil
	w.after(w.upTo(delay), w.startAgent)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (a *agent) alive() bool { return a.w.agent == a }

func (a *agent) handle(event loop.Event) { a.call(func() { a.loop.Handle(event) }) }

func (a *agent) call(do func()) {
	if !a.alive() {
		return
	}
	if do(); a.alive() {
		for _, u := range a.dipped {
			u.overSince = 0
		}
	}
	a.dipped, a.step = nil, nil
}

// survives lets it die, most often where that hurts: in a step that does more than save and measure.
func (a *agent) survives() bool {
	if a.mayCrash() && a.w.rng.IntN(600) < len(a.step)*2-3 {
		a.crash()
	}
	return a.alive()
}

func (a *agent) mayCrash() bool { return a.alive() && !a.w.calm && !a.steady && !a.w.agentStaysUp }

func (a *agent) crash() {
	a.w.noteCrash(a.step)
	a.w.endAgent()
}

func (a *agent) trace(event restart.Event, actions []restart.Action) {
	w := a.w
	if !a.alive() {
		return
	}
	a.event, a.step = event, actions
	if w.trace != nil {
		w.trace("%v %T%+v", w.now, event, event)
		for _, action := range actions {
			w.trace("    %s %s %v %s%s", action.Key, action.Verb, action.Workers, action.Why.Cause, action.Outcome)
		}
	}
	switch e := event.(type) {
	case restart.Ready:
		v := a.views[w.unit(e.Key)]
		if v.inspected = append(v.inspected, a.procOf(e.Worker.ID.PID)); !slices.ContainsFunc(v.procs, func(p *proc) bool { return p.id == e.Worker.ID }) {
			v.procs = append(v.procs, a.procOf(e.Worker.ID.PID))
		}
	case restart.Exited:
		v := a.views[w.unit(e.Key)]
		v.procs = slices.DeleteFunc(v.procs, func(p *proc) bool { return p.id == e.Worker })
	case restart.Measured:
		p := a.procOf(e.Largest.PID)
		if a.dipped = slices.DeleteFunc(a.dipped, func(u *unit) bool { return u == p.unit }); !w.noteSize(p, e.AfterJob) {
			a.dipped = append(a.dipped, p.unit)
		}
	case restart.Closing:
		a.closing = true
	}
}

// judge shows the judge the actions of this step that have the verb and are about the unit.
func (a *agent) judge(verb restart.Verb, u *unit) {
	for _, action := range a.step {
		if action.Verb == verb && (action.Key == u.name || action.Standby == u.name) {
			a.w.judge(a.event, action, a.step)
		}
	}
}

func (a *agent) procOf(pid int) *proc { return a.w.byPID[pid] }

func each(u *unit, ids []workload.ID, do func(*proc)) {
	for _, id := range ids {
		if i := slices.IndexFunc(u.procs, func(p *proc) bool { return p.id == id }); i >= 0 {
			do(u.procs[i])
		}
	}
}

func (*agent) Report(report.Subject, report.Fact) {}

// SaveTarget makes a deep copy. It goes through JSON only if it is read back, which keeps a run cheap.
func (a *agent) SaveTarget(record *state.Target) error {
	if !a.survives() {
		return nil
	}
	u := a.w.unit(record.Target.Key)
	a.judge(restart.Save, u)
	copied, m := *record, *record.Machine
	m.Workers, m.Restart = slices.Clone(m.Workers), m.Restart.Copy()
	if m.Headroom != nil {
		m.Headroom = new(*m.Headroom)
	}
	if copied.Machine = &m; record.Drain != nil {
		copied.Drain = new(*record.Drain)
	}
	a.w.disk[u.name] = &copied
	for _, w := range record.Workers {
		if p := a.procOf(w.ID.PID); w.AnsweringServer != "" && p.redisAnsweredAt == 0 {
			p.redisAnsweredAt = a.w.now
		}
	}
	return nil
}

func (a *agent) SaveHost(host *state.Host) error {
	if a.alive() {
		a.w.diskPause, a.w.diskCuts = host.PausedUntil, slices.Clone(host.CutJobs)
	}
	return nil
}

func (a *agent) Forget(key string) {
	if a.survives() {
		delete(a.w.disk, key)
	}
}

func (a *agent) Now() time.Duration { return a.w.now }

func (a *agent) Memory(pid int) (process.Memory, error) {
	if p := a.procOf(pid); !p.dead {
		return process.Memory{RSS: p.size, Anon: p.size}, nil
	}
	return process.Memory{}, os.ErrProcessDone
}

func (*agent) CgroupMemory(string) (cgroup.Memory, error) { return cgroup.Memory{}, os.ErrNotExist }

func (*agent) Catches(int, syscall.Signal) bool { return true }

func (*agent) WatchStarts(bool) error { return nil }

func (*agent) HasProbe() bool { return true }

func (a *agent) SetBand(pid int, band probe.Band) error {
	a.held[a.procOf(pid)] = &band
	return nil
}

func (a *agent) DropBand(pid int) { delete(a.held, a.procOf(pid)) }

func (a *agent) Open(id workload.ID) (watch.Handle, error) {
	if p := a.procOf(id.PID); !p.dead {
		return handle{a, p}, nil
	}
	return nil, os.ErrProcessDone
}

type handle struct {
	a *agent
	p *proc
}

func (h handle) Exited() bool { return h.p.dead }

func (handle) Close() {}

func (h handle) ContinueAtExit() error {
	if !slices.Contains(h.a.continues, h.p) {
		h.a.continues = append(h.a.continues, h.p)
	}
	return nil
}

func (h handle) Signal(signal syscall.Signal) error {
	a, p := h.a, h.p
	if !a.survives() {
		return nil
	}
	switch signal {
	case syscall.SIGTSTP:
		a.judge(restart.QuietWorkers, p.unit)
		if p.suspendedAt == 0 { // or the CONT that follows cancels it
			a.w.stopFetching(p)
		}
		a.w.after(time.Millisecond, func() { a.hearQuiet(p) })
	case syscall.SIGTERM:
		a.judge(restart.StopWorkers, p.unit)
		a.w.term(p)
	case syscall.SIGSTOP:
		a.w.suspend(p)
	case syscall.SIGCONT:
		a.w.resume(p)
		a.w.after(time.Millisecond, func() { a.w.fetch(cmp.Or(p.unit.original, p.unit)) })
	default:
		a.judge(restart.KillWorkers, p.unit)
		a.w.exit(p)
	}
	return nil
}

func (a *agent) holds(p *proc) bool {
	_, held := a.held[p]
	return held
}

func (a *agent) hearQuiet(p *proc) {
	if a.holds(p) {
		a.handle(loop.Probed{Kind: probe.Quieted, PID: p.id.PID})
	}
}

// hearSize is the probe: it reports a worker that has left its band, once.
func (a *agent) hearSize(p *proc) {
	if band := a.held[p]; band != nil && (p.size < band.Low || over(p.size, band.High)) {
		a.held[p] = nil
		a.handle(loop.Probed{Kind: probe.Crossed, PID: p.id.PID, RSS: p.size, At: a.w.now})
	}
}

func (a *agent) hearExit(p *proc) {
	if a.holds(p) {
		a.w.after(a.w.upTo(100*time.Millisecond), func() { a.handle(loop.Exited{PID: p.id.PID}) })
	}
}
