package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/memkiller/memkiller/internal/culprit"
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
	case restart.OOMGuard:
		e.Severity, e.Event, e.Phrase = eventlog.Warn, eventlog.LimitExceeded, exceeded
		e.Message = fmt.Sprintf("%s: %s is at %s, and %s", exceeded, name, size(r.Size), s.roomWords(r.Danger))
		e.Fields = append(append(e.Fields, strikeFields(r, &s.Limits)...), "free_bytes", r.Danger.Free, "growth_bytes_per_s", r.Danger.Rate)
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

	reporter.hold(s, false, func(s Subject) {
		f := s.Findings
		withCulprit(e, f.Culprit).Message += findingWords(f)
		switch {
		case b.OnlyReported && s.Limits.DryRun:
			e.Message += "; dry run, so it is not restarted"
		case b.OnlyReported:
			e.Message += "; it is NOT restarted, because nothing would start a new worker"
		}
		e.Fields = append(e.Fields, "running_jobs", f.RunningJobs, "running_jobs_source", cmp.Or(f.Source, "none"))
		if len(f.Suspects) > 0 {
			e.Fields = append(e.Fields, "suspects", f.Suspects)
		}
		reporter.publish(s, e)
		if b.OnlyReported && s.Limits.DryRun {
			record := restartRecord(s, r, history.OutcomeDryRun)
			record.DryRun, record.RunningJobs, record.Suspects = true, f.RunningJobs, f.Suspects
			reporter.Record(*record)
		}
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
		jobs = append(jobs, cmp.Or(job.Class, job.String()))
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
	r.release(s)
	if jobs := s.Findings.RunningJobs; (jobs == nil || slices.Contains(jobs, workload.Job{})) && len(j.Problems) > 0 {
		Warning("its running jobs are unknown: "+joined(j.Problems)).report(r, s)
	}
}

// Poison is a job that keeps taking the last of a worker's memory, and that the agent has not parked.
type Poison struct {
	Job      workload.Job
	Restarts int
}

func (p Poison) report(r *Reporter, s Subject) {
	message := fmt.Sprintf("%s: poison job: %s with jid %s has taken the last of a worker's memory %d times, and is in its queue again", s.Target, p.Job.Class, p.Job.JID, p.Restarts)
	r.log(s, newEntry(eventlog.Error, eventlog.PoisonJob, message, "jid", p.Job.JID, "worker_class", p.Job.Class, "restarts", p.Restarts))
}

// Reacted is the time from the crossing of a hard limit to its signal.
type Reacted time.Duration

func (d Reacted) report(r *Reporter, _ Subject) { r.Metrics.Reacted(time.Duration(d)) }

// Continued is a restart that this agent takes over from the one before it, in this state.
type Continued restart.State

func (state Continued) report(r *Reporter, s Subject) {
	r.log(s, newEntry(eventlog.Info, eventlog.ResumedDrain, fmt.Sprintf("%s: continuing the restart that the previous agent began (state: %s)", s.Target, state), "state", string(state)))
}

// DependentsStarted names the units that are started again after the target.
type DependentsStarted []string

func (names DependentsStarted) report(r *Reporter, s Subject) {
	message := fmt.Sprintf("%s: having %s start %s, which ran before and may have stopped with it", s.Target, s.supervisor(), strings.Join(names, ", "))
	r.log(s, newEntry(eventlog.Info, eventlog.UnitStart, message))
}

// culprit prefers the one that has taken the last of the memory to the one at the start of the restart.
func (s Subject) culprit(fates state.Fates) *workload.Culprit {
	return cmp.Or(fates.Culprit, cmp.Or(s.Findings, &state.Findings{}).Culprit)
}

func withCulprit(e *eventlog.Entry, c *workload.Culprit) *eventlog.Entry {
	if c != nil {
		e.Message, e.Fields = e.Message+"; "+culprit.Sentence(c), append(e.Fields, "culprit", c)
	}
	return e
}
