package task

import (
	"sync"
	"time"
)

// patience is how long a queue waits for one job before it goes on to the next.
const patience = time.Second

// queue runs jobs one at a time, which spares a small host, but does not wait for one that is stuck.
type queue struct {
	mu      sync.Mutex
	jobs    []func()
	working bool
}

// run queues a job, and never blocks.
func (q *queue) run(job func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.jobs = append(q.jobs, job)
	if !q.working {
		q.working = true
		go q.work()
	}
}

// await returns when the job has run.
func (q *queue) await(job func()) {
	done := make(chan struct{})
	q.run(func() {
		defer close(done)
		job()
	})
	<-done
}

func (q *queue) work() {
	for job := q.next(); job != nil; job = q.next() {
		successor := time.AfterFunc(patience, q.work)
		job()
		if !successor.Stop() {
			return
		}
	}
}

func (q *queue) next() (job func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.working = len(q.jobs) > 0
	if !q.working {
		q.jobs = nil
		return nil
	}
	job, q.jobs = q.jobs[0], q.jobs[1:]
	return job
}
