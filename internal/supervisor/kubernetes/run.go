package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"time"

	core "k8s.io/api/core/v1"

	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/workload"
)

// followEvery spaces the looks at the cached pod during a restart. They cost the API server nothing.
const followEvery = 250 * time.Millisecond

// Do implements supervise.Supervisor. kubelet starts a container by itself, and takes no commands.
func (*Supervisor) Do(_ context.Context, t *workload.Target, op workload.Op, _ string) error {
	return fmt.Errorf("%s %s: %w on Kubernetes", op, t.Name, errors.ErrUnsupported)
}

// Look implements supervise.Supervisor.
func (s *Supervisor) Look(ctx context.Context, t *workload.Target) (workload.Run, error) {
	pod, err := s.podOf(ctx, t)
	if errors.Is(err, errNoSuchPod) {
		return workload.Run{State: workload.RunDown, StopRequested: true}, nil
	} else if err != nil {
		return workload.Run{}, err
	}
	return runOf(pod, containerNameOf(t)), nil
}

func runOf(pod *core.Pod, container string) workload.Run {
	run := workload.Run{State: workload.RunChanging}
	for _, status := range statusesOf(pod) {
		if status.Name != container {
			continue
		}
		run.Instance = idOf(status)
		ended := status.State.Terminated
		if waiting := status.State.Waiting; waiting != nil {
			run.BacksOff, ended = waiting.Reason == "CrashLoopBackOff", status.LastTerminationState.Terminated
		}
		if ended != nil {
			run.Crashed, run.Exit = true, workload.Exit{Exited: true, Status: int(ended.ExitCode)}
		} else if status.State.Running != nil {
			run.State = workload.RunUp
		}
	}
	// An eviction by kubelet ends a pod and does not delete it.
	if pod.DeletionTimestamp != nil || pod.Status.Phase == core.PodFailed || pod.Status.Phase == core.PodSucceeded {
		run.State, run.StopRequested = workload.RunStopping, true
	}
	return run
}

// Follow implements supervise.Supervisor.
func (s *Supervisor) Follow(ctx context.Context, t *workload.Target, again <-chan struct{}, report func(workload.Run)) {
	supervise.FollowByLooking(ctx, followEvery, again, report, func() (workload.Run, error) { return s.Look(ctx, t) })
}
