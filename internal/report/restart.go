package report

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/history"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/state"
	"github.com/memkiller/memkiller/internal/workload"
)

// exceeded is the phrase that GitLab's dashboards match on.
const exceeded = "rss memory limit exceeded"

// namedJobs is how many running jobs a message names. The field has them all.
const namedJobs = 5

// Began opens a restart. Its line is written once the running jobs are known.
type Began struct {
	Restart *restart.Restart
	// OnlyReported says that nothing is done.
	OnlyReported bool
	// Current is the cgroup's memory.current, or 0 if that cannot be read.
	Current uint64
}

func (b Began) report(reporter *Reporter, s Subject) {
	r, name := b.Restart, s.Target.String()
	e := newEntry(eventlog.Info, eventlog.RestartRequested, "", "memwd_handler_class", string(r.Handler), "measure", string(s.Limits.Measure), "memwd_rss_bytes", r.Size)
	e.Time = process.WallTime(r.Began)
	switch r.Reason {
	case restart.SoftLimit, restart.HardLimit:
		e.Severity, e.Event, e.Phrase = eventlog.Warn, eventlog.LimitExceeded, exceeded
		e.Message = fmt.Sprintf("%s: %s is at %s, over its %s of %s", exceeded, name, size(r.Size), limitWords[r.Reason], size(r.Limit))
		if r.Reason == restart.SoftLimit {
			e.Message += " for " + span(r.OverFor)
		}
		e.Fields = append(e.Fields, strikeFields(r, &s.Limits)...)
	case restart.MaxAge:
		e.Message = fmt.Sprintf("%s has reached its max_age of %s", name, span(s.Limits.MaxAge))
	case restart.OnRequest:
		e.Message = name + " is restarted on request"
	case restart.StandbyDone:
		e.Event, e.Message = eventlog.Standby, name+" is no longer needed as a standby, and is drained"
	}
	var current any // null where it cannot be read
	if b.Current != 0 {
		current = b.Current
	}
	e.Fields = append(e.Fields, "memory_current_bytes", current, "dry_run", b.OnlyReported)
	reporter.progress(s, e.Message)

	reporter.withFindings(s, func(f *state.Findings) {
		e.Message += findingWords(f)
		switch {
		case b.OnlyReported && s.Limits.DryRun:
			e.Message += "; dry run, so it is not restarted"
		case b.OnlyReported:
			e.Message += "; it is NOT restarted, because nothing is known to replace it"
		}
		e.Fields = append(e.Fields, "running_jobs", f.RunningJobs, "running_jobs_source", cmp.Or(f.Source, "none"))
		if len(f.Suspects) > 0 {
			e.Fields = append(e.Fields, "suspects", f.Suspects)
		}
		reporter.publish(s, e)
	})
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

// JobsKnown lets out the lines that have waited for the subject's Findings. Problems says why there are no jobs in those.
type JobsKnown struct{ Problems []error }

func (j JobsKnown) report(r *Reporter, s Subject) {
	for _, do := range r.held[s.CorrelationID] {
		do(s.Findings)
	}
	delete(r.held, s.CorrelationID)
	if s.Findings.RunningJobs == nil && len(j.Problems) > 0 {
		Warning("its running jobs are unknown: "+joined(j.Problems)).report(r, s)
	}
}

// Poison is a job that keeps being there when a worker has to be restarted.
type Poison struct {
	Job      workload.Job
	Restarts int
}

func (p Poison) report(r *Reporter, s Subject) {
	message := fmt.Sprintf("%s: poison job: %s with jid %s has been running at %d restarts", s.Target, p.Job.Class, p.Job.JID, p.Restarts)
	r.log(s, newEntry(eventlog.Error, eventlog.PoisonJob, message, "jid", p.Job.JID, "worker_class", p.Job.Class, "restarts", p.Restarts))
}

// Reacted is the time from the crossing of a hard limit to its signal.
type Reacted time.Duration

func (d Reacted) report(r *Reporter, _ Subject) { r.Metrics.Reacted(time.Duration(d)) }

// Continued is a restart that this agent takes over from the one before it, in this state.
type Continued restart.State

func (state Continued) report(r *Reporter, s Subject) {
	r.log(s, newEntry(eventlog.Info, eventlog.ResumedDrain, fmt.Sprintf("%s: taking up its restart, which was left %s", s.Target, state), "state", string(state)))
}

// Joined is a command that waits for a restart which is already in this state.
type Joined restart.State

func (state Joined) report(r *Reporter, s Subject) {
	r.progress(s, fmt.Sprintf("%s is already being restarted, and is %s", s.Target, state))
}

// DependentsStarted names the units that are started again after the target.
type DependentsStarted []string

func (names DependentsStarted) report(r *Reporter, s Subject) {
	message := fmt.Sprintf("%s: having %s start %s, which ran before and may have stopped with it", s.Target, s.supervisor(), strings.Join(names, ", "))
	r.log(s, newEntry(eventlog.Info, eventlog.UnitStart, message))
}

func (r *Reporter) logOverdue(s Subject, overdue *restart.Restart) {
	message := fmt.Sprintf("%s: no replacement has come up; the soft restarts of rule %q are halted until one does", s.Target, s.Rule)
	r.log(s, newEntry(eventlog.Error, eventlog.RestartFailed, message, "outcome", string(restart.Failed)))
	r.record(s, overdue, restart.Failed, 0)
	r.finish(s, fmt.Errorf("restart %s: no replacement has come up", s.Target))
}

// Ended closes a restart.
type Ended struct {
	restart.Action
	// Replacement is the target that has the new workers, with the pid of the newest and their size. Either may be 0.
	Replacement *workload.Target
	NewPID      int
	NewSize     uint64
}

func (end Ended) report(reporter *Reporter, s Subject) {
	r, name := end.Restart, s.Target.String()
	took := process.Now() - r.Began
	var after uint64
	var failure error
	e := newEntry(eventlog.Info, eventlog.RestartAbandoned, "", "outcome", string(end.Outcome), "total_time_s", took.Seconds())
	switch {
	case r.Reason == restart.StandbyDone:
		e.Event, e.Message = eventlog.Standby, name+" has been stopped"
	case end.Outcome == restart.Stopped:
		e.Message = name + " was stopped by its operator, and stays stopped"
		failure = fmt.Errorf("restart %s: its operator stopped it", name)
	case end.Outcome == restart.Failed:
		e.Message = name + ": its replacement is no longer awaited"
	case end.Outcome == restart.Superseded:
		e.Message = name + " was restarted by someone else meanwhile, and is ready"
	default:
		after, e.Event, e.Message = end.NewSize, eventlog.Restarted, name+" is ready again"
		if end.Successor != "" {
			e.Message += " as " + end.Replacement.String()
		}
		if after != 0 {
			e.Message += " at " + size(after)
		}
		e.Message += ", " + span(took) + " after its drain began"
		e.Fields = append(e.Fields, "memwd_rss_bytes", after)
	}
	reporter.logOf(end.NewPID, s, e)
	// One that was overdue is in the history already.
	if !r.Failed && r.Reason != restart.StandbyDone {
		reporter.record(s, r, end.Outcome, after)
	}
	if !end.Continued {
		reporter.finish(s, failure)
	}
}

// record adds a restart to the history and the metrics.
func (r *Reporter) record(s Subject, ended *restart.Restart, outcome restart.Outcome, sizeAfter uint64) {
	record := history.Record{
		Time: process.WallTime(ended.Began), CorrelationID: s.CorrelationID,
		Unit: s.Target.Name, User: s.Target.Labels[workload.LabelUser], Rule: s.Rule, Measure: string(s.Limits.Measure),
		Reason: string(ended.Reason), Outcome: string(outcome), Killed: ended.Killed,
		PID: ended.Worker.PID, Size: ended.Size, Limit: ended.Limit, SizeAfter: sizeAfter,
		WorkerAge: ended.WorkerAge, DrainTime: ended.GoneAt - ended.Began, TotalTime: process.Now() - ended.Began,
	}
	r.withFindings(s, func(f *state.Findings) {
		record.RunningJobs, record.Suspects = f.RunningJobs, f.Suspects
		r.Metrics.Restarted(record)
		r.Record(record)
	})
}
