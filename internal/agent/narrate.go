package agent

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/restart"
)

var (
	size = policy.FormatSize

	handlerWords = map[restart.Handler]string{
		restart.BySystemd: "restarted by systemd",
		restart.BySignal:  "replaced by its own supervisor",
		restart.ByNobody:  "only reported",
	}
	holdWords = map[restart.Hold]string{
		restart.HoldForRedis:       "its Redis does not answer, and the jobs could not be pushed back",
		restart.HoldForJob:         "one of them is protected, or may be",
		restart.HoldForStopTimeout: "TimeoutStopSec would have systemd kill it before it pushes them back",
		restart.HoldForSiblings:    "the exit of one worker may have their parent kill the others",
	}
	limitWords = map[restart.Reason]string{restart.SoftLimit: "soft limit", restart.HardLimit: "hard limit"}
)

// span gives a duration as exactly as a reader needs it.
func span(d time.Duration) string {
	if d < time.Minute {
		return policy.FormatDuration(d.Round(100 * time.Millisecond))
	}
	return policy.FormatDuration(d.Round(time.Second))
}

// narrate writes the log line for an action of the state machine.
func (a *agent) narrate(u *unit, action restart.Action) {
	info := func(event eventlog.Event, text string, fields ...any) {
		a.tell(u, newEntry(eventlog.Info, event, u.name()+text, fields...))
	}
	switch action.Verb {
	case restart.GraceStarted:
		a.tellGrace(u, action)
	case restart.GraceCancelled:
		if !u.hover.hovering() {
			info(eventlog.GraceCancelled, fmt.Sprintf(" has been back under its soft limit of %s and is at %s; grace cancelled", size(action.Limit), size(action.Size)), sizeFields(action)...)
		}
		u.correlationID = ""
	case restart.Enqueued:
		info(eventlog.Queued, " is due for a restart"+causeWords(restart.Reason(action.Why), action.Limit), "cause", action.Why)
	case restart.Waits:
		severity := eventlog.Info
		if restart.Wait(action.Why) == restart.ForReplacement {
			severity = eventlog.Error
		}
		a.tell(u, newEntry(severity, eventlog.Waiting, u.name()+" waits for "+action.Why, "waiting_for", action.Why))
	case restart.Began:
		// These belong to a restart that this one has cut short.
		u.cancel(followUnit)
		u.cancel(pollDrain)
		a.announce(u, u.drainOf(action.Restart))
		if w := u.worker(action.Restart.Worker); w != nil {
			a.inspect(w) // the unit may have changed since, and what it holds decides how it is stopped
		}
	case restart.Reported:
		a.announce(u, u.newDrain(action.Restart))
	case restart.SendTSTP, restart.SendTERM, restart.SendKILL, restart.RestartUnit, restart.StopUnit:
		a.tellSignal(u, action)
	case restart.TermPutOff:
		message := fmt.Sprintf("%s still runs jobs at the end of shutdown_wait; TERM waits up to %s more, since %s", u.name(), span(action.Wait), holdWords[action.Hold])
		a.tell(u, newEntry(eventlog.Warn, eventlog.TermPutOff, message, "cause", string(action.Hold), "memwd_wait_time", action.Wait.Seconds()))
	case restart.KillPutOff:
		message := fmt.Sprintf("%s may still hold jobs at the end of kill_after; KILL would lose them, so it waits up to %s more, unless memory runs out", u.name(), span(action.Wait))
		if u.site.Kind == policy.KindPuma {
			message = fmt.Sprintf("%s has not exited at the end of kill_after; KILL is left to Puma's worker_shutdown_timeout for up to %s more, unless memory runs out", u.name(), span(action.Wait))
		}
		a.tell(u, newEntry(eventlog.Warn, eventlog.KillPutOff, message, "memwd_wait_time", action.Wait.Seconds()))
	case restart.StartUnit:
		info(eventlog.UnitStart, " is down; having systemd start it")
	case restart.Drained:
		r := action.Restart
		info(eventlog.Drained, ": the old workers are gone after "+span(r.GoneAt-r.Began), "drain_time_s", (r.GoneAt - r.Began).Seconds())
	case restart.Overdue:
		a.overdue(u, u.drainOf(action.Restart))
	case restart.Ended:
		a.ended(u, u.drainOf(action.Restart), action)
	case restart.BacksOff:
		message := fmt.Sprintf("%s: limit too low: it is at %s as soon as it has booted, and its limit is %s; backing off for %s",
			u.name(), size(action.Size), size(action.Limit), span(action.Wait))
		e := newEntry(eventlog.Error, eventlog.Backoff, message, append(sizeFields(action), "backoff_s", action.Wait.Seconds())...)
		e.PID = action.Workers[0].PID
		a.tell(u, e)
	case restart.ForeignQuiet:
		e := newEntry(eventlog.Warn, eventlog.ForeignQuiet, "")
		e.PID = action.Workers[0].PID
		e.Message = fmt.Sprintf("%s: someone else has quieted worker %d, so it takes no jobs and is left to them", u.name(), e.PID)
		a.tell(u, e)
	case restart.SpareSkipped:
		a.tell(u, newEntry(eventlog.Warn, eventlog.Standby, u.name()+" is restarted without its standby: "+action.Why, "standby", u.plan.Settings.Standby))
	case restart.StopSpare:
		info(eventlog.Standby, ": stopping its standby", "standby", u.sibling(action.Why).Name)
	}
}

