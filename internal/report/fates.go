package report

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/history"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/state"
	"github.com/memkiller/memkiller/internal/workload"
)

// WorkerEnded is the account of one worker. Its subject has a Reason if the agent was draining it.
type WorkerEnded struct {
	PID int
	At  restart.Time
	Age time.Duration
	// Size is known only of an OOM kill, and is otherwise 0.
	Size uint64
	state.Fates
	// PushedBack and Parked are as in workload.Account.
	PushedBack int
	Parked     []workload.ParkedJob
	Problems   []error
}

func (end WorkerEnded) report(r *Reporter, s Subject) {
	r.Metrics.WorkerEnded(s.Rule, end.Jobs, end.Death == state.OOMKilled)
	if end.Death == state.OOMKilled {
		r.Metrics.OOMKilled(s.Rule, end.Process)
	}
	drained := s.Reason != ""
	if end.Death == state.OOMKilled || !drained && s.Kind.Jobs != nil {
		r.logOf(end.PID, s, end.entry(s))
	}
	end.logRequeue(r, s)
	if len(end.Problems) > 0 && len(workload.WithFate(end.Jobs, workload.Unknown))+len(workload.WithFate(end.Jobs, workload.Lost)) > 0 {
		Warning("its jobs could not be fully accounted for: "+joined(end.Problems)).report(r, s)
	}
	switch {
	case drained:
		r.release(s) // the restart's own record has them
	case s.isOnRecord(end.Fates):
		r.Record(end.record(s))
	}
}

// isOnRecord says whether the history has an end that is no restart. It has each that the hook and the metrics count.
func (s Subject) isOnRecord(fates state.Fates) bool {
	return fates.Death == state.OOMKilled || s.Kind.Jobs != nil && (len(fates.Jobs) > 0 || fates.AreUnknown())
}

func (end WorkerEnded) logRequeue(r *Reporter, s Subject) {
	if end.PushedBack > 0 {
		message := fmt.Sprintf("%s: pushed %s of worker %d back to Redis, to run again from the start", s.Target, countJobs(end.PushedBack), end.PID)
		r.logOf(end.PID, s, newEntry(eventlog.Warn, eventlog.Requeue, message, "pushed_back", end.PushedBack))
	}
	for _, job := range end.Parked {
		e := newEntry(eventlog.Warn, eventlog.Parked, "", "jid", job.JID, "worker_class", job.Class, "cause", string(job.Reason))
		e.Message = fmt.Sprintf("%s with jid %s is parked in the dead set: %s", job.Class, job.JID, job.Reason.Words())
		if job.Reason == workload.ParkedPoison {
			e.Severity, e.Event, e.Message, e.Fields = eventlog.Error, eventlog.PoisonJob, "poison job: "+e.Message, append(e.Fields, "dead", true)
		}
		e.Message = s.Target.String() + ": " + e.Message
		r.logOf(end.PID, s, e)
	}
}

// needsOperator says whether a job will not run again unless someone acts.
func needsOperator(jobs []workload.JobFate) bool {
	return len(workload.WithFate(jobs, workload.Lost))+len(workload.WithFate(jobs, workload.Parked)) > 0
}

func (end WorkerEnded) entry(s Subject) *eventlog.Entry {
	e := newEntry(eventlog.Info, eventlog.WorkerEnded, fmt.Sprintf("%s: worker %d has ended, not at the agent's request", s.Target, end.PID))
	e.Time = process.WallTime(end.At)
	switch end.Death {
	case state.OOMKilled:
		e.Severity, e.Event, e.Fields = eventlog.Error, eventlog.OOMKill, []any{"process", end.Process, "is_worker", true, "memwd_rss_bytes", end.Size}
		e.Message = fmt.Sprintf("%s: the kernel's OOM killer killed worker %d", s.Target, end.PID)
		if end.Size != 0 {
			e.Message += " at " + size(end.Size)
		}
	case state.KilledOrCrashed:
		e.Severity, e.Message = eventlog.Warn, fmt.Sprintf("%s: worker %d was killed by someone else, or crashed", s.Target, end.PID)
	}
	if end.Cause != "" && end.Death != state.OOMKilled {
		e.Severity, e.Message = eventlog.Warn, fmt.Sprintf("%s: worker %d has ended: %s", s.Target, end.PID, end.Cause)
	}
	return withCulprit(withFates(s, e, end.Fates), end.Culprit)
}

