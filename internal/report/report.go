// Package report puts what the agent does into words, for the log, the history, the metrics, the hook
// and the commands that wait for a restart. It receives copies, and controls nothing.
package report

import (
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/history"
	"github.com/memkiller/memkiller/internal/hook"
	"github.com/memkiller/memkiller/internal/metrics"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/state"
	"github.com/memkiller/memkiller/internal/workload"
)

// hooked lists the events that on_event is run for.
var hooked = []eventlog.Event{
	eventlog.LimitExceeded, eventlog.RestartRequested, eventlog.Restarted, eventlog.RestartFailed,
	eventlog.Backoff, eventlog.PoisonJob, eventlog.OOMKill, eventlog.ReloadFailed,
}

// Subject is what a fact is about. It is zero for the agent itself.
type Subject struct {
	Target *workload.Target
	Kind   *workload.Kind
	Limits restart.Limits
	// Rule, Standby and StopSetting are names.
	Rule, Standby, StopSetting string
	// CorrelationID is set from the start of a grace to the end of its restart.
	CorrelationID string

	// The rest is set during a restart.

	Reason restart.Reason
	// PID and WorkerID name the worker that caused it.
	PID      int
	WorkerID string
	// Findings is nil until JobsKnown. The restart's lines wait for that, so that the line which names the jobs comes first.
	Findings *state.Findings
}

// Fact is something that has happened.
type Fact interface {
	report(*Reporter, Subject)
}

// Reporter belongs to the loop's goroutine, and never blocks it.
type Reporter struct {
	Log     *eventlog.Logger
	Metrics *metrics.Metrics
	Hooks   *hook.Runner
	// Record writes a restart to the history in the background.
	Record func(history.Record)

	onEvent []string
	// held is what waits for Findings, by correlation id.
	held map[string][]func(*state.Findings)
	// listeners are by the key of their target.
	listeners map[string][]Listener
}

// Report passes a fact on to wherever it belongs.
func (r *Reporter) Report(s Subject, fact Fact) { fact.report(r, s) }

// Pending says whether some lines have yet to be written.
func (r *Reporter) Pending() bool { return len(r.held) > 0 || r.Log.Pending() > 0 }

func newEntry(severity eventlog.Severity, event eventlog.Event, message string, fields ...any) *eventlog.Entry {
	return &eventlog.Entry{Time: time.Now(), Severity: severity, Event: event, Message: message, Fields: fields}
}

// log writes an entry with its subject's fields.
func (r *Reporter) log(s Subject, e *eventlog.Entry) {
	if s.Reason == "" {
		r.publish(s, e)
		return
	}
	r.progress(s, e.Message)
	r.withFindings(s, func(*state.Findings) { r.publish(s, e) })
}

func (r *Reporter) logOf(pid int, s Subject, e *eventlog.Entry) {
	e.PID = pid
	r.log(s, e)
}

func (r *Reporter) withFindings(s Subject, do func(*state.Findings)) {
	if s.Findings != nil {
		do(s.Findings)
		return
	}
	if r.held == nil {
		r.held = map[string][]func(*state.Findings){}
	}
	r.held[s.CorrelationID] = append(r.held[s.CorrelationID], do)
}

func (r *Reporter) publish(s Subject, e *eventlog.Entry) {
	if s.Target != nil {
		e.Fields = append(e.Fields, "unit", s.Target.Name, "rule", s.Rule)
		for _, label := range []string{workload.LabelService, workload.LabelUser} {
			if value := s.Target.Labels[label]; value != "" {
				e.Fields = append(e.Fields, label, value)
			}
		}
	}
	if s.CorrelationID != "" {
		e.Fields = append(e.Fields, "correlation_id", s.CorrelationID)
	}
	if s.Reason != "" {
		e.Fields = append(e.Fields, "worker_id", s.WorkerID, "reason", string(s.Reason))
		if e.PID == 0 {
			e.PID = s.PID
		}
	}
	r.Log.Write(e)
	if len(r.onEvent) > 0 && slices.Contains(hooked, e.Event) {
		r.Hooks.Run(r.onEvent, e.JSON())
	}
}

// Listener is a command that waits for the end of a target's restart. As a fact, it begins to listen.
type Listener struct {
	// Progress must not block, and Done must have room for one result.
	Progress func(string)
	Done     chan<- error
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

func (r *Reporter) finish(s Subject, err error) {
	for _, l := range r.listeners[s.Target.Key] {
		l.Done <- err
	}
	delete(r.listeners, s.Target.Key)
}
