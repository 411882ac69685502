package task

import (
	"cmp"
	"fmt"
	"path"

	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/loop"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/workload"
)

// inOrder keeps the calls about one target in the order in which the loop has asked for them.
func (r *Runner) inOrder(target *workload.Target, call func()) {
	r.lanes.run("command "+target.Key, call)
}

// supervisorOf fails only for a stored target whose supervisor no longer runs.
func (t run) supervisorOf(target *workload.Target) (workload.Supervisor, error) {
	if supervisor := t.Finder.SupervisorOf(target); supervisor != nil {
		return supervisor, nil
	}
	return nil, fmt.Errorf("%s does not run on this host", target.Supervisor)
}

func (t run) follow(task loop.Follow, again <-chan struct{}) {
	if supervisor, err := t.supervisorOf(task.Target); err == nil {
		supervisor.Follow(t.ctx, task.Target, again, func(run workload.Run) { t.send(loop.RunSeen{Key: task.Key, Restart: task.Restart, Run: run}) })
	}
}

func (t run) command(task loop.Command) {
	supervisor, err := t.supervisorOf(task.Target)
	if err == nil && t.ctx.Err() == nil {
		err = supervisor.Do(t.ctx, task.Target, task.Op, task.Instance)
	}
	t.send(loop.CommandDone{Key: task.Key, Restart: task.Restart, Err: err})
}

func (t run) checkStandby(task loop.CheckStandby) {
	var run workload.Run
	supervisor, err := t.supervisorOf(task.Standby)
	if err == nil {
		run, err = supervisor.Look(t.ctx, task.Standby)
	}
	t.tell(restart.StandbyChecked{Key: task.Key, Standby: task.Standby.Key, Down: err == nil && run.State == workload.RunDown})
}

func (t run) findCopies() {
	for _, supervisor := range t.Finder.Supervisors {
		if cloner, can := supervisor.(workload.Cloner); can {
			t.awaited.Go(func() { t.send(loop.CopiesFound(cloner.Copies(t.ctx, t.Owner))) })
		}
		if surger, can := supervisor.(workload.Surger); can {
			t.awaited.Go(func() { t.send(loop.SurgedFound(surger.Surged(t.ctx))) })
		}
	}
}

// startStandby reports only a failure. The standby's readiness is found like any worker's.
func (t run) startStandby(task loop.StartStandby) {
	fail := func(why restart.Why) { t.tell(restart.StandbyFailed{Key: task.Key, Why: why}) }
	if t.ctx.Err() != nil {
		return
	}
	if room, err := cgroup.LeastRoom(parentCgroup(task.Original)); err == nil && room.Spare() < task.Size {
		fail(restart.Why{Cause: restart.StandbyHasNoRoom, Needed: task.Size, Danger: restart.Danger{Group: room.Group, Free: room.Spare()}})
		return
	}
	t.send(loop.StandbyStarting{Key: task.Key, Name: task.Standby.Name})
	supervisor, err := t.supervisorOf(task.Standby)
	if cloner, can := supervisor.(workload.Cloner); can && task.Standby.IsCopy() {
		err = cloner.Clone(t.ctx, task.Original, task.Standby, t.Owner, task.MemoryMax)
	}
	if err == nil {
		err = supervisor.Do(t.ctx, task.Standby, workload.Start, "")
	}
	if err != nil {
		fail(restart.Why{Cause: restart.StandbyRefused, Err: err})
		return
	}
	t.awaited.Go(func() {
		supervisor.Follow(t.ctx, task.Standby, nil, func(run workload.Run) {
			if run.State == workload.RunDown || run.Crashed {
				fail(restart.Why{Cause: restart.StandbyCrashed})
			}
		})
	})
}

// parentCgroup is where a copy of a target would be started, or empty for a standby that is no copy.
func parentCgroup(original *workload.Target) string {
	if original == nil {
		return ""
	}
	return path.Dir(cmp.Or(original.Outermost().Cgroup, original.Cgroup))
}
