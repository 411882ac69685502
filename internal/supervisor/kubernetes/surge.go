package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/workload"
)

// A surge takes a pod out of its ReplicaSet, which then starts another. Only the label that selects it for the
// ReplicaSet goes, so Services and NetworkPolicies still apply to it.
const (
	hashLabel = "pod-template-hash"
	// surgedLabel keeps the value of that label.
	surgedLabel = "memkiller/surged"
	// ownerAnnotation holds a surgeRecord.
	ownerAnnotation = "memkiller/surge"
)

// surgeRecord is on the pod, so that any later agent can go on with the surge or take it back.
type surgeRecord struct {
	ReplicaSet    string    `json:"replica_set"`
	Deployment    string    `json:"deployment"`
	DeploymentUID types.UID `json:"deployment_uid"`
	// Since is by the agent's clock.
	Since meta.Time `json:"since"`
}

func recordOf(pod *core.Pod) (record surgeRecord, isSurged bool) {
	err := json.Unmarshal([]byte(pod.Annotations[ownerAnnotation]), &record)
	return record, err == nil && pod.Labels[surgedLabel] != ""
}

// controller is what the agent reads of a ReplicaSet or a Deployment.
type controller struct {
	Metadata meta.ObjectMeta
	Spec     struct {
		Selector *meta.LabelSelector
		Strategy struct {
			Type          string
			RollingUpdate struct{ MaxSurge any }
		}
	}
}

func (s *Supervisor) readController(ctx context.Context, resource, namespace, name string) (c controller, err error) {
	err = s.call(ctx, &c, func(api clients) *rest.Request {
		return api.apps.Get().Namespace(namespace).Resource(resource).Name(name)
	})
	return c, err
}

// whyNoSurge goes by the pod alone, and is empty if that shows no reason.
func (s *Supervisor) whyNoSurge(pod *core.Pod) string {
	switch owner := meta.GetControllerOf(pod); {
	case !s.MaySurge:
		return "surge.enabled is not set in the chart's values"
	case pod.Labels[surgedLabel] == "" && (owner == nil || owner.Kind != "ReplicaSet" || pod.Labels[hashLabel] == ""):
		return "its pod does not belong to a Deployment"
	case len(pod.Spec.Containers) > 1:
		return "its pod has other containers, which would be ended with no drain"
	}
	return ""
}

// readPod asks the server, since the cache may not show the agent's own last change. It returns nil for a pod that is gone or going.
func (s *Supervisor) readPod(ctx context.Context, t *workload.Target) (*core.Pod, error) {
	namespace, podName, _ := strings.Cut(t.Container.Pod, "/")
	var pod core.Pod
	err := s.call(ctx, &pod, func(c clients) *rest.Request { return c.core.Get().Namespace(namespace).Resource("pods").Name(podName) })
	if apierrors.IsNotFound(err) || err == nil && (string(pod.UID) != t.Container.PodUID || pod.DeletionTimestamp != nil) {
		return nil, nil
	}
	return &pod, err
}

type object = map[string]any

// patch fails if the name has passed to another pod.
func (s *Supervisor) patch(ctx context.Context, pod *core.Pod, metadata, spec object) error {
	metadata["uid"] = pod.UID
	body, err := json.Marshal(object{"metadata": metadata, "spec": spec})
	if err != nil {
		return err
	}
	return s.call(ctx, nil, func(c clients) *rest.Request {
		return c.core.Patch(types.StrategicMergePatchType).Namespace(pod.Namespace).Resource("pods").Name(pod.Name).Body(body)
	})
}

// StartStandby implements supervise.Standbys, with a surge.
func (s *Supervisor) StartStandby(ctx context.Context, r supervise.StandbyRequest) (string, error) {
	pod, err := s.readPod(ctx, r.Original)
	if err != nil || pod == nil {
		return "", cmp.Or(err, errors.New("its pod is being deleted"))
	}
	record, isSurged := recordOf(pod)
	if !isSurged {
		if record, err = s.release(ctx, pod); err != nil {
			return "", err
		}
	}
	return s.awaitReplacement(ctx, pod, record, containerNameOf(r.Original), r.Roster)
}

