package sidekiq

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/kind/sidekiq/joblog"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/workload"
)

// Account says what became of the jobs of a worker that has just exited. It blocks for twice sourceTimeout at most.
func (s Sources) Account(ctx context.Context, ending workload.Ending) workload.Account {
	found, problems := s.collect(ctx, ending)
	account := workload.Account{Abrupt: found.abrupt(), Problems: problems}
	verdicts := found.verdicts()
	if verdicts == nil {
		return account
	}

	ctx, cancel := context.WithTimeout(ctx, sourceTimeout)
	defer cancel()
	kept, err := s.findKept(ctx, verdicts)
	if err != nil {
		account.Problems = append(account.Problems, err)
	}
	account.Jobs = make([]workload.JobFate, len(verdicts))
	for i, v := range verdicts {
		account.Jobs[i] = workload.JobFate{Job: v.Job, Fate: kept.settle(v, err)}
	}
	if s.requeues && account.Abrupt && found.heartbeat != nil && err == nil && !kept.recovers {
		s.requeue(ctx, &found, &account)
	}
	return account
}

// Earlier implements workload.JobSource. In a container the pid by which that worker knew itself is not known.
func (s Sources) Earlier(id process.ID) workload.JobSource {
	if s.identity.contained {
		return nil
	}
	s.identity.pid, s.identity.started = id.PID, id.StartTime()
	if journal, is := s.log.(joblog.Journal); is {
		journal.HostPID = id.PID
		s.log = journal
	}
	return s
}

func (s Sources) collect(ctx context.Context, ending workload.Ending) (found evidence, problems []error) {
	ctx, cancel := context.WithTimeout(ctx, sourceTimeout)
	defer cancel()
	found.Ending, s.identity.exited = ending, ending.Exited
	var err error
	// A worker's last line proves that the log has caught up. Most have one, and need no more than this.
	if found.lines, err = s.lastLines(ctx); found.says(workload.Exits) {
		return found, nil
	}
	if s.redisErr == nil {
		// Before the wait for the log, since a heartbeat expires.
		if beat, err := readHeartbeat(ctx, s.redis, s.identity); err == nil {
			found.heartbeat = &beat
		}
	}
	if found.lines = nil; s.log != nil {
		if err = s.log.CatchUp(ctx); err == nil {
			found.lines, err = s.lastLines(ctx)
		}
	}
	if err != nil {
		problems = append(problems, err)
	}
	return found, problems
}

// lastLines goes by the order of the lines where it can, since the wall clock may have jumped.
func (s Sources) lastLines(ctx context.Context) ([]JobLine, error) {
	if s.log == nil {
		return nil, ErrNoLog
	}
	lines, err := s.log.Tail(ctx, s.identity.pid, time.Time{})
	if s.identity.contained {
		// The workers before and after it may have had the same pid.
		lines = slices.DeleteFunc(lines, func(line JobLine) bool {
			return line.At.Before(s.identity.started.Add(-startSlack)) || line.At.After(s.identity.exited)
		})
	}
	for i, line := range slices.Backward(lines) {
		if line.Boot {
			lines = lines[i:]
			break
		}
	}
	if err == nil && len(lines) == 0 {
		err = s.errNoLines()
	}
	return lines, err
}

func (s Sources) errNoLines() error {
	return fmt.Errorf("%s ends with no INFO line of pid %d in a known format", s.log, s.identity.pid)
}

// settle gives a job its fate, once Redis has answered or failed.
func (k kept) settle(v verdict, err error) workload.Fate {
	switch {
	case v.ask == nothing:
		return v.fate
	case k.jids[v.JID]:
		return workload.Requeued
	case v.fate == workload.Lost && k.recovers:
		return workload.Unknown
	case err != nil:
		return v.unanswered
	}
	return v.fate
}
