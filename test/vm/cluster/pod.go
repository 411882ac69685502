package cluster

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Pod has the fields of a pod that scenarios look at. Cluster.Get decodes into any other struct too.
type Pod struct {
	Metadata struct {
		Name, UID           string
		Labels, Annotations map[string]string
		OwnerReferences     []struct{ Kind, Name string }
		DeletionTimestamp   *time.Time
	}
	Spec struct {
		NodeName              string
		ActiveDeadlineSeconds int
	}
	Status struct {
		Phase, PodIP      string
		Conditions        conditions
		ContainerStatuses []ContainerStatus
	}
}

// ContainerStatus is what the kubelet reports of one container.
type ContainerStatus struct {
	Name, ContainerID string
	RestartCount      int
	// Each state has at most one key: "waiting", "running" or "terminated".
	State, LastState map[string]struct {
		Reason   string
		ExitCode int
	}
}

// Event is an Event of the core API.
type Event struct {
	Type, Reason, Message string
	InvolvedObject        struct{ Kind, Name string }
}

type condition struct{ Type, Status string }

type conditions []condition

func (c conditions) hold(kind string) bool { return slices.Contains(c, condition{kind, "True"}) }

// Ready reports whether the pod is ready and is not being deleted.
func (p Pod) Ready() bool {
	return p.Status.Conditions.hold("Ready") && p.Metadata.DeletionTimestamp == nil
}

// Pods returns the namespace's pods that match a label selector, or all of them for "".
func (c *Cluster) Pods(selector string) []Pod {
	c.s.T().Helper()
	var list struct{ Items []Pod }
	c.s.Must(c.Get(c.Path("v1", "pods?labelSelector="+url.QueryEscape(selector)), &list))
	return list.Items
}

// WaitReady waits until at least n of the pods that match a label selector are ready, and returns those.
func (c *Cluster) WaitReady(selector string, n int) (ready []Pod) {
	c.s.T().Helper()
	c.s.WaitFor(fmt.Sprintf("%d ready pods with %s", n, selector), func() bool {
		ready = slices.DeleteFunc(c.Pods(selector), func(p Pod) bool { return !p.Ready() })
		return len(ready) >= n
	})
	return ready
}

// Logs returns what the current run of a pod's only container has printed.
func (c *Cluster) Logs(pod string) (text string) {
	c.s.T().Helper()
	c.s.Must(c.Get(c.Path("v1", "pods/"+pod+"/log"), &text))
	return text
}

// Events returns the namespace's Events.
func (c *Cluster) Events() []Event {
	c.s.T().Helper()
	var list struct{ Items []Event }
	c.s.Must(c.Get(c.Path("v1", "events"), &list))
	return list.Items
}

// reportIfFailed shows what the journal lacks: the Events, and the state and logs of each pod.
func (c *Cluster) reportIfFailed() {
	t := c.s.T()
	if !t.Failed() && os.Getenv("RIG_JOURNAL") == "" {
		return
	}
	var report strings.Builder
	for _, event := range c.Events() {
		fmt.Fprintf(&report, "%s %s %s: %s\n", event.InvolvedObject.Kind, event.InvolvedObject.Name, event.Reason, event.Message)
	}
	for _, pod := range c.Pods("") {
		fmt.Fprintf(&report, "pod %s: %+v\n", pod.Metadata.Name, pod.Status)
	}
	logs, _ := filepath.Glob("/var/log/pods/" + c.Namespace + "_*/*/*.log") // The pattern is well formed.
	for _, log := range logs {
		text, _ := os.ReadFile(log) // The kubelet may have removed it since.
		fmt.Fprintf(&report, "%s:\n%s", log, text)
	}
	t.Logf("namespace %s:\n%s", c.Namespace, report.String())
}
