package report

import (
	"cmp"
	"fmt"
	"strconv"
	"time"

	"github.com/memkiller/memkiller/internal/eventlog"
	"github.com/memkiller/memkiller/internal/history"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/state"
	"github.com/memkiller/memkiller/internal/workload"
)

// This file has the lines about memory that has run out.

func (r *Reporter) logRescue(s Subject, action restart.Action) {
	if len(action.Workers) == 0 {
		return
	}
	pid, danger := action.Workers[0].PID, action.Why.Danger
	if action.Verb == restart.AwaitsTimeout {
		message := fmt.Sprintf("%s: worker %d stays suspended for the %s that are left of its timeout, and then pushes its jobs back", s.Target, pid, span(action.Wait))
		r.logOf(pid, s, newEntry(eventlog.Info, eventlog.OutOfMemory, message, "memwd_wait_time", action.Wait.Seconds()))
		return
	}
	if action.Why.Cause == restart.SignalWouldCrash {
		message := fmt.Sprintf("%s: STOP to pid %d while its jobs are saved, since %s would crash it", s.Target, pid, s.stopSignal())
		r.logOf(pid, s, newEntry(eventlog.Info, eventlog.Signal, message, "memwd_signal", "STOP"))
		return
	}
	message := fmt.Sprintf("%s: worker %d is out of memory: %s", s.Target, pid, s.roomWords(danger))
	if s.Kind.Jobs != nil {
		message += "; it is suspended while its jobs are saved"
	}
	r.logOf(pid, s, newEntry(eventlog.Warn, eventlog.OutOfMemory, message, "free_bytes", danger.Free, "growth_bytes_per_s", danger.Rate))
}

// JobsSaved says whether the jobs of a worker that has been suspended for so long are safe.
type JobsSaved struct {
	PID      int
	After    time.Duration
	Safe     bool
	Problems []error
}

func (j JobsSaved) report(r *Reporter, s Subject) {
	e := newEntry(eventlog.Info, eventlog.JobsSaved, fmt.Sprintf("%s: the jobs of worker %d are safe, %s after it was suspended", s.Target, j.PID, j.After.Round(time.Millisecond)),
		"safe", j.Safe, "suspended_s", j.After.Seconds())
	switch {
	case !j.Safe:
		e.Severity, e.Message = eventlog.Warn, fmt.Sprintf("%s: the agent cannot put the jobs of worker %d back by itself", s.Target, j.PID)
		if len(j.Problems) > 0 {
			e.Message += ": " + joined(j.Problems)
		}
	case len(j.Problems) > 0:
		e.Message += "; but " + joined(j.Problems)
	}
	r.logOf(j.PID, s, e)
}

// NoJobThreads says why the probe cannot tell which job takes the memory.
type NoJobThreads struct{ Err error }

func (n NoJobThreads) report(r *Reporter, s Subject) {
	message := "this kernel does not show which job takes a worker's memory, so the agent finds that out by running the suspects apart: " + n.Err.Error()
	r.log(s, newEntry(eventlog.Info, eventlog.JobThreadsUnseen, message))
}

// OtherVictim is a process of a target that the OOM killer has killed, and that is no worker. It is zero where the agent polls.
type OtherVictim struct {
	PID  int
	Name string
	Size uint64
	// Culprit is the job that has started it, or nil.
	Culprit *workload.Culprit
}

func (v OtherVictim) report(r *Reporter, s Subject) {
	name := ProcessName(v.Name)
	process := cmp.Or(name, history.UnknownProcess)
	message := fmt.Sprintf("%s: the kernel's OOM killer killed one of its processes, and no worker", s.Target)
	if v.PID != 0 {
		message = fmt.Sprintf("%s: the kernel's OOM killer killed its process \"%s\" (pid %d) at %s", s.Target, name, v.PID, size(v.Size))
	}
	e := newEntry(eventlog.Error, eventlog.OOMKill, message, "process", process, "is_worker", false, "memwd_rss_bytes", v.Size)
	r.logOf(v.PID, s, withCulprit(e, v.Culprit))
	r.Metrics.OOMKilled(s.Rule, process)
	record := recordOf(s, state.Fates{Death: state.OOMKilled, Process: process, Culprit: v.Culprit})
	record.Time, record.PID, record.Size, record.Reason, record.Outcome = time.Now(), v.PID, v.Size, string(state.OOMKilled), history.OutcomeOtherProcess
	r.Record(record)
}

// ProcessName escapes a name that a process has given itself.
func ProcessName(name string) string {
	quoted := strconv.Quote(name)
	return quoted[1 : len(quoted)-1]
}
