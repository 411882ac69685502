package task

import (
	"context"
	"slices"
	"syscall"
	"time"

	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/loop"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	// No event tells that a job has ended or started a process, so a drain is looked at this often.
	idleEvery         = 200 * time.Millisecond
	subprocessesEvery = time.Second
	// stopCheckWait is how long a stop waits for the supervisor to name the dependents, and for the list of subprocesses.
	stopCheckWait = 5 * time.Second
	// knownDependentsWait takes its place for a target that is known to have dependents, since those that the supervisor
	// does not name may stay stopped. The wait costs little: a supervisor that does not answer starts no replacement either.
	knownDependentsWait = 2 * time.Minute
	askAgainAfter       = time.Second
)

func (t run) watchIdle(task loop.WatchIdle) {
	for idle := task.Worker.Kind.WatchIdle(task.Worker); !idle(); {
		if !t.sleep(idleEvery) {
			return
		}
	}
	t.tell(restart.Idle{Key: task.Key, Restart: task.Restart, Worker: task.Worker.ID})
}

func (t run) watchSubprocesses(task loop.WatchSubprocesses) {
	for known := task.Known; len(task.Drained.PIDs) > 0; {
		seen := task.Drained.Subprocesses()
		// One that has left the workers' branch since is still theirs.
		for _, id := range known {
			if process.Exists(id) && !slices.Contains(seen, id) {
				seen = append(seen, id)
			}
		}
		if !slices.Equal(seen, known) {
			t.send(loop.SubprocessesSeen{Key: task.Key, Restart: task.Restart, All: seen})
		}
		known = seen
		if !t.sleep(subprocessesEvery) {
			return
		}
	}
}

func (t run) checkStop(task loop.CheckStop) {
	checked := loop.StopChecked{Key: task.Key, Restart: task.Restart}
	if protected, unknown := t.runsProtected(task.MayBeProtected, task.Protect); protected || len(unknown) > 0 {
		checked.Hold = restart.HoldForJob
	}

	running := t.runningJobs(task.Busy, task.Cut)
	checked.Spared, checked.NoJobs = running.spared, running.none

	subprocesses := make(chan []workload.ID, 1)
	go func() { subprocesses <- task.Drained.Subprocesses() }()
	if site := task.Drained.Site; site.MayGoDown() {
		var err error
		checked.Dependents, err = t.dependents(site)
		checked.DependentsUnknown = err != nil
	}
	select {
	case checked.Subprocesses = <-subprocesses:
	case <-time.After(stopCheckWait):
	}

	// Last, so that this answer is the freshest.
	if slices.ContainsFunc(task.NeedServer, func(jobs workload.JobSource) bool { return jobs.Ping(t.ctx) != nil }) {
		checked.Hold = restart.HoldForServer
	}
	t.send(checked)
}

func (t run) dependents(site *discover.Site) ([]workload.Dependent, error) {
	wait := stopCheckWait
	if site.HasDependents() {
		wait = knownDependentsWait
	}
	ctx, cancel := context.WithTimeout(t.ctx, wait)
	defer cancel()
	for {
		found, err := t.Finder.Dependents(ctx, site.Target)
		if err == nil || !site.HasDependents() || ctx.Err() != nil || !t.sleep(askAgainAfter) {
			return found, err
		}
	}
}

func endSubprocesses(task loop.EndSubprocesses) {
	kill := func(ids []workload.ID) {
		for _, id := range ids {
			if handle, err := process.Open(id); err == nil {
				_ = handle.Signal(syscall.SIGKILL) // it fails only if the process has ended
				handle.Close()
			}
		}
	}
	kill(task.Known)
	if task.Site != nil {
		kill(discover.OrphanedCopies(task.Site))
	}
}
