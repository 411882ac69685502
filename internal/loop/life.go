package loop

import (
	"cmp"
	"slices"
	"time"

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
	phase       Phase
	rules       []string // the policy in words
	lastReload  time.Time
	reloadError string
}

// Start is the first event of an agent that guards the host.
type Start struct {
	Policy *policy.Policy
	Rules  []string
	Stored state.Contents
}

func (e Start) handle(l *Loop) {
	l.policy, l.life.rules = e.Policy, e.Rules
	l.restore(e.Stored)
	l.after(readyWait, readyWaitOver{})
	l.scan()
}

// Finish is the first event of an agent that only finishes the restarts which an earlier one has left. Its policy may be nil.
type Finish Start

func (e Finish) handle(l *Loop) {
	l.policy = cmp.Or(e.Policy, l.policy)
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
		l.start(Notify(Running))
		l.start(ReleaseMemory{})
	}
}

type releaseMemory struct{}

func (releaseMemory) handle(l *Loop) { l.start(ReleaseMemory{}) }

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
}

// finish keeps the agent alive for as long as a worker would be left quiet or down without it.
func (l *Loop) finish() {
	l.life.phase = max(l.life.phase, Finishing)
	l.step(restart.Closing{}, 0)
	if l.machine.NeedsAgent(l.Kernel.Now()) {
		l.report(nil, report.Stopping{})
		l.enqueue(extendStop{})
	}
}

// extendStop also has the agent look at Done, which may change with time alone.
type extendStop struct{}

func (e extendStop) handle(l *Loop) {
	l.start(Notify(Finishing))
	l.after(extendEvery, e)
}

// Done says whether the agent may exit.
func (l *Loop) Done() bool {
	if l.life.phase < Finishing || l.life.phase == Finishing && l.machine.NeedsAgent(l.Kernel.Now()) {
		return false
	}
	for _, lookup := range l.lookups {
		if lookup.started {
			return false
		}
	}
	return true
}

// Reload asks for the policy to be read again.
type Reload struct{}

func (Reload) handle(l *Loop) {
	if l.life.phase <= Running {
		l.start(LoadPolicy{})
	}
}

// PolicyLoaded answers LoadPolicy.
type PolicyLoaded struct {
	Policy *policy.Policy
	Rules  []string
	Err    error
	At     time.Time
}

func (e PolicyLoaded) handle(l *Loop) {
	if l.life.lastReload, l.life.reloadError = e.At, ""; e.Err != nil {
		l.life.reloadError = e.Err.Error()
		l.report(nil, report.Reloaded{Err: e.Err})
		return
	}
	l.policy, l.life.rules = e.Policy, e.Rules
	l.report(nil, report.PolicyInForce{Policy: e.Policy, Rules: e.Rules})
	for _, m := range slices.Clone(l.machine.Targets()) {
		if t := l.targets[m.Key]; t != nil && t.inspected {
			l.reportWarnings(t, l.replan(t, t.site))
			l.step(restart.Configured{Key: t.key, Limits: t.plan.Limits}, 0)
		}
	}
	for _, w := range l.sortedWorkers() {
		l.inspect(w)
	}
	l.enqueue(reportLater{nil, report.Reloaded{}})
	l.after(settleTime, releaseMemory{})
}
