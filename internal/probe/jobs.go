package probe

import (
	"bytes"
	"time"
)

// JobThread is a thread whose last line about a job has started one.
type JobThread struct {
	TID int
	// Line is that line, as the worker wrote it.
	Line    []byte
	Started time.Duration // CLOCK_MONOTONIC
	// Grown is the memory that the thread has taken since, less what it has given back, in bytes.
	Grown int64
	// WorkerSize is the anonymous memory of its process when it first took any, or 0.
	WorkerSize uint64
}

// JobThreads lists those of a process that has joined a ceiling, also after its exit. The list lacks the jobs that
// began before that, and is empty if WhyNoJobThreads is set.
func (p *Probe) JobThreads(pid int, born time.Duration) []JobThread {
	var all []JobThread
	var tid uint32
	var entry bpfJobThread
	for entries := p.objects.JobThreads.Iterate(); entries.Next(&tid, &entry); {
		if started := time.Duration(entry.StartedAt); int(entry.Pid) == pid && entry.Length != 0 && started >= born {
			line := bytes.Clone(entry.Line[:min(int(entry.Length), len(entry.Line))])
			all = append(all, JobThread{
				TID:        int(tid),
				Line:       line,
				Started:    started,
				Grown:      entry.GrownPages * int64(pageSize),
				WorkerSize: entry.WorkerPages * pageSize,
			})
		}
	}
	return all
}
