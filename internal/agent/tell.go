package agent

import (
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/restart"
)

// hooked lists the events that on_event is run for.
var hooked = []eventlog.Event{
	eventlog.LimitExceeded, eventlog.RestartRequested, eventlog.Restarted, eventlog.RestartFailed,
	eventlog.Backoff, eventlog.PoisonJob, eventlog.OOMKill, eventlog.ReloadFailed,
}

func newEntry(severity eventlog.Severity, event eventlog.Event, message string, fields ...any) *eventlog.Entry {
	return &eventlog.Entry{Time: time.Now(), Severity: severity, Event: event, Message: message, Fields: fields}
}

func about(w *worker, e *eventlog.Entry) *eventlog.Entry {
	e.PID = w.PID
	return e
}

func (a *agent) warn(u *unit, message string) {
	a.tell(u, newEntry(eventlog.Warn, eventlog.Warning, u.name()+": "+message))
}

// tell logs an entry about a unit, or about the agent if u is nil.
func (a *agent) tell(u *unit, e *eventlog.Entry) {
	switch {
	case u == nil:
		a.publish(e)
	case len(u.drains) > 0:
		a.tellOf(u, u.drains[len(u.drains)-1], e)
	default:
		if m := a.machine.Unit(u.id); u.correlationID != "" || m != nil && m.State() != restart.Watching {
			e.Fields = append(e.Fields, "correlation_id", u.correlation())
		}
		a.publish(u.label(e))
	}
}

// tellOf logs an entry about one restart.
func (a *agent) tellOf(u *unit, d *drain, e *eventlog.Entry) {
	u.progress(e.Message)
	u.label(e)
	d.then(func() { a.publish(d.label(e)) })
}

func (u *unit) label(e *eventlog.Entry) *eventlog.Entry {
	e.Fields = append(e.Fields, "unit", u.site.Name, "rule", u.plan.Settings.Rule)
	if u.site.Service != "" {
		e.Fields = append(e.Fields, "service", u.site.Service)
	}
	if u.site.Owner != "" {
		e.Fields = append(e.Fields, "user", u.site.Owner)
	}
	return e
}

func (d *drain) label(e *eventlog.Entry) *eventlog.Entry {
	if e.PID == 0 {
		e.PID = d.restart.Worker.PID
	}
	e.Fields = append(e.Fields, "correlation_id", d.correlationID, "worker_id", d.WorkerID, "reason", string(d.restart.Reason))
	return e
}

func (a *agent) publish(e *eventlog.Entry) {
	a.log.Write(e)
	if len(a.policy.OnEvent) > 0 && slices.Contains(hooked, e.Event) {
		a.hooks.Run(a.policy.OnEvent, e.JSON())
	}
}
