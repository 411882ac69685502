// Package loop is the agent's one loop: an event goes in, the state machine steps, and its actions are carried out.
//
// It owns all of the agent's state and never waits. What follows from an action joins a queue, which is emptied
// before Handle returns, so nothing steps recursively. Whatever may block is a Task, whose results come back as
// events. The loop reaches the host only through its Ports, so the simulation runs this same code.
package loop

import (
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/report"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/state"
	"github.com/memkiller/memkiller/internal/watch"
	"github.com/memkiller/memkiller/internal/workload"
)

// Ports is everything outside the loop. No call blocks.
type Ports struct {
	Kernel   watch.Kernel
	Tasks    Runner
	Store    Store
	Reporter Reporter
	// Random returns a number from 0 to 1.
	Random func() float64
	// Trace, if set, sees each step before its actions are carried out.
	Trace func(restart.Event, []restart.Action)
}

// Store keeps what the next agent needs. state.Store is the real one.
type Store interface {
	SaveTarget(*state.Target) error
	SaveHost(*state.Host) error
	Forget(key string)
}

// Reporter receives copies of what happens. report.Reporter is the real one.
type Reporter interface {
	Report(report.Subject, report.Fact)
}

// Loop belongs to one goroutine.
type Loop struct {
	Ports
	policy  *policy.Policy
	machine restart.Machine
	queue   []Event

	targets map[string]*target
	workers map[int]*worker
	endings []*ending
	// ceilings are by cgroup, with "" for the host.
	ceilings map[string]*ceiling
	// pausedNames holds the ends of the pauses that were asked for while a target of that name had no worker.
	pausedNames map[string]restart.Time
	// lookups are those of running jobs that are under way, by correlation id.
	lookups map[string]*lookup
	cutJobs restart.CutJobs
	// damaged holds the names of the state files that could not be used.
	damaged    map[string]error
	saveFailed bool

	lastTask TaskID
	running  map[TaskID]bool
	search   search
	life     life
	guard    guard
}

// New returns a loop that guards nothing until it gets a policy.
func New(ports Ports, kinds workload.Kinds) *Loop {
	return &Loop{
		Ports:       ports,
		policy:      &policy.Policy{Kinds: kinds},
		search:      search{candidates: map[int]candidate{}},
		targets:     map[string]*target{},
		workers:     map[int]*worker{},
		lookups:     map[string]*lookup{},
		running:     map[TaskID]bool{},
		ceilings:    map[string]*ceiling{},
		pausedNames: map[string]restart.Time{},
		guard:       guard{uncovered: map[string]string{}, absent: map[string]Absent{}},
	}
}

// Handle takes one event, and all that follows from it.
func (l *Loop) Handle(event Event) {
	l.enqueue(event)
	for i := 0; i < len(l.queue); i++ {
		l.queue[i].handle(l)
	}
	clear(l.queue)
	l.queue = l.queue[:0]
}

// NextTick is when a restart.Tick is due, or 0.
func (l *Loop) NextTick() restart.Time { return l.machine.Next() }

// Event is something that has happened.
type Event interface{ handle(*Loop) }

// ForMachine is an event that the loop only passes on to the state machine.
func ForMachine(event restart.Event) Event { return machineEvent{event} }

type machineEvent struct{ restart.Event }

func (e machineEvent) handle(l *Loop) { l.step(e.Event, 0) }

func (l *Loop) enqueue(event Event) { l.queue = append(l.queue, event) }

// tell queues an event for the state machine.
func (l *Loop) tell(event restart.Event) { l.enqueue(ForMachine(event)) }

// step gives the machine an event. crossedAt is the probe's time of the crossing behind it, or 0.
func (l *Loop) step(event restart.Event, crossedAt restart.Time) {
	decided := l.Kernel.Now()
	actions := l.machine.Step(decided, event)
	if l.Trace != nil {
		l.Trace(event, actions)
	}
	// Nothing else stands between a decision and its signals.
	for _, action := range actions {
		l.saveOrSignal(l.targets[action.Key], action)
	}
	signalled := l.Kernel.Now()
	for _, action := range actions {
		t := l.targets[action.Key]
		l.reportAction(t, action)
		l.followUp(t, action, decided)
		if action.Verb == restart.Began && action.Restart.Reason == restart.HardLimit && crossedAt != 0 {
			l.Reporter.Report(report.Subject{}, report.Reacted(signalled-crossedAt))
		}
	}
	for _, action := range actions {
		if t := l.targets[action.Key]; t != nil && action.Verb == restart.Save {
			l.reconcile(t)
			l.planReview(reviewDelay)
		}
	}
}
