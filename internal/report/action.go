package report

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/workload"
)

// Action is an action of the state machine, less the workers that have exited. The start and the end of a restart are Began and Ended.
type Action restart.Action

func (a Action) report(r *Reporter, s Subject) {
	action, name := restart.Action(a), s.Target.String()
	info := func(event eventlog.Event, text string, fields ...any) {
		r.log(s, newEntry(eventlog.Info, event, name+text, fields...))
	}
	sizes := []any{"memwd_rss_bytes", a.Size, "memwd_max_rss_bytes", a.Limit}
	switch a.Verb {
	case restart.GraceStarted:
		unless := " unless it comes back under"
		if s.Limits.Legacy {
			unless = ", even if it shrinks (mode: legacy)"
		}
		info(eventlog.GraceStarted, fmt.Sprintf(" is at %s, over its soft limit of %s; it is due for a restart in %s%s", size(a.Size), size(a.Limit), span(a.Wait), unless),
			append(sizes, "grace_time_s", a.Wait.Seconds())...)
	case restart.GraceCancelled:
		info(eventlog.GraceCancelled, fmt.Sprintf(" has dropped below its soft limit of %s and is at %s; grace cancelled", size(a.Limit), size(a.Size)), sizes...)
	case restart.Enqueued:
		info(eventlog.Queued, " is due for a restart: "+reasonWords(a.Reason, a.Limit), "cause", string(a.Reason))
	case restart.Waits:
		severity := eventlog.Info
		if a.WaitsFor == restart.ForReplacement {
			severity = eventlog.Error
		}
		r.log(s, newEntry(severity, eventlog.Waiting, name+" waits for "+WaitWords(a.WaitsFor), "waiting_for", WaitWords(a.WaitsFor)))
	case restart.QuietWorkers, restart.StopWorkers, restart.KillWorkers, restart.ContinueWorkers, restart.RestartTarget, restart.StopTarget:
		r.logSignal(s, action)
	case restart.SaveJobs, restart.AwaitsTimeout:
		r.logRescue(s, action)
	case restart.StopPutOff:
		message := fmt.Sprintf("%s still runs jobs at the end of shutdown_wait; %s waits up to %s more, since %s", name, s.stopSignal(), span(a.Wait), s.holdWords(a.Restart.Hold))
		r.log(s, newEntry(eventlog.Warn, eventlog.TermPutOff, message, "cause", string(a.Restart.Hold), "memwd_wait_time", a.Wait.Seconds()))
	case restart.KillPutOff:
		what := "may still hold jobs at the end of kill_after; KILL would lose them, so it waits"
		if s.Kind.OwnKill != "" {
			what = "has not exited at the end of kill_after; KILL is left to " + s.Kind.OwnKill + " for"
		}
		message := fmt.Sprintf("%s %s up to %s more, unless memory runs out", name, what, span(a.Wait))
		r.log(s, newEntry(eventlog.Warn, eventlog.KillPutOff, message, "memwd_wait_time", a.Wait.Seconds()))
	case restart.StartTarget:
		what := ": the old workers have exited"
		if a.Restart.LastExit != (workload.Exit{}) && a.Restart.Starts > 1 {
			what = ": its replacement has not stayed up" + exitWords(a.Restart.LastExit)
		}
		info(eventlog.UnitStart, what+"; asking "+s.supervisor()+" to start a new worker")
	case restart.RequestDropped:
		r.dropRequest(s)
	case restart.DrainExtended:
		info(eventlog.DrainExtended, ": its drain has been extended; "+s.stopSignal()+" comes within "+span(a.Wait), "memwd_wait_time", a.Wait.Seconds())
	case restart.QuietSkipped:
		message := fmt.Sprintf("%s gets no %s, which would crash it; it takes jobs until a moment with none, for up to %s, and the agent then saves any that run",
			name, workload.SignalName(s.Kind.Quiet), span(a.Wait))
		r.log(s, newEntry(eventlog.Warn, eventlog.Warning, message, "memwd_wait_time", a.Wait.Seconds()))
	case restart.DrainShortened:
		why := "the agent is being stopped"
		if a.Why.Cause == restart.OriginalIsStopped {
			why = "the unit of which it is a copy has been told to stop"
		}
		message := fmt.Sprintf("%s: its drain is shortened because %s; %s comes within %s", name, why, s.stopSignal(), span(a.Wait))
		r.log(s, newEntry(eventlog.Warn, eventlog.DrainShortened, message, "memwd_wait_time", a.Wait.Seconds()))
	case restart.Drained:
		took := a.Restart.GoneAt - a.Restart.Began
		info(eventlog.Drained, ": the old workers are gone after "+span(took), "drain_time_s", took.Seconds())
	case restart.Overdue:
		r.logOverdue(s, a.Restart)
	case restart.BacksOff:
		message := fmt.Sprintf("%s: limit too low: it is at %s as soon as it has booted, and its limit is %s; backing off for %s", name, size(a.Size), size(a.Limit), span(a.Wait))
		if s.Kind.Declared != nil {
			message = fmt.Sprintf("%s: its last worker was at %s within seconds of its start, so its limit of %s may be too low; backing off for %s",
				name, size(a.Size), size(a.Limit), span(a.Wait))
		}
		r.logOf(a.Workers[0].PID, s, newEntry(eventlog.Error, eventlog.Backoff, message, append(sizes, "backoff_s", a.Wait.Seconds())...))
	case restart.FoundQuiet:
		message := fmt.Sprintf("%s: someone else has quieted worker %d, so it takes no jobs, and memkiller will not restart it", name, a.Workers[0].PID)
		r.logOf(a.Workers[0].PID, s, newEntry(eventlog.Warn, eventlog.ForeignQuiet, message))
	case restart.StandbySkipped:
		r.log(s, newEntry(eventlog.Warn, eventlog.Standby, name+" is restarted without its standby: "+s.whyWords(action), "standby", s.standbyOf(action).Name))
	case restart.SuccessorIsReady:
		info(eventlog.Standby, ": its replacement "+a.Standby+" takes jobs", "standby", a.Standby)
	case restart.StartDelayed:
		info(eventlog.StartDelayed, fmt.Sprintf(": %s waits up to %s before it starts the next worker, because the last one ran only briefly. "+
			"It calls that CrashLoopBackOff, though nothing has crashed; a higher limit makes restarts rarer", s.supervisor(), span(a.Wait)), "memwd_wait_time", a.Wait.Seconds())
	case restart.RaiseCeiling:
		info(eventlog.Headroom, fmt.Sprintf(": raising its %s from %s to %s for the drain", s.ceilingName(), size(a.Headroom.From.Max), size(a.Headroom.To)), "memory_max_bytes", a.Headroom.To)
	case restart.CeilingIsBack:
		info(eventlog.Headroom, ": its "+s.ceilingName()+" is no longer raised", "memory_max_bytes", a.Headroom.From.Max)
	case restart.HeadroomSkipped:
		r.log(s, newEntry(eventlog.Warn, eventlog.Headroom, name+" is drained without headroom: "+s.whyWords(action)))
	case restart.StopStandby:
		info(eventlog.Standby, ": stopping its standby", "standby", s.standbyOf(action).Name)
	}
}

