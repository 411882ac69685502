package report

import (
	"errors"
	"fmt"

	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/policy"
)

// These are the facts about the agent itself. They have no subject.

// loggedRules bounds the lines in which the log gives a policy.
const loggedRules = 100

// Configure sets the log's format and the hook, and logs nothing.
func (r *Reporter) Configure(p *policy.Policy) {
	r.onEvent, r.onEventSeverity = p.OnEvent, eventlog.Severity(p.OnEventSeverity)
	r.Log.UseJSON(p.LogFormat == policy.LogJSON)
}

// Started is the agent's version.
type Started string

func (version Started) report(r *Reporter, s Subject) {
	r.log(s, newEntry(eventlog.Info, eventlog.Started, "memkiller "+string(version)+" started", "version", string(version)))
}

// Polling says why eBPF cannot be used.
type Polling string

func (why Polling) report(r *Reporter, s Subject) {
	r.log(s, newEntry(eventlog.Warn, eventlog.Polling, "polling at check_interval, since eBPF cannot be used: "+string(why)))
}

// PolicyInForce is a policy with its rules in words.
type PolicyInForce struct {
	Policy     *policy.Policy
	Rules      []string
	MetricsErr error
}

func (p PolicyInForce) report(r *Reporter, s Subject) {
	r.Configure(p.Policy)
	for _, line := range p.Rules[:min(len(p.Rules), loggedRules)] {
		r.log(s, newEntry(eventlog.Info, eventlog.Policy, line))
	}
	if more := len(p.Rules) - loggedRules; more > 0 {
		r.log(s, newEntry(eventlog.Info, eventlog.Policy, fmt.Sprintf(`and %d more rules, which "memkiller check" lists`, more)))
	}
	if p.MetricsErr != nil {
		r.log(s, newEntry(eventlog.Error, eventlog.Warning, p.MetricsErr.Error()))
	}
}

// Reloaded ends a reload, which has failed if it has an error. With a Fallback, it is the reading at start-up.
type Reloaded struct {
	Err      error
	Fallback control.Fallback
}

func (reload Reloaded) report(r *Reporter, s Subject) {
	if reload.Err == nil {
		r.log(s, newEntry(eventlog.Info, eventlog.Reloaded, "the policy has been reloaded"))
		return
	}
	problems, _ := errors.AsType[policy.Problems](reload.Err)
	for _, problem := range problems {
		r.log(s, newEntry(eventlog.Error, eventlog.Warning, problem.Error()))
	}
	e := newEntry(eventlog.Error, eventlog.ReloadFailed, "the policy was not reloaded; keeping the old one", "error", reload.Err.Error())
	if reload.Fallback != "" {
		e.Message, e.Fields = "the policy is not valid; falling back to "+reload.Fallback.Words(), append(e.Fields, "fallback", string(reload.Fallback))
	}
	r.log(s, e)
}

// Stopping says that the agent is told to stop while restarts are under way.
type Stopping struct{ HandsOver bool }

func (stop Stopping) report(r *Reporter, s Subject) {
	message := "finishing the restarts under way before stopping"
	if stop.HandsOver {
		message = "handing the restarts under way to the next agent"
	}
	r.log(s, newEntry(eventlog.Info, eventlog.Stopping, message))
}

// Unguarded is a worker that could not be held or, if it has a Unit, inspected.
type Unguarded struct {
	PID  int
	Unit string
	Err  error
}

func (u Unguarded) report(r *Reporter, s Subject) {
	if u.Unit == "" {
		r.log(s, newEntry(eventlog.Error, eventlog.Warning, "a worker is not guarded: "+u.Err.Error()))
		return
	}
	r.log(s, newEntry(eventlog.Error, eventlog.Warning, fmt.Sprintf("worker %d is not guarded yet: %v", u.PID, u.Err), "unit", u.Unit))
}

// SaveFailed is the first of a run of failures to store the state.
type SaveFailed struct{ Err error }

func (f SaveFailed) report(r *Reporter, s Subject) {
	r.log(s, newEntry(eventlog.Error, eventlog.Warning, "the state cannot be stored, so a worker may be left taking no jobs if the agent dies during its restart: "+f.Err.Error()))
}

// StateDamaged is a stored record that could not be used.
type StateDamaged struct{ Err error }

func (d StateDamaged) report(r *Reporter, s Subject) {
	r.log(s, newEntry(eventlog.Error, eventlog.Warning, "dropped a damaged state file: "+d.Err.Error()))
}
