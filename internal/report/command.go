package report

import (
	"fmt"
	"time"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/workload"
)

// This file has what the agent says to a command, and what it logs of one.

// Listener is a command that waits for the end of a target's restart. As a fact, it begins to listen.
type Listener struct {
	// Progress must not block, and Done must have room for one result.
	Progress func(string)
	Done     chan<- Result
}

// Result is how a restart has ended.
type Result struct {
	Jobs []workload.JobFate
	Err  error
}

func (l Listener) report(r *Reporter, s Subject) {
	if r.listeners == nil {
		r.listeners = map[string][]Listener{}
	}
	r.listeners[s.Target.Key] = append(r.listeners[s.Target.Key], l)
}

func (r *Reporter) progress(s Subject, message string) {
	for _, l := range r.listeners[s.Target.Key] {
		l.Progress(message)
	}
}

func (r *Reporter) dropRequest(s Subject) {
	const why = "its worker has ended, or the agent is stopping"
	r.log(s, newEntry(eventlog.Warn, eventlog.Warning, s.Target.String()+": the restart that was asked for has not begun, and is dropped: "+why))
	for _, l := range r.listeners[s.Target.Key] {
		l.Done <- Result{Err: fmt.Errorf("restart %s: it did not begin, because %s", s.Target, why)}
	}
	delete(r.listeners, s.Target.Key)
}

// Joined is a command that waits for a restart which is already in this state.
type Joined restart.State

func (state Joined) report(r *Reporter, s Subject) {
	r.progress(s, fmt.Sprintf("%s is already being restarted, and is %s; this leaves that restart as it is", s.Target, state))
}

// JoinedQueue is a command that waits for a restart which is due already, and held up by this.
type JoinedQueue restart.Wait

func (wait JoinedQueue) report(r *Reporter, s Subject) {
	r.progress(s, fmt.Sprintf("%s is due for a restart already, and waits for %s", s.Target, WaitWords(restart.Wait(wait))))
}

// ProtectedJobsRun warns a command that does not wait for these jobs.
func ProtectedJobsRun(t *workload.Target, jobs []workload.Job, shutdownWait time.Duration) string {
	return fmt.Sprintf(`%s runs a protected job: %s. It is told to stop after shutdown_wait, %s; "memkiller extend %s DURATION" gives it longer, `+
		`and "restart --when-safe" would have waited`, t, nameJobs(jobs), span(shutdownWait), t.Name)
}

// Paused is a pause of the target, of a name that has no worker yet or, with neither, of all.
type Paused struct {
	For  time.Duration
	Name string
}

func (p Paused) report(r *Reporter, s Subject) {
	message := fmt.Sprintf("the restarts of %s are paused for %s", s.nameOrAll(p.Name), span(p.For))
	r.log(s, withName(newEntry(eventlog.Info, eventlog.Paused, message, "pause_s", p.For.Seconds()), p.Name))
}

// Resumed is the end of a pause.
type Resumed struct{ Name string }

func (resumed Resumed) report(r *Reporter, s Subject) {
	r.log(s, withName(newEntry(eventlog.Info, eventlog.Resumed, fmt.Sprintf("the restarts of %s are resumed", s.nameOrAll(resumed.Name))), resumed.Name))
}

func withName(e *eventlog.Entry, name string) *eventlog.Entry {
	if name != "" {
		e.Fields = append(e.Fields, "unit", name)
	}
	return e
}

func (s Subject) nameOrAll(name string) string {
	switch {
	case s.Target != nil:
		return s.Target.String()
	case name != "":
		return name
	}
	return "all units"
}

// PausedAhead is the note for a pause of a unit that has no worker.
func PausedAhead(name string) string {
	return name + " has no ready worker now; the pause applies to the next one."
}

// DrainGoesOn is the note for a pause that comes during a drain.
func DrainGoesOn(s Subject, state restart.State, left time.Duration) string {
	if state != restart.Quiet {
		return fmt.Sprintf("The drain of %s goes on, since %s has been sent.", s.Target, s.stopSignal())
	}
	return fmt.Sprintf("The drain of %s goes on: %s.", s.Target, s.deadlineWords(left))
}

// DrainUnchanged is the time left to a drain whose shutdown_wait a reload has changed.
type DrainUnchanged time.Duration

func (left DrainUnchanged) report(r *Reporter, s Subject) {
	Warning("the new shutdown_wait does not apply to the drain under way: "+s.deadlineWords(time.Duration(left))).report(r, s)
}

func (s Subject) deadlineWords(left time.Duration) string {
	return fmt.Sprintf(`%s comes within %s, and "memkiller extend %s DURATION" gives it more time`, s.stopSignal(), span(max(left, 0)), s.Target.Name)
}

// DrainLasts confirms that a drain has been extended.
func DrainLasts(s Subject, left time.Duration) string {
	return fmt.Sprintf("The jobs of %s now have %s. %s comes sooner only if they are done, or if memory runs out.", s.Target, span(left), s.stopSignal())
}

// CannotExtend refuses to extend a target that is not quiet.
func CannotExtend(s Subject, state restart.State) error {
	if state == restart.Stopping {
		return fmt.Errorf("extend %s: it is too late, since %s has been sent and %s's own timeout is running", s.Target, s.stopSignal(), s.Kind.Title)
	}
	return fmt.Errorf(`extend %s: it is not being drained, but %s; "memkiller pause" holds back a restart that has not begun`, s.Target, state)
}

// HookTest is the event of "doctor --test-hook".
func HookTest() *eventlog.Entry {
	return newEntry(eventlog.Info, eventlog.HookTest, "this is a test of memkiller's on_event; nothing has happened")
}
