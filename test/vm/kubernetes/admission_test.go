//go:build guest

package kubernetes

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/memkiller/memkiller/test/vm/cluster"
	"github.com/memkiller/memkiller/test/vm/rig"
)

const (
	otherNode = "only the pods of its own node"
	surge     = `{"metadata": {"labels": {"pod-template-hash": null, "memkiller/surged": "true"}, "annotations": {"memkiller/surge-hash": "abc"},
		"ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "jobs", "uid": "1"}]}, "spec": {"activeDeadlineSeconds": 3600}}`
)

// The test calls the API with the agent's own token. Each call is a dry run, which admission checks like any other.
func TestAdmissionConfinesTheAgentToSurgesOnItsNode(t *testing.T) {
	s := rig.Exclusive(t)
	c := cluster.New(s)
	c.InstallChart("surge: {enabled: true}")
	var agents []cluster.Pod
	s.WaitFor("the agent's pod to be bound to the node", func() bool {
		agents = c.Pods(cluster.AgentSelector)
		return len(agents) == 1 && agents[0].Spec.NodeName != ""
	})
	bound := token(s, c, fmt.Sprintf("{boundObjectRef: {apiVersion: v1, kind: Pod, name: %s}}", agents[0].Metadata.Name))
	unbound := token(s, c, "{}")

	for name, fields := range map[string][2]string{
		"own":            {cluster.NodeName, "{app: jobs, pod-template-hash: abc}"},
		"own-surged":     {cluster.NodeName, "{app: jobs, memkiller/surged: 'true'}"},
		"own-bare":       {cluster.NodeName, "{}"},
		"foreign":        {"imaginary", "{app: jobs, pod-template-hash: abc}"},
		"foreign-surged": {"imaginary", "{app: jobs, memkiller/surged: 'true'}"},
		"unscheduled":    {"", "{app: jobs, memkiller/surged: 'true'}"},
	} {
		// No node has the selector's label, so none of these pods costs the guest a container.
		c.Create(c.Path("v1", "pods"), fmt.Sprintf(`{metadata: {name: %s, labels: %s},
			spec: {nodeName: %q, nodeSelector: {runs: nowhere}, containers: [{name: main, image: %q}]}}`, name, fields[1], fields[0], cluster.BaseImage))
	}
	try := func(token, pod, patch string) error {
		method := http.MethodPatch
		if patch == "" {
			method = http.MethodDelete
		}
		return c.Do(cluster.Request{Method: method, Path: c.Path("v1", "pods/"+pod+"?dryRun=All"), Body: patch, Token: token,
			ContentType: "application/strategic-merge-patch+json"}, nil)
	}
	s.WaitFor("the admission policy to be in force", func() bool {
		err := try(bound, "foreign", surge)
		return err != nil && strings.Contains(err.Error(), "ValidatingAdmissionPolicy")
	})

	for _, test := range []struct{ what, token, pod, patch, refusal string }{
		{"surge a pod", bound, "own", surge, ""},
		{"surge a pod with no labels", bound, "own-bare", surge, ""},
		{"undo a surge", bound, "own-surged", `{"metadata": {"labels": {"pod-template-hash": "abc", "memkiller/surged": null}}}`, ""},
		{"delete a surged pod", bound, "own-surged", "", ""},
		{"change anything as someone else", "", "foreign", `{"metadata": {"labels": {"app": "web"}}}`, ""},

		{"surge on another node", bound, "foreign", surge, otherNode},
		{"delete on another node", bound, "foreign-surged", "", otherNode},
		{"delete a pod with no node", bound, "unscheduled", "", otherNode},
		{"surge with a token of no node", unbound, "own", surge, otherNode},
		{"delete with a token of no node", unbound, "unscheduled", "", otherNode},
		{"delete a pod that is not surged", bound, "own", "", "delete only pods with the label"},
		{"delete a pod with no labels", bound, "own-bare", "", "delete only pods with the label"},
		{"change a label", bound, "own", `{"metadata": {"labels": {"app": "web"}}}`, "only the labels"},
		{"add a label", bound, "own-bare", `{"metadata": {"labels": {"app": "web"}}}`, "only the labels"},
		{"remove all labels", bound, "own", `{"metadata": {"labels": null}}`, "only the labels"},
		{"add an annotation", bound, "own", `{"metadata": {"annotations": {"memkiller/soft_limit": "1GiB"}}}`, "only the annotations"},
		{"add a finalizer", bound, "own", `{"metadata": {"finalizers": ["example.org/hold"]}}`, "no metadata but"},
		{"change the image", bound, "own", `{"spec": {"containers": [{"name": "main", "image": "localhost/other"}]}}`, "nothing in the spec"},
	} {
		err := try(test.token, test.pod, test.patch)
		if (err == nil) != (test.refusal == "") || err != nil && !strings.Contains(err.Error(), test.refusal) {
			t.Errorf("%s: got %v, want the refusal %q", test.what, err, test.refusal)
		}
	}
}

// token asks for a token of the agent's service account, as the kubelet does.
func token(s *rig.Scenario, c *cluster.Cluster, spec string) string {
	var answer struct{ Status struct{ Token string } }
	s.Must(c.Do(cluster.Request{Method: http.MethodPost, Path: c.Path("v1", "serviceaccounts/"+cluster.Release+"/token"), Body: "spec: " + spec}, &answer))
	return answer.Status.Token
}
