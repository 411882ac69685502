package report

import (
	"cmp"
	"fmt"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/history"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/state"
	"github.com/memkiller/memkiller/internal/workload"
)

// closing is the end of a restart. It is written once the fates of its jobs are known.
type closing struct {
	entry *eventlog.Entry
	// record is nil if the history is to have none.
	record *history.Record
	// ofStandby marks the end of a standby, which is no restart.
	ofStandby bool
	failure   error
	// standbyWouldHelp says that a standby would have given its jobs more time.
	standbyWouldHelp bool
	// continued says that the commands go on waiting, for a later restart.
	continued bool
}

func (r *Reporter) close(s Subject, c closing) {
	// Now, so that a command which comes later waits for a restart of its own.
	listeners := r.listeners[s.Target.Key]
	if !c.continued {
		delete(r.listeners, s.Target.Key)
	}
	r.hold(s, true, func(s Subject) {
		if s.Fates.Death != "" {
			c.entry.Message = "during the drain its worker " + deathWords[s.Fates.Death] + "; " + c.entry.Message
		}
		if s.Fates.Cause != "" {
			c.entry.Message += "; " + s.Fates.Cause
		}
		withFates(s, c.entry, s.Fates)
		if s.CouldHaveStandby && c.standbyWouldHelp && c.entry.Event == eventlog.Restarted && s.Fates.Death == "" &&
			len(workload.WithFate(s.Fates.Jobs, workload.Requeued)) > 0 {
			c.entry.Message += `; with "standby: auto" its jobs would have an hour to finish, and no new job would wait`
		}
		r.publish(s, withCulprit(c.entry, s.culprit(s.Fates)))
		if record := c.record; record != nil && (!c.ofStandby || s.isOnRecord(s.Fates)) {
			record.RunningJobs, record.Suspects = s.Findings.RunningJobs, s.Findings.Suspects
			if s.Findings.OldestJob != 0 {
				record.LongestJob = s.Findings.OldestJob + record.DrainTime
			}
			addFates(record, s, s.Fates)
			r.Record(*record)
			if !c.ofStandby {
				r.Metrics.Restarted(*record)
			}
		}
		for _, l := range listeners {
			l.Progress(c.entry.Message)
			if !c.continued {
				l.Done <- Result{Jobs: s.Fates.Jobs, Err: c.failure}
			}
		}
	})
}

func (r *Reporter) logOverdue(s Subject, overdue *restart.Restart) {
	missing := "no replacement has come up" + exitWords(overdue.LastExit)
	message := fmt.Sprintf("%s: %s; %s; the soft restarts of rule %q are halted until one does", s.Target, missing, whereToLook(s.Target), s.Rule)
	e := newEntry(eventlog.Error, eventlog.RestartFailed, message, "outcome", string(restart.Failed))
	if exit := overdue.LastExit; exit.Exited {
		e.Fields = append(e.Fields, "exit_status", exit.Status)
	}
	r.close(s, closing{
		entry: e, record: restartRecord(s, overdue, restart.Failed),
		failure: fmt.Errorf("restart %s: %s; %s", s.Target, missing, whereToLook(s.Target)),
	})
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
	e := newEntry(eventlog.Info, eventlog.RestartAbandoned, "", "outcome", string(end.Outcome), "total_time_s", took.Seconds())
	c := closing{entry: e, record: restartRecord(s, r, end.Outcome), continued: end.Continued}
	c.standbyWouldHelp = !r.OutOfMemory && r.Reason != restart.HardLimit && r.Reason != restart.OOMGuard
	switch e.PID = end.NewPID; {
	case r.Reason == restart.StandbyDone:
		e.Event, e.Message = eventlog.Standby, name+" has been stopped"
	case end.Outcome == restart.Stopped && s.Target.Container != nil:
		e.Message = name + " was stopped by its operator or by a deploy, so the agent does not start it"
		c.failure = fmt.Errorf("restart %s: its operator or a deploy stopped it", name)
	case end.Outcome == restart.Stopped:
		e.Message = name + " was stopped by its operator, and stays stopped"
		c.failure = fmt.Errorf("restart %s: its operator stopped it", name)
	case end.Outcome == restart.Failed:
		e.Message = name + ": stopped waiting for its new worker"
	case end.Outcome == restart.Superseded:
		e.Message = name + " was restarted by someone else meanwhile, and is ready"
	default:
		c.record.SizeAfter, e.Event, e.Message = end.NewSize, eventlog.Restarted, name+" is ready again"
		if r.HandedOver || r.OperatorStopped {
			e.Message = name + " has been replaced by " + r.Successor
		}
		if end.Successor != "" {
			e.Message += " as " + end.Replacement.String()
		}
		if end.NewSize != 0 {
			e.Message += " at " + size(end.NewSize)
		}
		e.Message += ", " + span(took) + " after its drain began"
		e.Fields = append(e.Fields, "memwd_rss_bytes", end.NewSize)
	}
	// One that was overdue is in the history already.
	if r.Failed {
		c.record = nil
	}
	c.ofStandby = r.Reason == restart.StandbyDone
	reporter.close(s, c)
}

// LeftBooting closes a restart whose replacement the agent does not wait for, since it is being stopped for good.
type LeftBooting struct{}

func (LeftBooting) report(r *Reporter, s Subject) {
	message := s.Target.String() + ": the agent stops, and has not seen the replacement become ready"
	r.close(s, closing{entry: newEntry(eventlog.Warn, eventlog.RestartAbandoned, message, "outcome", "unseen"), continued: true})
}

func recordOf(s Subject, fates state.Fates) history.Record {
	record := history.Record{
		CorrelationID: s.CorrelationID,
		Unit:          s.Target.Unit(),
		Container:     s.Target.ContainerName(),
		Workload:      s.Target.Workload(),
		User:          s.Target.Labels[workload.LabelUser],
		Rule:          s.Rule,
		Kind:          s.Kind.Name,
		Measure:       string(s.Limits.Measure),
	}
	addFates(&record, s, fates)
	return record
}

// addFates also counts a job as running that has a fate, such as one that was fetched just as the drain began.
func addFates(record *history.Record, s Subject, fates state.Fates) {
	record.Jobs, record.EndedBy, record.Process, record.Cause = fates.Jobs, string(fates.Death), fates.Process, fates.Cause
	record.Culprit = s.culprit(fates)
	record.JobsUnknown = new(s.Kind.Jobs != nil && fates.AreUnknown())
	if fates.Jobs != nil && len(fates.Jobs) >= len(record.RunningJobs) {
		record.RunningJobs = workload.JobsOf(fates.Jobs)
	}
}

func restartRecord(s Subject, r *restart.Restart, outcome restart.Outcome) *history.Record {
	record := recordOf(s, s.Fates)
	record.Time, record.Reason, record.Outcome, record.Killed = process.WallTime(r.Began), string(r.Reason), string(outcome), r.Killed
	record.OutOfMemory, record.Free = r.OutOfMemory, r.Danger.Free
	record.PID, record.Size, record.Limit, record.WorkerAge = r.Worker.PID, r.Size, r.Limit, r.WorkerAge
	record.Headroom = r.Headroom
	if r.Standby != "" {
		record.Standby = s.Target.SiblingOfKey(r.Standby).Name
	}
	record.Standby = cmp.Or(record.Standby, r.Successor)
	if r.GoneAt != 0 {
		record.DrainTime, record.TotalTime = r.GoneAt-r.Began, process.Now()-r.Began
	}
	return &record
}
