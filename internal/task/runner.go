// Package task runs the loop's tasks in goroutines, and hands their results back as events.
package task

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/memkiller/memkiller/internal/blame"
	"github.com/memkiller/memkiller/internal/culprit"
	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/loop"
	"github.com/memkiller/memkiller/internal/probe"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/workload"
)

// errNotNeeded ends a task that the loop has cancelled, as opposed to the agent's exit.
var errNotNeeded = errors.New("no longer needed")

// Config is what the tasks need of the agent.
type Config struct {
	Finder discover.Finder
	// Owner is the same for an agent and its successors, and differs for one that is run beside them by hand.
	Owner string
	// Results takes the events for the loop.
	Results    chan<- loop.Result
	LoadPolicy func() loop.PolicyLoaded
	// Processes lists those that may be workers.
	Processes func() []int
	// JobThreads lists the threads of a worker that run a job, as far as the probe knows.
	JobThreads func(workload.ID) []probe.JobThread
	// OwnRun asks the agent's own supervisor what it is doing with the agent, and Notify tells it the agent's phase.
	OwnRun func(context.Context) workload.Run
	Notify func(loop.Phase)
}

// Runner implements loop.Runner. Start and Cancel are called only on the loop's goroutine.
type Runner struct {
	Config
	// agent ends when the agent does.
	agent       context.Context
	cancels     map[loop.TaskID]context.CancelCauseFunc
	followAgain map[loop.TaskID]chan struct{}

	// Culprits follows the workers that grow, and sampling holds the ids of those that it is looking at.
	Culprits *culprit.Tracker
	sampling sync.Map

	awaited sync.WaitGroup
	lanes   lanes
	scans   queue
	// inspections has a queue for each container engine, so that one which hangs delays no other target.
	inspections map[string]*queue
	// recognising holds the pids that a scan is reading, so that scans do not pile up on one that is stuck.
	recognising sync.Map
	// leakSessions holds a *blame.Session by the key of its target.
	leakSessions sync.Map
	leakSlots    chan struct{}
	leakBudget   *blame.Budget
	accountSlots chan struct{}
	saveSlots    chan struct{}
}

// NewRunner returns a Runner whose tasks end with ctx.
func NewRunner(ctx context.Context, config Config) *Runner {
	r := &Runner{
		Config:       config,
		agent:        ctx,
		cancels:      map[loop.TaskID]context.CancelCauseFunc{},
		followAgain:  map[loop.TaskID]chan struct{}{},
		inspections:  map[string]*queue{},
		leakSlots:    make(chan struct{}, maxLeakSessions),
		leakBudget:   blame.NewBudget(),
		accountSlots: make(chan struct{}, maxAccounts),
		Culprits:     &culprit.Tracker{JobThreads: config.JobThreads},
		saveSlots:    make(chan struct{}, maxSaves),
	}
	r.lanes.group = &r.awaited
	return r
}

// run is one task under way.
type run struct {
	*Runner
	id  loop.TaskID
	ctx context.Context
}