func sizeFields(action restart.Action) []any {
	return []any{"memwd_rss_bytes", action.Size, "memwd_max_rss_bytes", action.Limit}
}

func causeWords(reason restart.Reason, limit uint64) string {
	if words, ok := limitWords[reason]; ok {
		return fmt.Sprintf(": it is still over its %s of %s", words, size(limit))
	}
	return ": it has reached max_age"
}

func (a *agent) tellGrace(u *unit, action restart.Action) {
	if u.hover.hovering() {
		return
	}
	unless := " unless it comes back under"
	if u.plan.Limits.Legacy {
		unless = ", come what may"
	}
	message := fmt.Sprintf("%s is at %s, over its soft limit of %s; it is due for a restart in %s%s", u.name(), size(action.Size), size(action.Limit), span(action.Wait), unless)
	a.tell(u, newEntry(eventlog.Info, eventlog.GraceStarted, message, append(sizeFields(action), "grace_time_s", action.Wait.Seconds())...))
}

func (a *agent) tellDiscovered(u *unit, w *worker) {
	limits := &u.plan.Limits
	if u.plan.Rule == nil {
		a.tell(u, about(w, newEntry(eventlog.Info, eventlog.Discovered, fmt.Sprintf("%s: found worker %d, which no rule matches", u.name(), w.PID))))
		return
	}
	message := fmt.Sprintf("%s: watching worker %d under rule %q, to be %s", u.name(), w.PID, limits.Rule, handlerWords[limits.Handler])
	if limits.DryRun {
		message += " (dry run)"
	}
	a.tell(u, about(w, newEntry(eventlog.Info, eventlog.Discovered, message, "memwd_handler_class", string(limits.Handler),
		"soft_limit_bytes", limits.Soft, "hard_limit_bytes", limits.Hard, "kill_after_s", limits.KillAfter.Seconds())))
}

func (a *agent) tellSignal(u *unit, action restart.Action) {
	const phrase = "Sending signal and waiting"
	var pids []string
	for _, w := range u.living(action.Workers) {
		pids = append(pids, strconv.Itoa(w.PID))
	}
	if len(pids) == 0 {
		if action.Verb == restart.RestartUnit {
			a.tell(u, newEntry(eventlog.Info, eventlog.UnitStart, u.name()+": having systemd restart it: "+action.Why))
		}
		return
	}
	signal, how, severity := string(action.Verb), "", eventlog.Info
	switch action.Verb {
	case restart.RestartUnit:
		signal, how = "TERM", " through a restart by systemd"
	case restart.StopUnit:
		signal, how = "TERM", " through a stop by systemd"
	case restart.SendKILL:
		severity = eventlog.Warn
	}
	message := fmt.Sprintf("%s: %s to pid %s%s: %s", u.name(), signal, strings.Join(pids, ", "), how, action.Why)
	if action.Wait > 0 {
		message += "; waiting up to " + span(action.Wait)
	}
	e := newEntry(severity, eventlog.Signal, message, "memwd_signal", signal, "memwd_explanation", action.Why, "memwd_wait_time", action.Wait.Seconds())
	e.Phrase = phrase
	a.tellOf(u, u.drainOf(action.Restart), e)
}
