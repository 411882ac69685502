// Package cluster runs inside a guest and gives scenarios a Kubernetes cluster of one node, with a
// real kubelet and containerd. A test binary starts it once, and each scenario has its own namespace.
// As in package rig, any error or missed deadline fails the test, unless a method returns it.
package cluster

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"slices"

	"github.com/memkiller/memkiller/test/vm/rig"
)

// Driver is a cgroup driver of the kubelet and of containerd.
type Driver string

// The two drivers.
const (
	Systemd  Driver = "systemd"
	Cgroupfs Driver = "cgroupfs"
)

// Cluster is one scenario's use of the cluster.
type Cluster struct {
	Namespace string // It is the scenario's Name, and is deleted when the test ends.

	s        *rig.Scenario
	api      *client
	hasRedis bool
	hasChart bool
	stopsAll bool
}

// New starts the cluster unless it is up, and makes the scenario's namespace. The driver is that
// of CGROUP_DRIVER, or else systemd.
func New(s *rig.Scenario) *Cluster {
	s.T().Helper()
	return NewWithDriver(s, cmp.Or(Driver(os.Getenv("CGROUP_DRIVER")), Systemd))
}

// NewWithDriver is New with a given driver. It replaces a cluster that has the other one, so it
// needs rig.Exclusive.
func NewWithDriver(s *rig.Scenario, driver Driver) *Cluster {
	s.T().Helper()
	if driver != Systemd && driver != Cgroupfs {
		s.Must(fmt.Errorf("unknown cgroup driver %q: use systemd or cgroupfs", driver))
	}
	api, err := ensure(driver)
	s.Must(err)
	c := &Cluster{Namespace: s.Name, s: s, api: api}
	c.Create("/api/v1/namespaces", fmt.Sprintf("metadata: {name: %s}", c.Namespace))
	s.Cleanup(c.removeNamespace)
	s.Cleanup(c.reportIfFailed)
	s.WaitFor("the namespace to admit pods", func() bool {
		return c.Get(c.Path("v1", "serviceaccounts/default"), nil) == nil && c.Get(c.Path("v1", "configmaps/kube-root-ca.crt"), nil) == nil
	})
	return c
}

// StopAfterScenario has the whole cluster stopped in place of the namespace's removal, and needs rig.Exclusive.
// On a full node, the request that deletes the pods can outlast its minute, and the kubelet is busy long after.
func (c *Cluster) StopAfterScenario() { c.stopsAll = true }

// removeNamespace waits for the pods alone, which must end before the scenario's folder goes.
func (c *Cluster) removeNamespace() {
	if c.stopsAll {
		c.s.Must(discard())
		return
	}
	c.s.Must(c.Do(Request{Method: http.MethodDelete, Path: "/api/v1/namespaces/" + c.Namespace}, nil))
	// No kubelet would confirm the end of a pod on an imaginary node.
	for _, query := range []string{"gracePeriodSeconds=0&fieldSelector=spec.nodeName!%3D" + NodeName, "gracePeriodSeconds=1"} {
		c.s.Must(c.Do(Request{Method: http.MethodDelete, Path: c.Path("v1", "pods?"+query)}, nil))
	}
	c.s.WaitFor("the scenario's pods to end", func() bool { return len(c.Pods("")) == 0 })
	if c.hasChart {
		c.removeChart()
	}
}

// Path returns the API's path of something in the namespace: Path("apps/v1", "deployments/jobs").
func (c *Cluster) Path(groupVersion, rest string) string {
	root := "/apis/"
	if groupVersion == "v1" {
		root = "/api/"
	}
	return root + groupVersion + "/namespaces/" + c.Namespace + "/" + rest
}

// Do calls the API and starts no process, so it may be polled. The answer is decoded into a
// pointer, copied into a *string, or dropped for nil. A refusal wraps a *StatusError.
func (c *Cluster) Do(r Request, into any) error { return c.api.do(r, into) }

// Get is Do for a GET by the administrator.
func (c *Cluster) Get(path string, into any) error { return c.api.get(path, into) }

// Create posts one object, in YAML or JSON, to the path of its collection. It is much cheaper than Apply.
func (c *Cluster) Create(path, object string) {
	c.s.T().Helper()
	c.s.Must(c.Do(Request{Method: http.MethodPost, Path: path + "?fieldValidation=Strict", Body: object}, nil))
}

// Apply gives YAML text of any number of objects to `kubectl apply`.
func (c *Cluster) Apply(manifest string) {
	c.s.T().Helper()
	// To validate, kubectl would fetch and parse the API's schema. A server-side apply refuses unknown fields by itself.
	c.Kubectl("apply", "--server-side", "--force-conflicts", "--validate=false", "--filename", c.s.WriteFile("manifest.yaml", manifest))
}

// Kubectl runs kubectl in the namespace. It must succeed.
func (c *Cluster) Kubectl(args ...string) string {
	c.s.T().Helper()
	return c.s.Run(c.command("kubectl", args)...)
}

// TryKubectl runs kubectl in the namespace, and returns all that it printed and its exit status.
func (c *Cluster) TryKubectl(args ...string) (output string, status int) {
	return c.s.Try(c.command("kubectl", args)...)
}

// Helm runs helm in the namespace. It must succeed.
func (c *Cluster) Helm(args ...string) string {
	c.s.T().Helper()
	return c.s.Run(c.command("helm", args)...)
}

func (c *Cluster) command(program string, args []string) []string {
	return slices.Concat([]string{Program(program), "--kubeconfig", Kubeconfig, "--namespace", c.Namespace}, args)
}

// ImportImage loads an image's tarball into the node's containerd.
func (c *Cluster) ImportImage(path string) {
	c.s.T().Helper()
	c.s.Must(importImage(path))
}

// StopAPIServer kills the API server until StartAPIServer or the end of the test. It needs rig.Exclusive.
func (c *Cluster) StopAPIServer() {
	c.s.T().Helper()
	c.s.Cleanup(c.StartAPIServer)
	c.s.Must(systemctl("stop", "kube-apiserver"))
}

// StartAPIServer starts the API server and waits until it is ready.
func (c *Cluster) StartAPIServer() {
	c.s.T().Helper()
	c.s.Must(startAPIServer(c.api))
}
