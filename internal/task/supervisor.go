package task

import (
	"fmt"

	"github.com/memkiller/memkiller/internal/loop"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/workload"
)

// inOrder keeps the calls about one target in the order in which the loop has asked for them.
func (r *Runner) inOrder(target *workload.Target, call func()) {
	r.lanes.run("command "+target.Key, call)
}

// supervisorOf fails only for a stored target whose supervisor no longer runs.
func (t run) supervisorOf(target *workload.Target) (supervise.Supervisor, error) {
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
