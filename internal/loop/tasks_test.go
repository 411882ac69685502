package loop_test

import (
	"maps"
	"os"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/loop"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/workload"
)

// This file answers the loop's tasks from the world, with delays and lost calls.

var (
	quietKind = &workload.Kind{
		Name: "quiet", Title: "Quiet", Quiet: syscall.SIGTSTP, Stop: syscall.SIGTERM, LastFetch: 5 * time.Second,
		// The loop only asks whether these are there.
		ShowsQuiet: func(int) bool { return false },
		WatchIdle:  func(*workload.Worker) func() bool { return nil },
		Jobs:       func(*workload.Worker, workload.JobSettings) workload.JobSource { return nil },
	}
	directKind = &workload.Kind{Name: "direct", Title: "Direct", Stop: syscall.SIGTERM, MayBeKilled: true}
	kinds      = workload.Kinds{quietKind, directKind}
)

type jobSource struct{ workload.JobSource }

func (s jobSource) Earlier(workload.ID) workload.JobSource { return s }

func (jobSource) Server() string { return "redis" }

func (p *proc) worker() *workload.Worker {
	return &workload.Worker{
		ID: p.id, Kind: p.unit.kind, Group: p.group, Instance: p.invocation,
		Target: &workload.Target{Supervisor: "systemd", Key: p.unit.name, Name: p.unit.name, Cgroup: p.unit.name},
	}
}

func (a *agent) Cancel(id loop.TaskID) { delete(a.tasks, id) }

// send answers a task after a delay. The event is made then.
func (a *agent) send(id loop.TaskID, delay time.Duration, event func() loop.Event) {
	a.w.after(delay, func() {
		if a.alive() && (id == 0 || a.tasks[id] != nil) {
			if event := event(); event != nil {
				a.handle(loop.Result{Task: id, Event: event})
			}
		}
	})
}

func (a *agent) Start(id loop.TaskID, task loop.Task) {
	w := a.w
	if !a.alive() {
		return
	}
	if id != 0 {
		a.tasks[id] = task
	}
	within := func(limit time.Duration, event loop.Event) {
		a.send(id, w.upTo(limit), func() loop.Event { return event })
	}
	switch task := task.(type) {
	case loop.Timer:
		a.send(id, task.Delay, func() loop.Event { return task.Event })
	case loop.Scan:
		a.scan(task)
	case loop.LookAt:
		within(10*time.Millisecond, loop.Found{Worker: a.procOf(task.PID).worker()})
	case loop.Inspect:
		a.send(id, w.inspectionLag+w.upTo(time.Second), func() loop.Event { return a.inspect(task) })
	case loop.CheckTitle:
		a.send(id, task.Delay+1, func() loop.Event {
			return loop.TitleChecked{Worker: task.Worker.ID, Quiet: a.procOf(task.Worker.PID).foreign}
		})
	case loop.PingServer:
		if w.now >= w.redisAwayUntil {
			within(time.Second, loop.ServerAnswered{Worker: task.Worker, Name: task.Name})
		}
	case loop.CheckJobs:
		a.send(id, w.upTo(pick(w, 100*time.Millisecond, 2*time.Second)), func() loop.Event {
			checked := restart.JobsChecked{Key: task.Key, Protected: task.Protect != nil && w.chance(50)}
			checked.Long, checked.Spared = a.runningJobs(task.Key, task.Cut)
			return loop.JobsChecked{JobsChecked: checked}
		})
	case loop.SaveJobs:
		a.saveJobs(task)
	case loop.FindJobs:
		within(pick(w, time.Second, 20*time.Second), loop.JobsFound{CorrelationID: task.CorrelationID})
	case loop.AccountForJobs:
		longest := pick(w, time.Second, 40*time.Second)
		if w.runsJobs {
			longest = 3 * time.Second
		}
		a.send(id, w.upTo(longest), func() loop.Event { return a.account(task) })
	case loop.HoldLease:
		a.send(id, w.upTo(pick(w, time.Second, time.Minute)), func() loop.Event {
			a.views[w.unit(task.Key)].lease = id
			return loop.Leased{Key: task.Key}
		})
	case loop.WatchIdle:
		a.awaitIdle(id, task)
	case loop.CheckStop:
		a.send(id, w.upTo(time.Second), func() loop.Event { return a.checkStop(task) })
	case loop.Follow:
		v := a.views[w.unit(task.Key)]
		v.follow, v.sawStop = id, false
		a.hearSupervisor(w.unit(task.Key))
	case loop.FollowAgain:
		a.hearSupervisor(w.unit(a.tasks[task.Follow].(loop.Follow).Key))
	case loop.Command:
		a.command(id, task)
	case loop.CheckStandby:
		standby := w.unit(task.Standby.Key)
		w.inOrder(standby, func() {
			a.handle(loop.ForMachine(restart.StandbyChecked{Key: task.Key, Standby: standby.name, Down: standby.state == workload.RunDown}))
		})
	case loop.TendStandby:
		switch request := task.Request; {
		case request.Role == workload.Successor:
			a.surge(id, task)
		case task.Step == restart.StartStandby:
			a.startStandby(id, task)
		default:
			a.command(id, loop.Command{Target: request.Standby, Op: workload.Stop})
		}
	case loop.ChangeCeiling:
		a.changeCeiling(task)
	case loop.FindStandbys:
		a.send(id, w.upTo(time.Second), a.findCopies)
	case loop.AskOwnSupervisor:
		within(time.Second, loop.OwnRunSeen{Restarting: a.upgrading})
	default: // the others get no answer here
	}
}

