package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	core "k8s.io/api/core/v1"

	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/workload"
)

// containerCgroup matches components, since a Guaranteed pod has one level less and some distributions add prefixes.
// The systemd driver writes a UID's dashes as underscores, and crun puts the container one level down.
var containerCgroup = regexp.MustCompile(
	`^((?:/[^/]+\.slice|/kubelet)*?/[^/]*kubepods[^/]*(?:/[^/]+)??/(?:[^/]*-)?pod([0-9a-f_-]{32,36})(?:\.slice)?` +
		`/(?:cri-containerd-|crio-|docker-)?([0-9a-f]{64})(?:\.scope)?(?:/container)?)(?:/|$)`)

// locate finds a pod and its container in a cgroup's path. A user can make any path below their own manager, so that does not count.
func locate(group string) (own, podUID, id string, found bool) {
	parts := containerCgroup.FindStringSubmatch(group)
	if parts == nil {
		return "", "", "", false
	}
	return parts[1], strings.ReplaceAll(parts[2], "_", "-"), parts[3], true
}

// Claim implements supervise.Supervisor. What is in no pod belongs to the node, and is left alone.
func (s *Supervisor) Claim(w *workload.Worker, _ *workload.Target) (*workload.Target, error) {
	group, err := process.Cgroup(w.PID)
	if err != nil {
		return nil, err
	}
	own, podUID, id, found := locate(group)
	if !found {
		return nil, workload.ErrNotAWorker
	}
	return &workload.Target{
		Supervisor: name, Key: keyPrefix + id, Name: "container-" + id[:12], Provisional: true, Cgroup: own, Home: own,
		Container: &workload.Container{KeyPrefix: keyPrefix, ID: id, PodUID: podUID},
	}, nil
}

// Identify implements supervise.Identifier.
func (s *Supervisor) Identify(ctx context.Context, _ *workload.Worker, claim *workload.Target) (*workload.Target, error) {
	pod, err := s.podOf(ctx, claim)
	if err != nil {
		return nil, err
	}
	// kubelet's link to the log names a container of which the API server has not heard yet.
	container := path.Base(path.Dir(logOf(claim.Container.ID)))
	for _, status := range statusesOf(pod) {
		if idOf(status) == claim.Container.ID {
			container = status.Name
		}
	}
	if container == "." {
		return nil, fmt.Errorf("pod %s/%s does not list container %.12s yet", pod.Namespace, pod.Name, claim.Container.ID)
	}
	t := targetOf(pod, container)
	t.Container.ID, t.Cgroup, t.Home = claim.Container.ID, claim.Cgroup, claim.Home
	return t, nil
}

func targetOf(pod *core.Pod, container string) *workload.Target {
	c := &workload.Container{
		KeyPrefix:  keyPrefix,
		App:        pod.Namespace,
		Pod:        pod.Namespace + "/" + pod.Name,
		PodUID:     uidOnNode(pod),
		Labels:     supervise.KeepLabels(pod.Labels),
		Workload:   path.Join(pod.Namespace, workloadOf(pod), container),
		LogCommand: fmt.Sprintf("kubectl -n %s logs %s -c %s --previous", pod.Namespace, pod.Name, container),
	}
	c.Name = c.Pod + "/" + container
	return &workload.Target{Supervisor: name, Key: keyPrefix + c.PodUID + "/" + container, Name: c.Name, Container: c}
}

// workloadOf names a pod's Deployment, StatefulSet or the like, which begins the names of its pods.
func workloadOf(pod *core.Pod) string {
	owner := strings.TrimSuffix(pod.GenerateName, "-")
	if hash := cmp.Or(pod.Labels[hashLabel], pod.Labels[surgedLabel]); hash != "" {
		owner = strings.TrimSuffix(owner, "-"+hash)
	}
	return cmp.Or(owner, pod.Name)
}

func containerNameOf(t *workload.Target) string { return path.Base(t.Container.Name) }

// logOf returns the file of a container's log, or "".
func logOf(id string) string {
	links, _ := filepath.Glob("/var/log/containers/*-" + id + ".log") // the pattern is valid
	for _, link := range links {
		if file, err := os.Readlink(link); err == nil {
			return file
		}
	}
	return ""
}
