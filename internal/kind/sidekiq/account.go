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

const (
	// redisPatience is how long the jobs that only the agent still has wait for a Redis that does not answer.
	redisPatience = 2 * time.Minute
	redisRetry    = 2 * time.Second
)

// Account says what became of the jobs of a worker that has just exited, and puts back those that it could not.
func (s Sources) Account(ctx context.Context, ending workload.Ending) workload.Account {
	found, problems := s.collect(ctx, ending)
	account := workload.Account{Abrupt: found.abrupt(), NoneCut: found.noneCut(), Problems: problems}
	verdicts, fetched := found.verdicts(), found.fetchedJobs(max(s.concurrency, 1))
	for _, saved := range found.saves {
		for _, job := range unreadJobs(ctx, saved.connections, saved.at) {
			fetched = append(fetched, cutJob{payload: job, wasRunning: true, exact: true, unstarted: true})
		}
		saved.Release()
	}
	for _, job := range fetched {
		v := inDoubt
		v.Job, v.unanswered = job.Job, workload.Unknown
		if job.wasRunning {
			v.fate = workload.Lost
		}
		verdicts = append(verdicts, v)
	}
	if verdicts == nil {
		return account
	}

	mayHoldJobs := found.isItsRedis && len(found.saves) > 0 &&
		slices.ContainsFunc(verdicts, func(v verdict) bool { return v.ask == isKept })
	err := s.settle(ctx, &found, verdicts, fetched, &account)
	for end := time.Now().Add(redisPatience); err != nil && mayHoldJobs && time.Now().Before(end) && ctx.Err() == nil; {
		time.Sleep(redisRetry)
		err = s.settle(ctx, &found, verdicts, fetched, &account)
	}
	if err != nil {
		account.Problems = append(account.Problems, err)
	}
	if skipped := found.beat().skipped; skipped != nil {
		account.Problems = append(account.Problems, skipped)
	}
	if !found.OutOfMemory {
		return account
	}
	if suspects := found.end(s.requeue).suspects(cutJobsOf(&account, fetched)); len(suspects) == 1 {
		account.Culprit = suspects[0]
	}
	return account
}

// cutJobsOf lists the jobs that had started and did not finish, by their names alone.
func cutJobsOf(account *workload.Account, fetched []cutJob) (jobs []cutJob) {
	for _, job := range account.Jobs {
		if job.Fate != workload.Finished && job.JID != "" &&
			!slices.ContainsFunc(fetched, func(f cutJob) bool { return f.JID == job.JID }) {
			jobs = append(jobs, cutJob{payload: payload{Job: job.Job}})
		}
	}
	return jobs
}

// settle asks Redis for the last word on the verdicts, and places the jobs. After an error it may be called again.
func (s Sources) settle(ctx context.Context, found *evidence, verdicts []verdict, fetched []cutJob, account *workload.Account) error {
	ctx, cancel := context.WithTimeout(ctx, sourceTimeout)
	defer cancel()
	if found.plan != nil {
		return s.carryOut(ctx, found, account)
	}
	kept, err := s.findKept(ctx, verdicts)
	account.Jobs = make([]workload.JobFate, len(verdicts))
	for i, v := range verdicts {
		account.Jobs[i] = workload.JobFate{Job: v.Job, Fate: kept.settle(v, err)}
	}
	if err != nil || !s.requeue.On() || kept.recovers || s.redisErr != nil {
		return err
	}
	if err := s.planPlaces(ctx, found, found.cutJobs(account.Jobs, fetched)); err != nil {
		return err
	}
	return s.carryOut(ctx, found, account)
}

// Earlier implements workload.JobSource. In a container the pid by which that worker knew itself is not known.
func (s Sources) Earlier(id process.ID) workload.JobSource {
	if s.identity.contained {
		return nil
	}
	s.process, s.identity.pid, s.identity.started = id, id.PID, process.StartTime(id)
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
	found.prefix, found.isItsRedis = s.seen.prefixOf(s.seenAs)
	found.onThreads, _ = jobsOnThreads(ending.Threads)
	found.saves = ownSaves(ending.Saved)
	var err error
	// A worker's last line proves that the log has caught up. Most have one, and need no more than this.
	if found.lines, err = s.lastLines(ctx); found.says(workload.Exits) {
		return found, nil
	}
	var candidates []heartbeat
	if s.redisErr == nil {
		// Before the wait for the log, since a heartbeat expires.
		candidates, _ = readHeartbeats(ctx, s.redis, s.identity) // a worker that has shut down in order has none
	}
	found.lines = nil
	if s.log != nil {
		if err = s.log.CatchUp(ctx); err == nil {
			found.lines, err = s.lastLines(ctx)
		}
	}
	if err != nil {
		problems = append(problems, err)
	}
	// The log may have used up the time.
	ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), sourceTimeout)
	defer cancel()
	if !found.says(workload.Exits) {
		found.heartbeat = s.heartbeatOfDead(ctx, candidates, found.lines)
	}
	if found.heartbeat != nil {
		found.isItsRedis, found.prefix = true, found.heartbeat.prefix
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