// release takes a pod out of its ReplicaSet. The Deployment becomes its controller, so that it is
// deleted with that, and "kubectl drain" takes it for a pod that will be replaced.
func (s *Supervisor) release(ctx context.Context, pod *core.Pod) (surgeRecord, error) {
	errNoDeployment := errors.New("its pod does not belong to a Deployment")
	owner := meta.GetControllerOf(pod)
	if owner == nil {
		return surgeRecord{}, errNoDeployment
	}
	replicaSet, err := s.readController(ctx, "replicasets", pod.Namespace, owner.Name)
	if err != nil {
		return surgeRecord{}, err
	}
	above := meta.GetControllerOf(&replicaSet.Metadata)
	if above == nil || above.Kind != "Deployment" {
		return surgeRecord{}, errNoDeployment
	}
	deployment, err := s.readController(ctx, "deployments", pod.Namespace, above.Name)
	switch strategy := deployment.Spec.Strategy; {
	case err != nil:
		return surgeRecord{}, err
	case strategy.Type != "RollingUpdate":
		return surgeRecord{}, fmt.Errorf("the strategy of Deployment %s is %s, so two of its pods must not overlap", above.Name, strategy.Type)
	case slices.Contains([]string{"0", "0%"}, fmt.Sprint(strategy.RollingUpdate.MaxSurge)):
		return surgeRecord{}, fmt.Errorf("the maxSurge of Deployment %s is 0", above.Name)
	}
	record := surgeRecord{ReplicaSet: owner.Name, Deployment: above.Name, DeploymentUID: above.UID, Since: meta.Now()}
	text, _ := json.Marshal(record) // it has only strings and a time
	return record, s.patch(ctx, pod, object{
		"labels":      object{hashLabel: nil, surgedLabel: pod.Labels[hashLabel]},
		"annotations": object{ownerAnnotation: string(text)},
		"ownerReferences": []any{
			object{"$patch": "delete", "uid": owner.UID},
			meta.OwnerReference{APIVersion: above.APIVersion, Kind: above.Kind, Name: above.Name, UID: above.UID, Controller: new(true)},
		},
	}, object{})
}

// Expire implements supervise.Expirer. A deadline counts from the pod's start, and can only be brought forward.
func (s *Supervisor) Expire(ctx context.Context, t *workload.Target, after time.Duration) error {
	pod, err := s.readPod(ctx, t)
	if err == nil && pod != nil && pod.Spec.ActiveDeadlineSeconds == nil {
		err = s.patch(ctx, pod, object{}, object{"activeDeadlineSeconds": int64((time.Since(pod.CreationTimestamp.Time) + after).Seconds())})
	}
	if err != nil {
		return fmt.Errorf("set a deadline on its pod: %w", err)
	}
	return nil
}

// EndStandby implements supervise.Standbys. Unless told to remove the pod, it takes the surge back where it still can.
func (s *Supervisor) EndStandby(ctx context.Context, r supervise.StandbyRequest, remove bool) (removed bool, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("end its surge, which the agent tries again: %w", err)
		}
	}()
	pod, err := s.readPod(ctx, r.Original)
	if err != nil || pod == nil {
		return err == nil, err
	}
	record, isSurged := recordOf(pod)
	if !isSurged {
		return false, nil
	}
	// A deadline cannot be taken back, and only its ReplicaSet would take the pod in again.
	if !remove && pod.Spec.ActiveDeadlineSeconds == nil {
		if _, err := s.readController(ctx, "replicasets", pod.Namespace, record.ReplicaSet); err == nil {
			return false, s.patch(ctx, pod, object{
				"labels":          object{hashLabel: pod.Labels[surgedLabel], surgedLabel: nil},
				"annotations":     object{ownerAnnotation: nil},
				"ownerReferences": []object{{"$patch": "delete", "uid": record.DeploymentUID}},
			}, object{})
		} else if !apierrors.IsNotFound(err) {
			return false, err
		}
	}
	options := &meta.DeleteOptions{GracePeriodSeconds: new(int64(r.Grace.Seconds())), Preconditions: &meta.Preconditions{UID: &pod.UID}}
	err = s.call(ctx, nil, func(c clients) *rest.Request {
		return c.core.Delete().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).Body(options)
	})
	return err == nil, err
}

// LeftStandbys implements supervise.Standbys. It waits for an API server that is down.
func (s *Supervisor) LeftStandbys(ctx context.Context, _ string) (surged []supervise.StandbyRequest) {
	for s.MaySurge && pause(ctx, syncCheck) {
		pods, err := s.syncedPods(ctx)
		if err != nil {
			continue
		}
		for _, cached := range pods.List() {
			pod := cached.(*core.Pod)
			if _, isSurged := recordOf(pod); isSurged && len(pod.Spec.Containers) == 1 {
				surged = append(surged, supervise.StandbyRequest{Role: workload.Successor, Original: targetOf(pod, pod.Spec.Containers[0].Name)})
			}
		}
		break
	}
	return surged
}
