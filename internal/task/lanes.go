package task

import "sync"

// lanes runs the jobs of one name in order, and those of different names side
// by side, so that a manager that hangs holds up only its own. An idle lane costs nothing.
type lanes struct {
	group   *sync.WaitGroup
	mu      sync.Mutex
	waiting map[string][]func()
}

// run queues a job, and never blocks.
func (l *lanes) run(name string, job func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.waiting == nil {
		l.waiting = map[string][]func(){}
	}
	jobs, running := l.waiting[name]
	l.waiting[name] = append(jobs, job)
	if !running {
		l.group.Go(func() {
			for job := l.next(name); job != nil; job = l.next(name) {
				job()
			}
		})
	}
}

func (l *lanes) next(name string) func() {
	l.mu.Lock()
	defer l.mu.Unlock()
	jobs := l.waiting[name]
	if len(jobs) == 0 {
		delete(l.waiting, name)
		return nil
	}
	l.waiting[name] = jobs[1:]
	return jobs[0]
}
