package task

import (
	"cmp"
	"errors"
	"path"
	"time"

	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/loop"
	"github.com/memkiller/memkiller/internal/restart"
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	firstStandbyRetry = time.Second
	lastStandbyRetry  = 30 * time.Second
)

func (t run) findStandbys() {
	for _, supervisor := range t.Finder.Supervisors {
		if standbys, has := supervisor.(supervise.Standbys); has {
			t.awaited.Go(func() { t.send(loop.StandbysLeft(standbys.LeftStandbys(t.ctx, t.Owner))) })
		}
	}
}

// commandedFor is the target that the calls for a standby are about.
func commandedFor(r supervise.StandbyRequest) *workload.Target { return cmp.Or(r.Standby, r.Original) }

func (t run) tendStandby(task loop.TendStandby) {
	request := task.Request
	request.Owner = t.Owner
	supervisor, err := t.supervisorOf(commandedFor(request))
	standbys := supervise.StandbysFor(supervisor, request.Role)
	switch {
	case t.ctx.Err() != nil:
	case standbys == nil: // a stored target whose supervisor no longer runs
		t.tell(restart.StandbyFailed{Key: task.Key, Why: restart.Why{Cause: restart.StandbyRefused, Err: cmp.Or(err, errors.ErrUnsupported)}})
		t.tell(restart.SuccessorSettled{Key: task.Key})
	case task.Step == restart.StartStandby:
		t.startStandby(task.Key, supervisor, request)
	case task.Step == restart.ExpireOriginal:
		if expirer, can := supervisor.(supervise.Expirer); can {
			t.persist(task, func() error { return expirer.Expire(t.ctx, request.Original, task.LongestDrain+request.Grace) })
		}
	default:
		t.persist(task, func() error {
			handedOver, err := standbys.EndStandby(t.ctx, request, task.Step == restart.HandOver)
			if err == nil {
				t.tell(restart.SuccessorSettled{Key: task.Key, HandedOver: handedOver})
			}
			return err
		})
	}
}

func (t run) startStandby(key string, supervisor supervise.Supervisor, request supervise.StandbyRequest) {
	fail := func(why restart.Why) { t.tell(restart.StandbyFailed{Key: key, Why: why}) }
	starting := loop.StandbyStarting{Key: key}
	if request.Standby != nil {
		starting.Name = request.Standby.Name
		room, err := cgroup.LeastRoom(parentCgroup(request))
		if err == nil && room.Spare() < request.Size {
			fail(restart.Why{
				Cause:  restart.StandbyHasNoRoom,
				Needed: request.Size,
				Danger: restart.Danger{Group: room.Group, Free: room.Spare()},
			})
			return
		}
	}
	t.send(starting)
	successor, err := supervise.StandbysFor(supervisor, request.Role).StartStandby(t.ctx, request)
	switch {
	case err != nil:
		fail(restart.Why{Cause: restart.StandbyRefused, Err: err})
	case request.Standby == nil:
		t.tell(restart.SuccessorReady{Key: key, Name: successor})
	default:
		// Its readiness is found like any worker's, so only its failure is looked for.
		t.awaited.Go(func() {
			supervisor.Follow(t.ctx, request.Standby, nil, func(run workload.Run) {
				if run.State == workload.RunDown || run.Crashed {
					fail(restart.Why{Cause: restart.StandbyCrashed})
				}
			})
		})
	}
}

// parentCgroup is where a temporary standby would be started. It is empty for any other.
func parentCgroup(r supervise.StandbyRequest) string {
	if r.Role != workload.TemporaryStandby {
		return ""
	}
	return path.Dir(cmp.Or(r.Original.Outermost().Cgroup, r.Original.Cgroup))
}

// persist reports the first failure of a call. For a successor, it repeats the call until that succeeds or the task ends.
func (t run) persist(task loop.TendStandby, call func() error) {
	for delay := firstStandbyRetry; ; delay = min(2*delay, lastStandbyRetry) {
		err := call()
		if err != nil && delay == firstStandbyRetry {
			t.send(loop.CommandDone{Key: task.Key, Err: err})
		}
		if err == nil || task.Request.Role != workload.Successor || !t.sleep(delay) {
			return
		}
	}
}
