package cluster

import (
	"net/http"
	"os"
	"sync"

	"github.com/memkiller/memkiller/test/vm/rig"
)

// Release is the name of the chart's release, and so of its DaemonSet and service account.
const Release = "memkiller"

// AgentSelector is the label selector of the agent's pods.
const AgentSelector = "app.kubernetes.io/name=memkiller"

// The node's folders that the agent has at /run/memkiller and /var/lib/memkiller.
const (
	AgentRunDir   = "/run/memkiller-kubernetes"
	AgentStateDir = "/var/lib/memkiller-kubernetes"
)

// imported holds the clients of the clusters that have this run's image.
var imported sync.Map

// InstallChart installs this run's chart and image with some values, or upgrades the release to
// them. It does not wait for the agent. An agent sees all the node's pods, so it needs rig.Exclusive.
func (c *Cluster) InstallChart(values string) {
	c.s.T().Helper()
	if _, done := imported.Load(c.api); !done {
		c.ImportImage(rig.Uploaded("image.tar"))
		imported.Store(c.api, true)
	}
	c.hasChart = true
	// Fetching and parsing the API's schema would take most of the time.
	c.Helm("upgrade", "--install", "--reset-values", "--disable-openapi-validation", Release, rig.Uploaded("chart"),
		"--values", c.s.WriteFile("values.yaml", values))
}

// removeChart removes what outlives the namespace: the objects of the whole cluster, and the agent's state on the node.
func (c *Cluster) removeChart() {
	for _, collection := range []string{
		"rbac.authorization.k8s.io/v1/clusterrolebindings", "rbac.authorization.k8s.io/v1/clusterroles", "scheduling.k8s.io/v1/priorityclasses",
		"admissionregistration.k8s.io/v1/validatingadmissionpolicybindings", "admissionregistration.k8s.io/v1/validatingadmissionpolicies",
	} {
		c.s.Must(c.Do(Request{Method: http.MethodDelete, Path: "/apis/" + collection + "?fieldSelector=metadata.name%3D" + Release + "." + c.Namespace}, nil))
	}
	c.s.Must(os.RemoveAll(AgentRunDir))
	c.s.Must(os.RemoveAll(AgentStateDir))
}