func (a *agent) scan(task loop.Scan) {
	a.send(0, a.w.upTo(time.Second), func() loop.Event {
		for _, u := range a.w.units {
			for _, p := range slices.Clone(u.procs) {
				if p.readyAt != 0 && !task.Known[p.id.PID] {
					a.handle(loop.Found{Worker: p.worker()})
				}
			}
		}
		return loop.Scanned{}
	})
}

func (a *agent) inspect(task loop.Inspect) loop.Event {
	p := a.procOf(task.Worker.PID)
	if p.dead || !a.w.calm && a.w.chance(3) || p.unit.runBy == byEngine && a.w.away(p.unit) {
		return loop.Inspected{Before: task.Worker, Err: os.ErrDeadlineExceeded}
	}
	u, w := p.unit, p.worker()
	w.Config.Timeout = workload.Timeout{Value: sidekiqTimeout, Known: true}
	found := loop.Inspected{Before: task.Worker, Worker: w, Born: p.id.Started, Quiet: p.foreign, Site: &discover.Site{
		Target: w.Target, Kind: u.kind, Config: w.Config,
		Supervision: workload.Supervision{
			Replacement: workload.Replacement{CanStart: true, Respawns: u.limits.Handler == restart.BySignal, OneProgram: true},
			Standby:     workload.StandbyOffer{Role: workload.TemporaryStandby}, Stop: workload.StopRule{Safe: u.limits.SafeStop},
		},
	}}
	found.Site.Exclusive, found.Site.LongestSuspension = !u.supervised, u.watchdog
	if u.supervised {
		found.Site.Obstacle.Why = "it holds more"
	}
	found.JobSettings.Requeue = workload.RequeueAuto
	if site := found.Site; u.runBy == byKubernetes {
		site.CanStart, site.Standby.Role, site.Respawns, site.StartDelay = false, workload.Successor, true, 5*time.Minute
	}
	if u.kind.Jobs != nil {
		found.Jobs = jobSource{}
	}
	return found
}

// awaitIdle reports a drained worker as idle once its jobs are done or back in Redis.
func (a *agent) awaitIdle(id loop.TaskID, task loop.WatchIdle) {
	p := a.procOf(task.Worker.PID)
	a.send(id, min(max(p.jobsEnd-a.w.now, 0), 2*time.Second)+200*time.Millisecond, func() loop.Event {
		if p.jobsEnd == 0 || p.jobsEnd > a.w.now {
			a.awaitIdle(id, task)
			return nil
		}
		return loop.ForMachine(restart.Idle{Key: task.Key, Restart: task.Restart, Worker: p.id})
	})
}

func (a *agent) checkStop(task loop.CheckStop) loop.Event {
	checked := loop.StopChecked{Key: task.Key, Restart: task.Restart}
	_, checked.Spared = a.runningJobs(task.Key, task.Cut)
	if a.w.unit(task.Key).hasDependents {
		checked.Dependents = []workload.Dependent{{Name: "web.service"}}
	}
	if len(task.NeedServer) > 0 && a.w.now < a.w.redisAwayUntil {
		checked.Hold = restart.HoldForServer
	}
	return checked
}

// inOrder reaches the supervisor a little later, in order with the other calls about that unit.
func (w *world) inOrder(u *unit, do func()) {
	u.lastCommand = max(u.lastCommand, w.now) + w.upTo(50*time.Millisecond)
	w.after(u.lastCommand-w.now, do)
}

func (a *agent) command(id loop.TaskID, task loop.Command) {
	w := a.w
	u := w.unit(task.Target.Key)
	// No record knows of a copy that never became ready by the time that it is stopped, so a crash here is made likely.
	if task.Op == workload.Stop && u.original != nil && w.disk[u.name] == nil && a.mayCrash() && w.chance(30) {
		a.crash()
	}
	if !a.survives() {
		return
	}
	a.judge(map[workload.Op]restart.Verb{workload.Restart: restart.RestartTarget, workload.Start: restart.StartTarget, workload.Stop: restart.StopStandby}[task.Op], u)
	w.inOrder(u, func() {
		switch {
		case id != 0 && a.tasks[id] == nil:
		case task.Op == workload.Stop:
			w.queue(u, "stop")
			u.hasFile, u.originalDeployed = false, false
		case u.original != nil && !u.hasFile:
		case w.chance(10), w.away(u): // it is lost
		case task.Op == workload.Restart && u.state == workload.RunUp && strconv.Itoa(u.invocation) == task.Instance:
			w.queue(u, "restart")
		case task.Op == workload.Start && u.state == workload.RunDown:
			w.start(u)
		}
		a.handle(loop.Result{Task: id, Event: loop.CommandDone{Key: task.Key, Restart: task.Restart}})
	})
}