func (r *Reporter) logSignal(s Subject, action restart.Action) {
	why := s.whyWords(action)
	if len(action.Workers) == 0 {
		if action.Verb == restart.RestartTarget {
			r.log(s, newEntry(eventlog.Info, eventlog.UnitStart, fmt.Sprintf("%s: having %s restart it: %s", s.Target, s.supervisor(), why)))
		}
		return
	}
	var pids []string
	for _, w := range action.Workers {
		pids = append(pids, strconv.Itoa(w.PID))
	}
	signal, how, severity := s.stopSignal(), "", eventlog.Info
	switch action.Verb {
	case restart.QuietWorkers:
		signal = workload.SignalName(s.Kind.Quiet)
	case restart.RestartTarget:
		how = " through a restart by " + s.supervisor()
	case restart.StopTarget:
		how = " through a stop by " + s.supervisor()
	case restart.ContinueWorkers:
		signal = "CONT"
	case restart.KillWorkers:
		signal, severity = "KILL", eventlog.Warn
	}
	message := fmt.Sprintf("%s: %s to pid %s%s: %s", s.Target, signal, strings.Join(pids, ", "), how, why)
	if action.Wait >= workload.NoTimeout {
		message += "; waiting for as long as they take"
	} else if action.Wait > 0 {
		message += "; waiting up to " + span(action.Wait)
	}
	e := newEntry(severity, eventlog.Signal, message, "memwd_signal", signal, "memwd_explanation", why, "memwd_wait_time", action.Wait.Seconds())
	e.Phrase = "Sending signal and waiting"
	r.log(s, e)
}
