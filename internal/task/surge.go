package task

import (
	"time"

	"github.com/memkiller/memkiller/internal/loop"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	firstSurgeRetry = time.Second
	lastSurgeRetry  = 30 * time.Second
)

func (t run) surge(task loop.Surge) {
	surger, can := t.Finder.SupervisorOf(task.Target).(workload.Surger)
	if t.ctx.Err() != nil {
		return
	}
	if !can {
		t.tell(restart.SurgeEnded{Key: task.Key}) // a stored target whose supervisor no longer runs
		return
	}
	switch task.Step {
	case restart.AwaitSurge:
		t.send(loop.StandbyStarting{Key: task.Key})
		roster, _ := task.Jobs.(workload.Roster)
		if replacement, err := surger.Surge(t.ctx, task.Target, roster); err != nil {
			t.tell(restart.StandbyFailed{Key: task.Key, Why: restart.Why{Cause: restart.StandbyRefused, Err: err}})
		} else {
			t.tell(restart.SurgeReady{Key: task.Key, Replacement: replacement})
		}
	case restart.ExpireSurged:
		t.persist(task.Key, func() error { return surger.Expire(t.ctx, task.Target, task.Drain+task.Grace) })
	default:
		t.persist(task.Key, func() error {
			removed, err := surger.EndSurge(t.ctx, task.Target, task.Step == restart.RemoveSurged, task.Grace)
			if err == nil {
				t.tell(restart.SurgeEnded{Key: task.Key, Removed: removed})
			}
			return err
		})
	}
}

// persist repeats a call until it succeeds or the task ends, and reports its first failure.
func (t run) persist(key string, call func() error) {
	for delay := firstSurgeRetry; ; delay = min(2*delay, lastSurgeRetry) {
		err := call()
		if err != nil && delay == firstSurgeRetry {
			t.send(loop.CommandDone{Key: key, Err: err})
		}
		if err == nil || !t.sleep(delay) {
			return
		}
	}
}