func (end WorkerEnded) record(s Subject) history.Record {
	record := recordOf(s, end.Fates)
	record.Time, record.PID, record.Size, record.WorkerAge = process.WallTime(end.At), end.PID, end.Size, end.Age
	record.Reason, record.Outcome = string(end.Death), history.OutcomeDied
	if end.Death == "" {
		record.Reason, record.Outcome = history.ReasonShutdown, history.OutcomeEnded
	}
	if needsOperator(end.Jobs) || end.AreUnknown() {
		record.Outcome = history.OutcomeDied
	}
	return record
}

// withFates adds them to a closing line, the worst news first, and raises its severity to suit them.
func withFates(s Subject, e *eventlog.Entry, fates state.Fates) *eventlog.Entry {
	unknown := s.Kind.Jobs != nil && fates.AreUnknown()
	cut := cutJobs(fates.Jobs)
	switch {
	case needsOperator(fates.Jobs):
		e.Severity = eventlog.Error
	case e.Severity == eventlog.Info && (len(cut) > 0 || unknown || fates.Death != ""):
		e.Severity = eventlog.Warn
	}
	e.Fields = append(e.Fields, "jobs", fates.Jobs)
	if fates.Death != "" {
		e.Fields = append(e.Fields, "ended_by", string(fates.Death))
	}
	if unknown {
		e.Fields = append(e.Fields, "jobs_unknown", true)
	}
	if s.Kind.Jobs == nil {
		return e
	}
	clauses := slices.Concat(cut, []string{e.Message})
	if !needsOperator(fates.Jobs) && (fates.Death != "" || e.Event == eventlog.RestartFailed) {
		clauses = slices.Concat([]string{e.Message}, cut)
	}
	e.Message = strings.Join(append(clauses, otherJobs(fates)...), "; ")
	return e
}

// otherJobs has the clauses on the jobs that are not known to have been cut short.
func otherJobs(fates state.Fates) (clauses []string) {
	switch {
	case fates.AreUnknown() && len(fates.Jobs) > 0:
		clauses = append(clauses, "which other jobs were running is unknown")
	case fates.AreUnknown():
		return []string{"which jobs were running is unknown"}
	case fates.Jobs == nil:
		return []string{"no job was cut short"}
	case len(fates.Jobs) == 0:
		return []string{"no job was running"}
	}
	if n := len(workload.WithFate(fates.Jobs, workload.Finished)); n > 0 {
		clauses = append(clauses, countJobs(n)+" finished")
	}
	return clauses
}

// cutJobs has a clause for each fate but Finished that some of the jobs have, the worst first.
func cutJobs(jobs []workload.JobFate) (clauses []string) {
	for _, f := range []struct {
		fate  workload.Fate
		words string
	}{{workload.Lost, "LOST"}, {workload.Parked, "parked in the dead set"}, {workload.Requeued, "cut short and requeued"}, {workload.Unknown, "of unknown fate"}} {
		if with := workload.WithFate(jobs, f.fate); len(with) > 0 {
			clauses = append(clauses, fmt.Sprintf("%s %s: %s", countJobs(len(with)), f.words, nameJobs(with)))
		}
	}
	return clauses
}

func countJobs(n int) string {
	if n == 1 {
		return "1 job"
	}
	return fmt.Sprint(n, " jobs")
}

func nameJobs(jobs []workload.Job) string {
	var names []string
	for _, job := range jobs {
		if job.JID != "" && len(names) < namedJobs {
			names = append(names, job.String())
		}
	}
	switch more := len(jobs) - len(names); {
	case len(names) == 0:
		return "the agent cannot name which"
	case more > 0:
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(names, ", ")
}
