package task

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/memkiller/memkiller/internal/blame"
	"github.com/memkiller/memkiller/internal/culprit"
	"github.com/memkiller/memkiller/internal/loop"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	// maxLeakSessions bounds the blame sessions that the agent runs by itself at one time.
	maxLeakSessions = 4
	maxSuspects     = 3
	// maxAccounts bounds the logs that are read at one time when many workers end together, and accountWait the wait for a turn.
	maxAccounts = 8
	accountWait = 30 * time.Second
	// maxSaves bounds the workers whose memory is searched at one time while they run on, as after a deploy's TERM to all.
	maxSaves = 2
	// longJob is the length from which a job would keep new ones waiting during a drain.
	longJob = 3 * time.Second
	// jobLag is how long before the start of FollowJobs the job that crossed the limit may have ended.
	jobLag = 200 * time.Millisecond
)

func (t run) pingServer(task loop.PingServer) {
	if task.Jobs.Ping(t.ctx) == nil {
		t.send(loop.ServerAnswered{Worker: task.Worker, Name: task.Name})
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
	checked := loop.JobsChecked{JobsChecked: restart.JobsChecked{Key: task.Key}}
	if task.Protect != nil {
		checked.Protected, checked.Problems = t.runsProtected(task.Jobs, task.Protect)
		checked.Protected = checked.Protected || len(task.Jobs) == 0
	}
	running := t.runningJobs(task.Jobs, task.Cut)
	checked.Long, checked.Spared = running.long, running.spared
	t.send(checked)
}

// jobsNow is what the running jobs mean for a restart.
type jobsNow struct {
	// none says that the logs show no job, and long that one would keep new ones waiting.
	none, long bool
	// spared is how much longer a job that has been cut short before may run.
	spared time.Duration
}

// runningJobs lets a job that cannot be seen hold nothing up.
func (t run) runningJobs(workers []workload.JobSource, cut restart.CutJobs) jobsNow {
	now := jobsNow{none: len(workers) > 0}
	for _, jobs := range workers {
		running := jobs.Current(t.ctx)
		now.none = now.none && strings.HasPrefix(running.Source, "log") && len(running.Jobs) == 0
		for _, job := range running.Jobs {
			var age time.Duration
			if since := running.Since[job.JID]; !since.IsZero() {
				age = max(time.Since(since), 0)
			}
			isLong := max(age, running.Longest[job.Class]) >= longJob
			left := restart.SparedFor(max(cut.Cuts(job.JID), running.Cuts[job.JID])) - age
			// An iterable job stops at the quiet signal, and loses nothing by that.
			if (isLong && !now.long || left > now.spared) && !jobs.Resumes(t.ctx, job.JID) {
				now.long, now.spared = now.long || isLong, max(now.spared, left)
			}
		}
	}
	return now
}

func (t run) saveJobs(task loop.SaveJobs) {
	ctx, cancel := context.WithTimeout(t.ctx, task.Within)
	defer cancel()
	if !task.Suspended {
		select {
		case t.saveSlots <- struct{}{}:
			defer func() { <-t.saveSlots }()
		case <-ctx.Done():
		}
	}
	request := workload.SaveRequest{Threads: t.jobThreads(task.Worker), Suspended: task.Suspended, Earlier: task.Earlier}
	t.send(loop.JobsSaved{Worker: task.Worker, Suspended: task.Suspended, Saved: task.Jobs.Save(ctx, request)})
}

func (t run) jobThreads(worker workload.ID) (threads []workload.JobThread) {
	lives := process.Exists(worker)
	for _, thread := range t.JobThreads(worker) {
		if lives {
			thread.Grown += int64(process.SubprocessMemory(worker.PID, thread.TID, thread.Started))
		}
		threads = append(threads, workload.JobThread{Line: thread.Line, Grown: thread.Grown})
	}
	return threads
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
	found, awaitCulprit := loop.JobsFound{CorrelationID: task.CorrelationID}, lookForCulprit(task.Grown, t.Culprits.Sample)
	if session, watched := leakSession.(*blame.Session); watched {
		suspects := session.Report().Suspects
		found.Findings.Suspects = suspects[:min(len(suspects), maxSuspects)]
	}
	if task.Jobs != nil {
		running := task.Jobs.Running(t.ctx, process.WallTime(task.At))
		found.Findings.RunningJobs, found.Findings.Source, found.Problems = running.Jobs, running.Source, running.Problems
		for _, since := range running.Since {
			if !since.IsZero() {
				found.Findings.OldestJob = max(found.Findings.OldestJob, process.WallTime(task.At).Sub(since))
			}
		}
	}
	found.Findings.Culprit = culprit.WithJob(awaitCulprit(), found.Findings.RunningJobs)
	t.send(found)
}

func (t run) account(task loop.AccountForJobs) {
	ending := task.Ending
	ending.Drained, ending.Exited, ending.Threads = process.WallTime(task.Drained), process.WallTime(task.Exited), t.jobThreads(task.Worker)
	if ending.OutOfMemory {
		ending.Culprit = culprit.WithJob(lookForCulprit(task.Supervised, t.Culprits.Last)(), ending.Known)
	}
	account := ending.Unaccounted()
	if task.Jobs != nil {
		select {
		case t.accountSlots <- struct{}{}:
			defer func() { <-t.accountSlots }()
		case <-time.After(accountWait): // it goes on all the same, since a heartbeat expires and its jobs with it
		}
		account = task.Jobs.Account(t.ctx, ending)
	}
	accounted := loop.Accounted{Worker: task.Worker, Account: account, Named: ending.Culprit}
	if ending.Known == nil {
		accounted.Named = culprit.WithJob(ending.Culprit, workload.JobsOf(account.Jobs))
	}
	if whyEnded := task.Supervised.WhyEnded; whyEnded != nil && (account.Abrupt || !ending.CutByAgent) {
		accounted.Cause = whyEnded(t.ctx)
	}
	t.send(accounted)
}
