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

// hooked lists the events that on_event is run for, beside the gaps.
var hooked = []eventlog.Event{
	eventlog.LimitExceeded, eventlog.RestartRequested, eventlog.Restarted, eventlog.RestartFailed, eventlog.RestartAbandoned,
	eventlog.Backoff, eventlog.PoisonJob, eventlog.OOMKill, eventlog.ReloadFailed,
}

// Subject is what a fact is about. It is zero for the agent itself.
type Subject struct {
	Target *workload.Target
	Kind   *workload.Kind
	Limits restart.Limits
	// Rule, Standby and StopSetting are names.
	Rule, Standby, StopSetting string
	// MemoryMax is the target's own, or 0.
	MemoryMax uint64
	// CouldHaveStandby says that it has no standby, and that "standby: auto" would work.
	CouldHaveStandby bool
	// CorrelationID is set from the start of a grace to the end of its restart.
	CorrelationID string

	// The rest is set during a restart.

	Reason restart.Reason
	// PID and WorkerID name the worker that caused it.
	PID      int
	WorkerID string
	// Findings is nil until JobsKnown. The restart's lines wait for that, so that the line which names the jobs comes first.
	Findings *state.Findings
	// Fates are those so far. The line that closes the restart waits while more are awaited.
	Fates       state.Fates
	AwaitsFates bool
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
	// Announce shows an entry beside its target, where the supervisor has a place for that. It may be nil.
	Announce func(*workload.Target, *eventlog.Entry)

	onEvent         []string
	onEventSeverity eventlog.Severity
	// held is by correlation id.
	held map[string][]heldLine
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
	if s.Target != nil {
		r.progress(s, e.Message)
	}
	if s.Reason == "" {
		r.publish(s, e)
		return
	}
	r.hold(s, false, func(Subject) { r.publish(s, e) })
}

func (r *Reporter) logOf(pid int, s Subject, e *eventlog.Entry) {
	e.PID = pid
	r.log(s, e)
}

// heldLine is something of a restart that waits for its Findings, and perhaps for its Fates.
type heldLine struct {
	subject    Subject
	needsFates bool
	write      func(Subject)
}

func (h *heldLine) writeIfKnown() (written bool) {
	written = h.subject.Findings != nil && (!h.needsFates || !h.subject.AwaitsFates)
	if written {
		h.write(h.subject)
	}
	return written
}

func (r *Reporter) hold(s Subject, needsFates bool, write func(Subject)) {
	if r.held == nil {
		r.held = map[string][]heldLine{}
	}
	if line := (heldLine{s, needsFates, write}); !line.writeIfKnown() {
		r.held[s.CorrelationID] = append(r.held[s.CorrelationID], line)
	}
}

// release writes what has waited for something that the subject now has.
func (r *Reporter) release(s Subject) {
	waiting := r.held[s.CorrelationID]
	delete(r.held, s.CorrelationID)
	for _, line := range waiting {
		line.subject.Findings, line.subject.Fates, line.subject.AwaitsFates = s.Findings, s.Fates, s.AwaitsFates
		r.hold(line.subject, line.needsFates, line.write)
	}
}

func (r *Reporter) publish(s Subject, e *eventlog.Entry) {
	r.Log.Write(withSubject(s, e))
	if slices.Contains(hooked, e.Event) || isNews(s, e) {
		r.passToHook(e, s.CorrelationID)
	}
	explainsDelay := e.Event == eventlog.StartDelayed || e.Event == eventlog.Standby && e.Severity != eventlog.Info
	if r.Announce != nil && s.Target != nil && (slices.Contains(hooked, e.Event) || explainsDelay) {
		r.Announce(s.Target, e)
	}
}

// isNews is for the end of a worker or a standby, which matters only for its jobs.
func isNews(s Subject, e *eventlog.Entry) bool {
	jobs, isEnd := e.Field("jobs").([]workload.JobFate)
	return isEnd && s.Kind.Jobs != nil && (len(jobs) > 0 || e.Field("jobs_unknown") == true)
}

func (r *Reporter) passToHook(e *eventlog.Entry, topic string) {
	// The log has GitLab's severity for this event. A restart that the agent carries out needs nobody, and its end says what it has cost.
	if e.Event == eventlog.LimitExceeded && e.Field("dry_run") == false {
		routine := *e
		routine.Severity, e = eventlog.Info, &routine
	}
	if r.hookHears(e.Severity) {
		r.runHook(e, topic, true)
	}
}

func (r *Reporter) hookHears(severity eventlog.Severity) bool {
	return severity.Reaches(r.onEventSeverity)
}

func (r *Reporter) runHook(e *eventlog.Entry, topic string, counts bool) {
	if len(r.onEvent) > 0 {
		r.Hooks.Run(hook.Call{Argv: r.onEvent, Event: e.JSONWithText(), Topic: topic, Unreported: !counts})
	}
}

func withSubject(s Subject, e *eventlog.Entry) *eventlog.Entry {
	if s.Target != nil {
		e.Fields = append(e.Fields, "unit", s.Target.Unit(), "rule", s.Rule)
		if name := s.Target.ContainerName(); name != "" {
			e.Fields = append(e.Fields, "container", name, "workload", s.Target.Workload())
		}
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
	return e
}
