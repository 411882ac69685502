package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"

	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	// settingPrefix begins the annotations that stand for keys of the policy.
	settingPrefix = "memkiller/"
	// mirrorAnnotation has the UID by which kubelet knows a static pod.
	mirrorAnnotation = "kubernetes.io/config.mirror"

	uidIndex = "uid"
	// syncWait is how long a question waits for the first list of pods.
	syncWait  = 15 * time.Second
	syncCheck = 50 * time.Millisecond
)

var errNoSuchPod = errors.New("the API server lists no such pod on this node")

// podCache holds the node's pods for as long as the agent runs.
type podCache struct {
	informer cache.SharedIndexInformer
	lastErr  atomic.Pointer[error]
}

func (s *Supervisor) watchPods() (*podCache, error) {
	c, err := s.clients()
	if err != nil {
		return nil, err
	}
	source := cache.NewListWatchFromClient(c.core, "pods", meta.NamespaceAll, fields.OneTermEqualSelector("spec.nodeName", s.Node))
	pods := &podCache{informer: cache.NewSharedIndexInformer(source, &core.Pod{}, 0, cache.Indexers{uidIndex: func(object any) ([]string, error) {
		return []string{uidOnNode(object.(*core.Pod))}, nil
	}})}
	err = errors.Join(pods.informer.SetTransform(essentials), pods.informer.SetWatchErrorHandler(func(_ *cache.Reflector, err error) { pods.lastErr.Store(&err) }))
	go pods.informer.Run(nil)
	return pods, err
}

func uidOnNode(pod *core.Pod) string {
	return cmp.Or(pod.Annotations[mirrorAnnotation], string(pod.UID))
}

// essentials drops what the agent never reads, which is most of a pod.
func essentials(object any) (any, error) {
	pod, isPod := object.(*core.Pod)
	if !isPod {
		return object, nil
	}
	pod.ManagedFields, pod.Status.Conditions = nil, nil
	maps.DeleteFunc(pod.Annotations, func(key, _ string) bool {
		return key != mirrorAnnotation && key != meta.InitialEventsAnnotationKey && !strings.HasPrefix(strings.ToLower(key), settingPrefix)
	})
	spec := pod.Spec
	pod.Spec = core.PodSpec{
		RestartPolicy:                 spec.RestartPolicy,
		TerminationGracePeriodSeconds: spec.TerminationGracePeriodSeconds,
		ActiveDeadlineSeconds:         spec.ActiveDeadlineSeconds,
		Containers:                    spec.Containers,
		InitContainers:                spec.InitContainers,
	}
	for _, list := range [][]core.Container{spec.Containers, spec.InitContainers} {
		for i, c := range list {
			list[i] = core.Container{
				Name: c.Name, RestartPolicy: c.RestartPolicy, Command: c.Command, Args: c.Args,
				ImagePullPolicy: c.ImagePullPolicy, LivenessProbe: c.LivenessProbe, ReadinessProbe: c.ReadinessProbe, Lifecycle: c.Lifecycle,
			}
		}
	}
	for _, list := range [][]core.ContainerStatus{pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses} {
		for i, c := range list {
			list[i] = core.ContainerStatus{
				Name:                 c.Name,
				ContainerID:          c.ContainerID,
				State:                c.State,
				LastTerminationState: c.LastTerminationState,
				RestartCount:         c.RestartCount,
			}
		}
	}
	return pod, nil
}

// syncedPods waits a while for the first list.
func (s *Supervisor) syncedPods(ctx context.Context) (cache.Indexer, error) {
	pods, err := s.pods()
	if err != nil {
		return nil, err
	}
	for end := time.Now().Add(syncWait); !pods.informer.HasSynced(); {
		if time.Now().After(end) || !pause(ctx, syncCheck) {
			problem := "the API server has not listed the pods of node " + s.Node
			if cause := pods.lastErr.Load(); cause != nil {
				problem += fmt.Sprint(": ", *cause)
			}
			return nil, supervise.Unanswered{Warning: workload.Warning{Problem: problem, Fix: "see that the agent's pod can reach it, and may list pods; the agent keeps asking"}}
		}
	}
	return pods.informer.GetIndexer(), nil
}

// podOf returns a target's pod as it was last seen. It must not be changed.
func (s *Supervisor) podOf(ctx context.Context, t *workload.Target) (*core.Pod, error) {
	pods, err := s.syncedPods(ctx)
	if err != nil {
		return nil, err
	}
	found, err := pods.ByIndex(uidIndex, t.Container.PodUID)
	if len(found) == 0 {
		return nil, cmp.Or(err, errNoSuchPod)
	}
	return found[0].(*core.Pod), nil
}

func statusesOf(pod *core.Pod) []core.ContainerStatus {
	return slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses)
}

// idOf cuts "containerd://" or the like off.
func idOf(status core.ContainerStatus) string {
	_, id, _ := strings.Cut(status.ContainerID, "://")
	return id
}
