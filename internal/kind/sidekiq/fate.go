package sidekiq

import (
	"cmp"
	"slices"
	"time"

	"github.com/memkiller/memkiller/internal/workload"
)

const (
	// lastMoments is how far back the jobs count as running where nothing shows when a worker was told to stop.
	lastMoments = 5 * time.Second
	// beatSlack covers the time between a job's start and its entry in a heartbeat, which has whole seconds.
	beatSlack = 2 * time.Second
)

// evidence is all that is known of a worker that has exited. It does no I/O.
type evidence struct {
	workload.Ending
	// lines is the end of its log, or empty if that cannot be read or may still lag.
	lines []JobLine
	// heartbeat is nil unless Redis still lists the worker, which takes itself off that list when it shuts down.
	heartbeat *heartbeat
	// onThreads are the jobs whose threads had logged their start, and no end, when it exited.
	onThreads []Job
	saves     []*savedJobs
	// isItsRedis says that the worker has been seen in this Redis, where its keys have this prefix.
	isItsRedis bool
	prefix     string
	// plan holds the placements that have yet to be carried out.
	plan []placement
}

// verdict is what the evidence says of one job. Redis may have the last word.
type verdict struct {
	Job
	// fate applies unless Redis keeps the job, and unanswered applies if Redis cannot be asked.
	fate, unanswered workload.Fate
	ask              question
}

// question is what Redis is asked about a job. A yes means that it is requeued.
type question int

const (
	nothing question = iota
	// isResumed is for a job that raised an error, as an iterable one does when it puts itself back.
	isResumed
	isKept
)

// jobRun is the last run of a job. Its start and end are places in the log, or -1.
type jobRun struct {
	Job
	start, end int
	stage      Stage
}

func (e *evidence) place(notice workload.Notice) int {
	return slices.IndexFunc(e.lines, func(line JobLine) bool { return line.Notice == notice })
}

func (e *evidence) says(notice workload.Notice) bool { return e.place(notice) >= 0 }

func (e *evidence) abrupt() bool { return !e.says(workload.Exits) && (e.Killed || e.heartbeat != nil) }

// noneCut says whether the worker has shut down in order, and before its timeout.
func (e *evidence) noneCut() bool { return e.says(workload.Exits) && !e.says(workload.Cuts) }

// pushedBack counts the jobs that the worker has put back itself.
func (e *evidence) pushedBack() (pushed int) {
	for _, line := range e.lines {
		if line.Notice == workload.PushesBack {
			pushed += line.Count
		}
	}
	return min(pushed, maxJobs)
}

// showsShutdown is false for the formats, such as GitLab's, whose lines about the worker itself name no pid.
func (e *evidence) showsShutdown() bool {
	return e.says(workload.Quiets) || e.says(workload.ShutsDown) || e.says(workload.Exits)
}

// firstCounted is the place from which the end of a job belongs to the end of the worker.
func (e *evidence) firstCounted() int {
	since, first := e.Drained, len(e.lines)
	if since.IsZero() && !e.showsShutdown() && !e.abrupt() {
		since = e.Exited.Add(-lastMoments)
	}
	for !since.IsZero() && first > 0 && !e.lines[first-1].At.Before(since) {
		first--
	}
	for _, notice := range []workload.Notice{workload.Quiets, workload.ShutsDown, workload.Cuts} {
		if at := e.place(notice); at >= 0 {
			first = min(first, at)
		}
	}
	return first
}

// runs lists the jobs that ran at or after firstCounted, by any source.
func (e *evidence) runs() []*jobRun {
	var all []*jobRun
	byJID, byThread := map[string]*jobRun{}, map[string]*jobRun{}
	note := func(job Job) *jobRun {
		if byJID[job.JID] == nil {
			byJID[job.JID] = &jobRun{Job: job, start: -1, end: -1}
			all = append(all, byJID[job.JID])
		}
		return byJID[job.JID]
	}
	for i, line := range e.lines {
		if line.Stage == workload.Other {
			continue
		}
		run := note(line.Job)
		if line.Stage != Started {
			run.end, run.stage = i, line.Stage
			delete(byThread, line.Thread)
			continue
		}
		// A thread runs one job at a time, even if the line that ended its last one was lost.
		if last := byThread[line.Thread]; last != nil && line.Thread != "" && last.end < 0 {
			last.end = i
		}
		run.start, run.end, run.stage, byThread[line.Thread] = i, -1, workload.Other, run
	}
	if e.abrupt() {
		for _, job := range e.onThreads {
			note(job)
		}
	}
	for _, job := range e.Known {
		if job != (Job{}) {
			note(job).Class = job.Class // Redis always knows the class inside an ActiveJob
		}
	}
	if e.abrupt() && e.heartbeat != nil {
		for _, held := range e.heartbeat.work {
			note(held.Job).Class = held.Class
		}
	}
	first := e.firstCounted()
	all = slices.DeleteFunc(all, func(run *jobRun) bool {
		return run.stage == Skipped || run.end >= 0 && run.end < first && !slices.Contains(e.Known, run.Job)
	})
	return all[:min(len(all), maxJobs)]
}

