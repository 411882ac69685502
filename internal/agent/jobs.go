package agent

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/memkiller/memkiller/internal/allocator"
	"github.com/memkiller/memkiller/internal/control"
	"github.com/memkiller/memkiller/internal/culprit"
	"github.com/memkiller/memkiller/internal/loop"
	"github.com/memkiller/memkiller/internal/report"
	"github.com/memkiller/memkiller/internal/workload"
)

// jobsWait is how long a command waits for a worker's log and Redis.
const jobsWait = 6 * time.Second

// Jobs implements control.Agent.
func (a *agent) Jobs(ctx context.Context, name string) (map[int]*control.Running, error) {
	snapshot, err := a.snapshot(ctx, name)
	awaitInsides := a.lookInside(snapshot.Targets)
	all := runningIn(ctx, snapshot.Targets...)
	for pid, inside := range awaitInsides() {
		running := cmp.Or(all[pid], &control.Running{Source: "none", NoJobs: true})
		running.Allocator, running.AllocatorFix, running.Stacks, running.WhyNoStacks = inside.Allocator, inside.AllocatorFix, inside.Stacks, inside.WhyNoStacks
		all[pid] = running
	}
	return all, err
}

// lookInside reads the workers' allocators and stacks. The function that it returns leaves out those that take too long.
func (a *agent) lookInside(targets []loop.TargetSnapshot) func() map[int]control.Running {
	var mu sync.Mutex
	var looking sync.WaitGroup
	found := map[int]control.Running{}
	for _, t := range targets {
		for _, w := range t.Workers {
			looking.Go(func() {
				inside := a.insideOf(w, t.Site.Target)
				mu.Lock()
				defer mu.Unlock()
				found[w.PID] = inside
			})
		}
	}
	done, late := make(chan struct{}), time.After(jobsWait)
	go func() {
		looking.Wait()
		close(done)
	}()
	return func() map[int]control.Running {
		select {
		case <-done:
		case <-late:
		}
		mu.Lock()
		defer mu.Unlock()
		return maps.Clone(found)
	}
}

func (a *agent) insideOf(w *workload.Worker, t *workload.Target) (inside control.Running) {
	if finding, err := allocator.Examine(w.PID); err == nil {
		inside.Allocator = &finding
		if finding.ArenasAreLikelyCause() {
			inside.AllocatorFix = culprit.ArenaAdvice(t)
		}
	}
	var err error
	if inside.Stacks, err = a.tasks.Culprits.Stacks(w); err != nil {
		inside.WhyNoStacks = err.Error()
	}
	return inside
}

func runningIn(ctx context.Context, targets ...loop.TargetSnapshot) map[int]*control.Running {
	ctx, cancel := context.WithTimeout(ctx, jobsWait)
	defer cancel()
	answers := map[int]chan control.Running{}
	for _, t := range targets {
		for pid, source := range t.Jobs {
			answer := make(chan control.Running, 1)
			answers[pid] = answer
			go func() { answer <- runningOf(source.Current(ctx), t) }()
		}
	}
	// The read of a file may hang, whatever the context says.
	late, cancelLate := context.WithTimeout(context.WithoutCancel(ctx), jobsWait+time.Second)
	defer cancelLate()
	all := map[int]*control.Running{}
	for pid, answer := range answers {
		select {
		case running := <-answer:
			all[pid] = &running
		case <-late.Done():
			all[pid] = &control.Running{Source: "none", Problem: "its log does not answer"}
		}
	}
	return all
}

func runningOf(found workload.Running, t loop.TargetSnapshot) control.Running {
	running := control.Running{Source: cmp.Or(found.Source, "none"), Longest: map[string]float64{}}
	if found.Jobs != nil {
		running.Jobs = make([]control.RunningJob, len(found.Jobs))
	} else if err := errors.Join(found.Problems...); err != nil {
		running.Problem = strings.ReplaceAll(err.Error(), "\n", "; ")
	}
	for class, took := range found.Longest {
		running.Longest[class] = took.Seconds()
	}
	for i, job := range found.Jobs {
		protect := t.Plan.Settings.Protect
		running.Jobs[i] = control.RunningJob{
			Job:       job,
			Started:   found.Since[job.JID],
			Protected: protect != nil && protect.Covers(job.Class),
		}
	}
	return running
}

// warnOfProtectedJobs comes before a restart that does not wait for them.
func warnOfProtectedJobs(ctx context.Context, t loop.TargetSnapshot, progress func(string)) {
	if t.Plan.Settings.Protect == nil || t.Machine.Restart != nil {
		return
	}
	var protected []workload.Job
	for _, running := range runningIn(ctx, t) {
		if running.Jobs == nil {
			progress("whether a protected job is running is unknown: " + running.Problem)
		}
		for _, job := range running.Jobs {
			if job.Protected {
				protected = append(protected, job.Job)
			}
		}
	}
	if len(protected) > 0 {
		progress(report.ProtectedJobsRun(t.Site.Target, protected, t.Plan.Limits.ShutdownWait))
	}
}
