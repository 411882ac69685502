package task

import (
	"errors"
	"fmt"

	"github.com/memkiller/memkiller/internal/loop"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/workload"
)

func (t run) changeCeiling(task loop.ChangeCeiling) {
	var ceiling workload.Ceiling
	err := fmt.Errorf("%s cannot change it: %w", task.Target.Supervisor, errors.ErrUnsupported)
	raiser, can := t.Finder.SupervisorOf(task.Target).(supervise.CeilingRaiser)
	// A program of supervisord has the ceiling of what runs supervisord.
	if !can && task.Target.Within != nil {
		task.Target = task.Target.Within.Commanded()
		raiser, can = t.Finder.SupervisorOf(task.Target).(supervise.CeilingRaiser)
	}
	switch task.Verb {
	case restart.ReadCeiling:
		if can {
			ceiling, err = raiser.Ceiling(t.ctx, task.Target)
		}
		t.tell(restart.CeilingRead{Key: task.Key, Restart: task.Restart, Ceiling: ceiling, Err: err})
	case restart.RaiseCeiling:
		if can {
			err = raiser.Raise(t.ctx, task.Target, task.Headroom)
		}
		t.tell(restart.CeilingRaised{Key: task.Key, Restart: task.Restart, Err: err})
	default:
		if can {
			err = raiser.Restore(t.ctx, task.Target, task.Headroom)
		}
		if err != nil {
			t.send(loop.CommandDone{Key: task.Key, Err: err})
			return
		}
		t.tell(restart.CeilingRestored{Key: task.Key})
	}
}