// verdicts is nil where nothing shows which jobs ran.
func (e *evidence) verdicts() []verdict {
	runs := e.runs()
	verdicts := make([]verdict, len(runs))
	for i, run := range runs {
		verdicts[i] = e.judge(run, runs)
		verdicts[i].Job, verdicts[i].unanswered = run.Job, cmp.Or(verdicts[i].unanswered, workload.Unknown)
	}
	verdicts = append(verdicts, e.unnamedVerdicts(verdicts)...)
	if len(verdicts) == 0 && !showsStarts(e.lines) && e.Known == nil && !e.WasIdle {
		return nil
	}
	return verdicts
}

// unnamedVerdicts is for the jobs that the worker has counted, in its title or as it pushed them back, and that no source names.
func (e *evidence) unnamedVerdicts(named []verdict) []verdict {
	pushed := e.pushedBack()
	for _, v := range named {
		if v.fate != workload.Finished {
			pushed--
		}
	}
	verdicts := slices.Repeat([]verdict{{fate: workload.Requeued}}, max(pushed, 0))
	if !slices.Contains(e.Known, Job{}) {
		return verdicts
	}
	others := verdict{fate: workload.Unknown}
	if e.WasIdle || e.says(workload.Exits) && !e.says(workload.FailsToPush) {
		others.fate = workload.Finished
	}
	return append(verdicts, slices.Repeat([]verdict{others}, max(len(e.Known)-len(named)-len(verdicts), 0))...)
}

var (
	inDoubt       = verdict{fate: workload.Unknown, ask: isKept}
	endedByItself = verdict{fate: workload.Finished, ask: isResumed}
)

func (e *evidence) judge(run *jobRun, all []*jobRun) verdict {
	cut := e.place(workload.Cuts)
	switch {
	case cut >= 0 && (run.end < 0 || run.end > cut):
		return e.judgeCut(run, all, cut)
	case run.stage == Done:
		return verdict{fate: workload.Finished}
	case run.stage == Failed && e.showsShutdown(), e.WasIdle:
		return endedByItself
	case run.end >= 0:
		// Sidekiq also logs "fail" for a job that it cuts short.
		return inDoubt
	case e.says(workload.Exits) && run.start < 0:
		return endedByItself
	case e.abrupt() && e.ranToTheLast(run):
		return verdict{fate: workload.Lost, ask: isKept}
	}
	return inDoubt
}

// judgeCut is for a job that had not ended when Sidekiq's timeout ran out. The log counts the jobs that go back, and names none.
func (e *evidence) judgeCut(run *jobRun, all []*jobRun, cut int) verdict {
	pushed := e.pushedBack()
	var open, seen, unfinished int
	for _, other := range all {
		if other.start < cut && (other.end < 0 || other.end > cut) {
			open++
			if other.start >= 0 || other.end >= 0 {
				seen++
				if other.stage != Done {
					unfinished++
				}
			}
		}
	}
	isSeen := run.start >= 0 || run.end >= 0
	switch {
	case run.start > cut:
		return inDoubt
	case pushed >= open, isSeen && pushed >= seen:
		return verdict{fate: workload.Requeued}
	case run.stage == Done:
		return verdict{fate: workload.Finished}
	case isSeen && pushed >= unfinished:
		return verdict{fate: workload.Requeued}
	case isSeen && pushed == 0 && e.says(workload.FailsToPush):
		return verdict{fate: workload.Lost, unanswered: workload.Lost, ask: isKept}
	}
	return inDoubt
}

// ranToTheLast says whether the lack of a line for a job's end proves that it had none.
func (e *evidence) ranToTheLast(run *jobRun) bool {
	if slices.ContainsFunc(e.onThreads, func(job Job) bool { return job.JID == run.JID }) {
		return true
	}
	if !slices.ContainsFunc(e.lines, func(line JobLine) bool { return line.Stage != workload.Other }) {
		// A job that is older than the log's tail leaves no line, and neither does any job of an app that logs none.
		return false
	}
	if e.heartbeat == nil {
		return run.start >= 0
	}
	if e.logLacksAStart() {
		return false
	}
	if i := slices.IndexFunc(e.heartbeat.work, func(held work) bool { return held.JID == run.JID }); i >= 0 {
		return !e.heartbeat.work[i].silent
	}
	return run.start >= 0 && (e.heartbeat.skipped != nil || e.lines[run.start].At.After(e.heartbeat.at().Add(-beatSlack)))
}

// logLacksAStart finds a job that Redis knows of and the log does not, as when journald drops lines.
func (e *evidence) logLacksAStart() bool {
	if !showsStarts(e.lines) {
		return false
	}
	return slices.ContainsFunc(e.heartbeat.work, func(held work) bool {
		return !held.silent && held.since.After(e.lines[0].At.Add(beatSlack)) &&
			!slices.ContainsFunc(e.lines, func(line JobLine) bool { return line.JID == held.JID })
	})
}
