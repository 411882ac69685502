package sidekiq

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// maxJobs bounds the list of running jobs. No real worker has as many threads.
const maxJobs = 1000

// work is a job that ran on a thread from some time on.
type work struct {
	Job
	thread string
	since  time.Time
	// silent says that it has a log level of its own, and so may log neither its start nor its end.
	silent bool
	// key, queue and payload are only for putting it back. The payload has the job's arguments.
	key, queue string
	payload    []byte
}

// merge returns the jobs that ran at a moment, oldest first.
//
// The log is exact but only its tail is known; the heartbeat reaches back any distance but was taken up to ten
// seconds before the moment, or after it. So the log decides for every job and thread that it mentions.
func merge(lines []JobLine, heartbeat []work, at time.Time) []work {
	running := map[string]work{}
	mentioned := map[string]bool{}
	lastOnThread := map[string]string{}

	for _, line := range lines {
		previous, threadSeen := lastOnThread[line.Thread]
		switch {
		case line.At.After(at):
			// An end with nothing before it belongs to a job that started before the tail.
			if line.Stage != Started && !mentioned[line.JID] && !threadSeen {
				running[line.JID] = work{Job: line.Job}
			}
		case line.Stage == Started:
			// A thread runs one job at a time, even if the line that ended its last one was lost.
			if running[previous].thread == line.Thread {
				delete(running, previous)
			}
			running[line.JID] = work{Job: line.Job, thread: line.Thread, since: line.At}
		default:
			delete(running, line.JID)
		}
		mentioned[line.JID] = true
		if line.Thread != "" {
			lastOnThread[line.Thread] = line.JID
		}
	}

	for _, beat := range heartbeat {
		if !beat.since.After(at) && !contradicted(beat, lines, at) {
			if logged, ok := running[beat.JID]; ok && !logged.since.IsZero() {
				beat.since = logged.since
			}
			running[beat.JID] = beat // Redis always knows the class inside an ActiveJob
		}
	}
	return oldestFirst(running)
}

// contradicted reports whether the log shows that a job of the heartbeat did not run at the moment.
func contradicted(beat work, lines []JobLine, at time.Time) bool {
	var before, after *JobLine
	for i := range lines {
		// Lines from before the job started are about the thread's earlier jobs, or an earlier try of this one.
		line := &lines[i]
		if line.At.Before(beat.since) || line.JID != beat.JID && (line.Thread == "" || line.Thread != beat.thread) {
			continue
		}
		if !line.At.After(at) {
			before = line
		} else if after == nil && line.JID == beat.JID {
			after = line
		}
	}
	if before != nil {
		return before.JID != beat.JID || before.Stage != Started
	}
	// Redis has the start in whole seconds, so only the log can tell that it came just after the moment.
	return after != nil && after.Stage == Started && after.At.Sub(beat.since) < 2*time.Second
}

func oldestFirst(running map[string]work) []work {
	sorted := slices.SortedFunc(maps.Values(running), func(a, b work) int { return cmp.Or(a.since.Compare(b.since), cmp.Compare(a.JID, b.JID)) })
	return sorted[:min(len(sorted), maxJobs)]
}

// jobsOf never returns nil.
func jobsOf(running []work) []Job {
	jobs := make([]Job, len(running))
	for i, held := range running {
		jobs[i] = held.Job
	}
	return jobs
}
