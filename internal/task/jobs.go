package task

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/memkiller/memkiller/internal/blame"
	"github.com/memkiller/memkiller/internal/loop"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	// maxLeakSessions bounds the blame sessions that the agent runs by itself at one time.
	maxLeakSessions = 4
	maxSuspects     = 3
	// maxAccounts bounds the logs that are read at one time when many workers end together, and accountWait the wait for a turn.
	maxAccounts = 8
	accountWait = 30 * time.Second
	// oomEventLag is how long after a worker's exit the probe's word of its OOM kill may arrive.
	oomEventLag = 50 * time.Millisecond
	// jobLag is how long before the start of FollowJobs the job that crossed the limit may have ended.
	jobLag = 200 * time.Millisecond
)

func (t run) pingRedis(task loop.PingRedis) {
	if task.Jobs.Ping(t.ctx) == nil {
		t.send(loop.RedisAnswered{Worker: task.Worker, Name: task.Name})
	}
}

func (t run) followJobs(task loop.FollowJobs) {
	err := task.Jobs.Follow(t.ctx, time.Now().Add(-jobLag), func(line workload.JobLine) {
		if line.Stage == workload.Done {
			t.send(loop.JobEnded{Worker: task.Worker})
		}
	})
	t.send(loop.JobEnded{Worker: task.Worker, Err: err})
}

func (t run) watchForLeaks(task loop.WatchForLeaks) {
	// A grace that is over in a moment is not worth a session.
	if !t.sleep(time.Second) {
		return
	}
	select {
	case t.leakSlots <- struct{}{}:
		defer func() { <-t.leakSlots }()
	case <-t.ctx.Done():
		return
	}
	session, err := blame.Watch(task.Workers, t.leakBudget)
	if err != nil {
		return // "memkiller blame" says why; the restart does not depend on it
	}
	defer session.Close()
	t.leakSessions.Store(task.Key, session)
	<-t.ctx.Done()
	t.leakSessions.CompareAndDelete(task.Key, session)
}

func (t run) checkJobs(task loop.CheckJobs) {
	protected, problems := t.runsProtected(task.Jobs, task.Protect)
	t.send(loop.JobsChecked{Key: task.Key, Protected: protected || len(task.Jobs) == 0, Problems: problems})
}

// runsProtected asks the workers side by side, since each waits for its next heartbeat.
func (t run) runsProtected(workers []workload.JobSource, protect *policy.Protect) (bool, []error) {
	runs, problems := make([]bool, len(workers)), make([]error, len(workers))
	var asking sync.WaitGroup
	for i, jobs := range workers {
		asking.Go(func() { runs[i], problems[i] = jobs.Runs(t.ctx, protect.Covers) })
	}
	asking.Wait()
	return slices.Contains(runs, true), slices.DeleteFunc(problems, func(err error) bool { return err == nil })
}

func (t run) findJobs(task loop.FindJobs, leakSession any) {
	found := loop.JobsFound{CorrelationID: task.CorrelationID}
	if session, watched := leakSession.(*blame.Session); watched {
		suspects := session.Report().Suspects
		found.Findings.Suspects = suspects[:min(len(suspects), maxSuspects)]
	}
	if task.Jobs != nil {
		running := task.Jobs.Running(t.ctx, process.WallTime(task.At))
		found.Findings.RunningJobs, found.Findings.Source, found.Problems = running.Jobs, running.Source, running.Problems
	}
	for _, job := range found.Findings.RunningJobs {
		if slices.Contains(task.Suspicious, job.JID) && task.Jobs.Resumes(t.ctx, job.JID) {
			found.Resuming = append(found.Resuming, job.JID)
		}
	}
	t.send(found)
}

func (t run) account(task loop.AccountForJobs) {
	ending := workload.Ending{
		Drained: process.WallTime(task.Drained), Exited: process.WallTime(task.Exited), Known: task.Known, Killed: task.Killed, WasIdle: task.WasIdle,
	}
	account := ending.Unaccounted()
	if t.sleep(oomEventLag) && task.Jobs != nil {
		select {
		case t.accountSlots <- struct{}{}:
			account = task.Jobs.Account(t.ctx, ending)
			<-t.accountSlots
		case <-time.After(accountWait):
			account.Problems = []error{errors.New("too many workers have ended at once")}
		}
	}
	t.send(loop.Accounted{Worker: task.Worker, Account: account})
}