// Start implements loop.Runner.
func (r *Runner) Start(id loop.TaskID, task loop.Task) {
	t := run{Runner: r, id: id, ctx: r.agent}
	if _, isCommand := task.(loop.Command); isCommand {
		t.ctx = context.WithoutCancel(r.agent) // what was decided on is still sent at exit
	}
	if id != 0 {
		t.ctx, r.cancels[id] = context.WithCancelCause(t.ctx)
	}
	switch task := task.(type) {
	case loop.Timer:
		t.startTimer(task)
	case loop.Scan:
		r.scans.run(func() { t.scan(task) })
	case loop.LookAt:
		go t.lookAt(task)
	case loop.Inspect:
		// The workers of one target take turns, since the placement of one moves its siblings.
		inspections := r.inspectionsOf(task.Worker.Target)
		r.lanes.run("inspect "+task.Worker.Target.Key, func() { inspections.await(func() { t.inspect(task) }) })
	case loop.CheckTitle:
		t.checkTitle(task)
	case loop.WatchBoot:
		go t.watchBoot(task)
	case loop.PingServer:
		r.lanes.run("redis "+task.Name, func() { t.pingServer(task) })
	case loop.FollowJobs:
		r.awaited.Go(func() { t.followJobs(task) })
	case loop.WatchForLeaks:
		go t.watchForLeaks(task)
	case loop.CheckJobs:
		r.awaited.Go(func() { t.checkJobs(task) })
	case loop.FindJobs:
		session, _ := r.leakSessions.Load(task.Key) // now, before the loop cancels it
		r.awaited.Go(func() { t.findJobs(task, session) })
	case loop.SampleGrowth:
		t.sampleGrowth(task)
	case loop.ExplainVictim:
		r.awaited.Go(func() { t.explainVictim(task) })
	case loop.AccountForJobs:
		r.awaited.Go(func() { t.account(task) })
	case loop.HoldLease:
		// So that one restart's release comes before the next one's claim under the same name.
		r.lanes.run("lease "+task.Key, func() { t.holdLease(task) })
	case loop.WatchIdle:
		go t.watchIdle(task)
	case loop.SaveJobs:
		r.awaited.Go(func() { t.saveJobs(task) })
	case loop.WatchSubprocesses:
		go t.watchSubprocesses(task)
	case loop.CheckStop:
		r.awaited.Go(func() { t.checkStop(task) })
	case loop.EndSubprocesses:
		r.awaited.Go(func() { endSubprocesses(task) })
	case loop.Follow:
		again := make(chan struct{}, 1)
		r.followAgain[id] = again
		r.awaited.Go(func() { t.follow(task, again) })
	case loop.FollowAgain:
		select {
		case r.followAgain[task.Follow] <- struct{}{}:
		default:
		}
	case loop.Command:
		r.inOrder(task.Target, func() { t.command(task) })
	case loop.ChangeCeiling:
		r.inOrder(task.Target, func() { t.changeCeiling(task) })
	case loop.FindStandbys:
		r.awaited.Go(t.findStandbys)
	case loop.CheckStandby:
		r.inOrder(task.Standby, func() { t.checkStandby(task) })
	case loop.TendStandby:
		r.inOrder(commandedFor(task.Request), func() { t.tendStandby(task) })
	case loop.LoadPolicy:
		r.lanes.run("reload", func() { t.send(r.LoadPolicy()) })
	case loop.AskOwnSupervisor:
		r.awaited.Go(func() { t.send(loop.OwnRunSeen(r.OwnRun(t.ctx))) })
	case loop.Notify:
		r.lanes.run("notify", func() { r.Notify(task.Phase) })
	}
}

// Cancel implements loop.Runner.
func (r *Runner) Cancel(id loop.TaskID) {
	r.cancels[id](errNotNeeded)
	delete(r.cancels, id)
	delete(r.followAgain, id)
}

// InBackground runs the jobs of one name in order. Wait waits for them too.
func (r *Runner) InBackground(name string, job func()) { r.lanes.run(name, job) }

// Wait gives the calls to supervisors, Redis and the disk some time to end.
func (r *Runner) Wait(limit time.Duration) {
	done := make(chan struct{})
	go func() {
		r.awaited.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(limit):
	}
}

// send hands an event to the loop, unless the task or the agent has ended.
func (t run) send(event loop.Event) {
	select {
	case t.Results <- loop.Result{Task: t.id, Event: event}:
	case <-t.ctx.Done():
	case <-t.agent.Done():
	}
}

// tell is send for an event of the state machine.
func (t run) tell(event restart.Event) { t.send(loop.ForMachine(event)) }

// sleep waits, and says whether the task has lasted.
func (t run) sleep(d time.Duration) bool {
	select {
	case <-t.ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// after runs do after a delay, and holds no goroutine meanwhile.
func (t run) after(delay time.Duration, do func()) {
	timer := time.AfterFunc(delay, func() {
		if t.ctx.Err() == nil {
			do()
		}
	})
	if t.id != 0 {
		context.AfterFunc(t.ctx, func() { timer.Stop() })
	}
}

func (t run) startTimer(task loop.Timer) { t.after(task.Delay, func() { t.send(task.Event) }) }
