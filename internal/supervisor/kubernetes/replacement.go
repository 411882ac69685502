package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/memkiller/memkiller/internal/supervise"
)

const (
	replacementCheck = time.Second
	// clockSlack is how far the API server's clock, which gives whole seconds, may be behind the node's.
	clockSlack = 2 * time.Second
	// unscheduledWait is how long a replacement may lack a node. An autoscaler that needs longer is not waited for.
	unscheduledWait = time.Minute
	// bootGuess is how long a pod has to be Ready where neither a probe nor Redis shows that its worker has booted.
	bootGuess = time.Minute
)

// awaitReplacement returns a pod of the Deployment that is newer than the surge and takes work. After a rollout it is of another ReplicaSet.
func (s *Supervisor) awaitReplacement(ctx context.Context, old *core.Pod, record surgeRecord, container string, roster supervise.Roster) (string, error) {
	deployment, err := s.readController(ctx, "deployments", old.Namespace, record.Deployment)
	if err != nil {
		return "", err
	}
	selector, err := meta.LabelSelectorAsSelector(deployment.Spec.Selector)
	if err != nil {
		return "", err
	}
	for pause(ctx, replacementCheck) {
		var list core.PodList
		// From the server's cache, which spares its database.
		if err := s.call(ctx, &list, func(c clients) *rest.Request {
			return c.core.Get().Namespace(old.Namespace).Resource("pods").Param("labelSelector", selector.String()+","+hashLabel).Param("resourceVersion", "0")
		}); err != nil && !mayPass(err) {
			return "", err
		}
		pods := slices.DeleteFunc(list.Items, func(pod core.Pod) bool {
			return pod.UID == old.UID || pod.DeletionTimestamp != nil || pod.CreationTimestamp.Add(clockSlack).Before(record.Since.Time)
		})
		if len(pods) == 0 {
			continue
		}
		newest := slices.MaxFunc(pods, func(a, b core.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
		if ready, err := takesWork(ctx, &newest, container, roster); ready || err != nil {
			return newest.Namespace + "/" + newest.Name, err
		}
	}
	return "", ctx.Err()
}

// takesWork fails for a pod that is not worth waiting for. Ready means little without a probe, so the worker's heartbeat decides.
func takesWork(ctx context.Context, pod *core.Pod, container string, roster supervise.Roster) (bool, error) {
	var readyFor time.Duration
	for _, condition := range pod.Status.Conditions {
		since := time.Since(condition.LastTransitionTime.Time)
		switch {
		case condition.Type == core.PodScheduled && condition.Status == core.ConditionFalse && since > unscheduledWait:
			return false, fmt.Errorf("its replacement %s cannot be scheduled: %.200s", pod.Name, condition.Message)
		case condition.Type == core.PodReady && condition.Status == core.ConditionTrue:
			readyFor = max(since, 1)
		}
	}
	if run := runOf(pod, container); run.BacksOff {
		return false, fmt.Errorf("its replacement %s keeps exiting, last with status %d", pod.Name, run.Exit.Status)
	}
	if readyFor == 0 {
		return false, nil
	}
	if roster != nil {
		if beats, err := roster.HasWorkerOn(ctx, cmp.Or(pod.Spec.Hostname, pod.Name)); err == nil && !pod.Spec.HostNetwork {
			return beats, nil
		}
	}
	probed := slices.ContainsFunc(pod.Spec.Containers, func(c core.Container) bool { return c.ReadinessProbe != nil || c.StartupProbe != nil })
	return probed || readyFor > bootGuess, nil
}
