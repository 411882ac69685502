package loop

import (
	"cmp"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/report"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/state"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	// readyWait bounds how long the agent's own start waits for the first scan.
	readyWait = 20 * time.Second
	// extendEvery spaces the requests for more time to stop.
	extendEvery = time.Second
)

// Phase is how far the agent is in its own life.
type Phase int

// The phases.
const (
	Starting    Phase = iota
	Running           // the workers of the first scan are guarded
	Finishing         // the restarts under way, since no agent will come after it
	HandingOver       // to the next agent
)

type life struct {
	phase         Phase
	rules         []string // the policy in words
	lastReload    time.Time
	reloadError   string
	fallback      control.Fallback
	reloadsItself bool
	// earlier is the policy of the agent before this one, until the first scan has ended.
	earlier *policy.Policy
}

// Start is the first event of an agent that guards the host.
type Start struct {
	// PolicyLoaded has a policy even with an error, and Fallback then says which.
	PolicyLoaded
	Fallback control.Fallback
	// Earlier is the policy of the agent before this one, or nil.
	Earlier *policy.Policy
	Stored  state.Contents
	// ReloadsItself says that a change of the file will come as ReloadIfChanged.
	ReloadsItself bool
}

func (e Start) handle(l *Loop) {
	l.putInForce(e.PolicyLoaded)
	l.guard.fileDigest, l.life.fallback, l.life.earlier = e.File, e.Fallback, e.Earlier
	l.life.reloadsItself = e.ReloadsItself
	if e.Err != nil {
		l.life.lastReload, l.life.reloadError = e.At, e.Err.Error()
		l.report(nil, report.Reloaded{Err: e.Err, Fallback: e.Fallback})
	}
	l.restore(e.Stored)
	l.after(readyWait, readyWaitOver{})
	l.scan()
}

// Finish is the first event of an agent that only finishes the restarts which an earlier one has left. Its policy may be nil.
type Finish struct {
	Policy *policy.Policy
	Stored state.Contents
}

func (e Finish) handle(l *Loop) {
	l.policy = cmp.Or(e.Policy, l.policy)
	l.guard.fileDigest = l.policy.Digest
	l.restore(e.Stored)
	l.finish()
}

type readyWaitOver struct{}

func (readyWaitOver) handle(l *Loop) { l.announceReady() }

// announceIfReady does not wait for the manager of a user, who may have it hang.
func (l *Loop) announceIfReady() {
	if l.search.scanned && l.search.inspecting == 0 {
		l.announceReady()
	}
}

func (l *Loop) announceReady() {
	if l.life.phase == Starting {
		l.life.phase = Running
		l.start(Notify{Phase: Running})
		l.start(FindStandbys{})
		l.planReview(reviewDelay)
	}
}

// Phase says how far the agent is in its own life.
func (l *Loop) Phase() Phase { return l.life.phase }

// Stop asks the agent to exit. A second one has it exit without finishing anything.
type Stop struct{}

func (Stop) handle(l *Loop) {
	switch {
	case l.life.phase >= Finishing:
		l.life.phase = HandingOver
	case !l.machine.NeedsAgent(l.Kernel.Now()):
		l.finish() // so that no restart begins while the last lookups end
	default:
		l.start(AskOwnSupervisor{})
	}
}

// OwnRunSeen says what the agent's own supervisor is doing with it.
type OwnRunSeen workload.Run

func (e OwnRunSeen) handle(l *Loop) {
	if !e.Restarting {
		l.finish()
		return
	}
	l.life.phase = HandingOver
	l.report(nil, report.Stopping{HandsOver: true})
	if l.rescuing() {
		l.enqueue(extendStop{})
	}
}

// finish keeps the agent alive for as long as a worker would be left quiet or down without it.
func (l *Loop) finish() {
	l.life.phase = max(l.life.phase, Finishing)
	l.step(restart.Closing{}, 0)
	l.enqueue(sourcesWaitOver{})
	if l.machine.NeedsAgent(l.Kernel.Now()) {
		l.report(nil, report.Stopping{})
		l.enqueue(extendStop{})
	}
}

// extendStop also has the agent look at Done, which may change with time alone.
type extendStop struct{}

func (e extendStop) handle(l *Loop) {
	l.start(Notify{Phase: Finishing})
	l.after(extendEvery, e)
}

// Done says whether the agent may exit.
func (l *Loop) Done() bool {
	if l.life.phase < Finishing || l.life.phase == Finishing && l.machine.NeedsAgent(l.Kernel.Now()) || l.rescuing() {
		return false
	}
	for _, lookup := range l.lookups {
		if lookup.started {
			return false
		}
	}
	return !slices.ContainsFunc(l.endings, func(e *ending) bool { return !e.awaitsSources })
}

// Exit is the last event. Unless another agent follows, it closes the restarts whose replacement is still booting.
type Exit struct{}

func (Exit) handle(l *Loop) {
	for _, m := range l.machine.Targets() {
		if t := l.targets[m.Key]; l.life.phase == Finishing && m.Restart != nil && !m.Restart.Failed {
			for _, d := range t.drains {
				l.Reporter.Report(l.subjectOf(t, d), report.LeftBooting{})
			}
		}
	}
}
