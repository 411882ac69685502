package agent

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/history"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/state"
)

// exceeded is the phrase that GitLab's dashboards match on.
const exceeded = "rss memory limit exceeded"

// namedJobs is how many running jobs a message names. The field has them all.
const namedJobs = 5

// announce writes the log event that opens a restart, once the running jobs are known.
// A drain that is not among the unit's is one that is only reported.
func (a *agent) announce(u *unit, d *drain) {
	r, limits := d.restart, u.plan.Limits
	if m := a.machine.Unit(u.id); m != nil {
		limits = m.Limits
	}
	acts := slices.Contains(u.drains, d)
	e := newEntry(eventlog.Info, eventlog.RestartRequested, "", "memwd_handler_class", string(r.Handler), "measure", string(limits.Measure), "memwd_rss_bytes", r.Size)
	e.Time = process.WallTime(r.Began)
	switch r.Reason {
	case restart.SoftLimit, restart.HardLimit:
		e.Severity, e.Event, e.Phrase = eventlog.Warn, eventlog.LimitExceeded, exceeded
		e.Message = fmt.Sprintf("%s: %s is at %s, over its %s of %s", exceeded, u.name(), size(r.Size), limitWords[r.Reason], size(r.Limit))
		if r.Reason == restart.SoftLimit {
			e.Message += " for " + span(r.OverFor)
		}
		e.Fields = append(e.Fields, strikeFields(r, &limits)...)
	case restart.MaxAge:
		e.Message = fmt.Sprintf("%s has reached its max_age of %s", u.name(), span(limits.MaxAge))
	case restart.OnRequest:
		e.Message = u.name() + " is restarted on request"
	case restart.StandbyDone:
		e.Event, e.Message = eventlog.Standby, u.name()+" is no longer needed as a standby, and is drained"
	}
	var current any // null where it cannot be read
	if memory, err := cgroup.ReadMemory(u.site.Cgroup); err == nil {
		current = memory.Current
	}
	e.Fields = append(e.Fields, "memory_current_bytes", current, "dry_run", !acts)
	u.progress(e.Message)
	u.label(e)

	d.then(func() {
		f := d.Findings
		e.Message += findingWords(f)
		switch {
		case limits.DryRun && !acts:
			e.Message += "; dry run, so it is not restarted"
		case !acts:
			e.Message += "; it is NOT restarted, because nothing is known to replace it"
		}
		e.Fields = append(e.Fields, "running_jobs", f.RunningJobs, "running_jobs_source", cmp.Or(f.Source, "none"))
		if len(f.Suspects) > 0 {
			e.Fields = append(e.Fields, "suspects", f.Suspects)
		}
		a.publish(d.label(e))
		if acts && e.Phrase == exceeded {
			a.notePoison(u, d)
		}
	})
	a.lookUp(u, d)
}

// strikeFields gives grace as GitLab counts it, in checks.
func strikeFields(r *restart.Restart, limits *restart.Limits) []any {
	var allowed, taken int64 = 0, 1
	if interval := limits.CheckInterval; r.Reason == restart.SoftLimit && interval > 0 {
		allowed, taken = int64(limits.Grace/interval), int64(r.OverFor/interval)+1
	}
	return []any{"memwd_max_rss_bytes", r.Limit, "memwd_sleep_time_s", limits.CheckInterval.Seconds(), "memwd_max_strikes", allowed, "memwd_cur_strikes", taken}
}

func findingWords(f *state.Findings) string {
	var words string
	var jobs []string
	for _, job := range f.RunningJobs[:min(len(f.RunningJobs), namedJobs)] {
		jobs = append(jobs, job.Class)
	}
	if more := len(f.RunningJobs) - len(jobs); more > 0 {
		jobs = append(jobs, fmt.Sprintf("and %d more", more))
	}
	if len(jobs) > 0 {
		words = "; running " + strings.Join(jobs, ", ")
	}
	if len(f.Suspects) > 0 {
		words += "; the likely leak is " + f.Suspects[0].WorkerClass
	}
	return words
}