func (a *agent) startStandby(id loop.TaskID, task loop.TendStandby) {
	w, standby := a.w, a.w.unit(task.Request.Standby.Key)
	if room, _ := w.leastRoom(standby); w.chance(15) || w.runsJobs && room < int64(task.Request.Size)+64*mib {
		a.send(id, w.upTo(time.Second), func() loop.Event { return loop.ForMachine(restart.StandbyFailed{Key: task.Key}) })
		return
	}
	w.inOrder(standby, func() {
		if standby.hasFile = standby.original != nil; standby.hasFile {
			w.tally.copies++
		}
		if standby.state != workload.RunUp {
			w.queue(standby, "restart")
		}
	})
}

// surge plays the API server. The pod that replaces a deleted one is the same unit, started anew.
func (a *agent) surge(id loop.TaskID, task loop.TendStandby) {
	w, u := a.w, a.w.unit(task.Key)
	if !a.survives() {
		return
	}
	w.inOrder(u, func() {
		switch {
		case !a.alive() || a.tasks[id] == nil, task.Step == restart.ExpireOriginal:
		case task.Step == restart.StartStandby && (w.away(u) || w.chance(10)):
			a.handle(loop.Result{Task: id, Event: loop.ForMachine(restart.StandbyFailed{Key: task.Key})})
		case task.Step == restart.StartStandby:
			u.surged = true
			w.tally.surges++
			a.send(id, w.upTo(pick(w, time.Minute, time.Minute, time.Hour)), func() loop.Event { return loop.ForMachine(restart.SuccessorReady{Key: task.Key, Name: "next"}) })
		case w.away(u):
			w.after(10*time.Second, func() { a.surge(id, task) })
		default:
			removed := u.surged && task.Step == restart.HandOver
			if u.surged = false; removed {
				w.removePod(u)
			}
			a.handle(loop.Result{Task: id, Event: loop.ForMachine(restart.SuccessorSettled{Key: task.Key, HandedOver: removed})})
		}
	})
}

func (w *world) removePod(u *unit) {
	for _, p := range u.procs {
		w.require(!p.drained || p.termSent || p.jobsEnd <= w.now, sparesJobs, u, "is deleted while its quiet worker runs jobs")
	}
	if u.drainedAt = 0; u.stoppedAt == 0 && len(u.procs) > 0 {
		w.setState(u, workload.RunStopping, "restart")
		w.termAll(u, time.Hour)
	}
}

func (a *agent) findCopies() loop.Event {
	var found loop.StandbysLeft
	for _, u := range a.w.units {
		if u.hasFile {
			found = append(found, supervise.StandbyRequest{Role: workload.TemporaryStandby, Standby: &workload.Target{Key: u.name, Name: u.name}})
		}
	}
	return found
}

func (a *agent) changeCeiling(task loop.ChangeCeiling) {
	w, u, h := a.w, a.w.unit(task.Key), task.Headroom
	if !a.survives() {
		return
	}
	w.inOrder(u, func() {
		switch {
		case task.Verb == restart.ReadCeiling:
			a.handle(loop.ForMachine(restart.CeilingRead{Key: task.Key, Restart: task.Restart, Ceiling: workload.Ceiling{Max: u.memoryMax}}))
		case !w.calm && w.chance(20): // it is lost
		case task.Verb == restart.RaiseCeiling:
			if w.tally.raises++; u.memoryMax == h.From.Max {
				u.memoryMax = h.To
			}
			a.handle(loop.ForMachine(restart.CeilingRaised{Key: task.Key, Restart: task.Restart}))
		default:
			if u.memoryMax == h.To {
				u.memoryMax = h.From.Max
			}
			a.handle(loop.ForMachine(restart.CeilingRestored{Key: task.Key}))
		}
	})
}

func (a *agent) hearSupervisor(u *unit) {
	v := a.views[u]
	task, following := a.tasks[v.follow].(loop.Follow)
	if !following {
		return
	}
	v.sawStop = v.sawStop || u.stoppedAt != 0 || u.job == "stop"
	run := workload.Run{State: u.state, Instance: strconv.Itoa(u.invocation), StopRequested: v.sawStop, Restarting: u.job == "restart"}
	v.lastHeard = max(v.lastHeard, a.w.now) + a.w.upTo(100*time.Millisecond)
	a.send(v.follow, v.lastHeard-a.w.now, func() loop.Event { return loop.RunSeen{Key: u.name, Restart: task.Restart, Run: run} })
}

// answer gives an event to the first running task for which there is one.
func (a *agent) answer(event func(loop.Task) loop.Event) {
	for _, id := range slices.Sorted(maps.Keys(a.tasks)) {
		if event := event(a.tasks[id]); event != nil {
			a.handle(loop.Result{Task: id, Event: event})
			return
		}
	}
}

func (a *agent) hearJobEnd(p *proc) {
	a.answer(func(task loop.Task) loop.Event {
		if follow, ok := task.(loop.FollowJobs); ok && follow.Worker.PID == p.id.PID {
			return loop.JobEnded{Worker: follow.Worker}
		}
		return nil
	})
}