func (a *agent) overdue(u *unit, d *drain) {
	message := fmt.Sprintf("%s: no replacement has come up; the soft restarts of rule %q are halted until one does", u.name(), u.plan.Settings.Rule)
	a.tellOf(u, d, newEntry(eventlog.Error, eventlog.RestartFailed, message, "outcome", string(restart.Failed)))
	a.record(u, d, restart.Failed, 0)
	u.finish(fmt.Errorf("restart %s: no replacement has come up", u.name()))
}

func (a *agent) ended(u *unit, d *drain, action restart.Action) {
	r, outcome := d.restart, action.Outcome
	successor := cmp.Or(a.units[action.Successor], u)
	took := process.Now() - r.Began
	var after sizes
	var failure error
	e := newEntry(eventlog.Info, eventlog.RestartAbandoned, "", "outcome", string(outcome), "total_time_s", took.Seconds())
	switch {
	case r.Reason == restart.StandbyDone:
		e.Event, e.Message = eventlog.Standby, u.name()+" has been stopped"
	case outcome == restart.Stopped:
		e.Message = u.name() + " was stopped by its operator, and stays stopped"
		failure = fmt.Errorf("restart %s: its operator stopped it", u.name())
	case outcome == restart.Failed:
		e.Message = u.name() + ": its replacement is no longer awaited"
	case outcome == restart.Superseded:
		e.Message = u.name() + " was restarted by someone else meanwhile, and is ready"
	default:
		e.Event, e.Message = eventlog.Restarted, u.name()+" is ready again"
		if successor != u {
			e.Message += " as " + successor.name()
		}
		if after, _ = readSizes(successor.site, successor.plan.Limits.Measure, found(successor.workers)); after.unit != 0 {
			e.Message += " at " + size(after.unit)
		}
		e.Message += ", " + span(took) + " after its drain began"
		e.Fields = append(e.Fields, "memwd_rss_bytes", after.unit)
	}
	if n := len(successor.workers); n > 0 {
		e.PID = successor.workers[n-1].PID
		a.startDependents(u, d, successor.workers[n-1].Invocation)
	}
	a.tellOf(u, d, e)
	// One that was overdue is in the history already.
	if !r.Failed && r.Reason != restart.StandbyDone {
		a.record(u, d, outcome, after.unit)
	}
	d.end()
	u.drains = slices.DeleteFunc(u.drains, func(other *drain) bool { return other == d })
	if len(u.drains) > 0 {
		return // the restart that cut this one short goes on
	}
	u.finish(failure)
	u.cancel(followUnit)
	u.cancel(pollDrain)
	a.after(settleTime, a.releaseMemory)
}

// record adds a restart to the history and the metrics.
func (a *agent) record(u *unit, d *drain, outcome restart.Outcome, sizeAfter uint64) {
	r := d.restart
	record := history.Record{
		Time: process.WallTime(r.Began), CorrelationID: d.correlationID,
		Unit: u.site.Name, User: u.site.Owner, Rule: u.plan.Settings.Rule, Measure: string(u.plan.Settings.Measure),
		Reason: string(r.Reason), Outcome: string(outcome), Killed: r.Killed,
		PID: r.Worker.PID, Size: r.Size, Limit: r.Limit, SizeAfter: sizeAfter,
		WorkerAge: process.ID(r.Worker).Age() - (process.Now() - r.Began), DrainTime: r.GoneAt - r.Began, TotalTime: process.Now() - r.Began,
	}
	d.then(func() {
		record.RunningJobs, record.Suspects = d.Findings.RunningJobs, d.Findings.Suspects
		a.metrics.Restarted(record)
		a.lanes.run("history", func() {
			if err := history.Append(a.StateDir, record); err != nil {
				a.log.Write(newEntry(eventlog.Error, eventlog.Warning, "a restart is missing from the history: "+err.Error(), "unit", record.Unit))
			}
		})
	})
}
