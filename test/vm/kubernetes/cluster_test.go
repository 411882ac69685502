//go:build guest

package kubernetes

import (
	"testing"

	"github.com/memkiller/memkiller/test/vm/cluster"
	"github.com/memkiller/memkiller/test/vm/rig"
)

// This runs no agent. If it fails, the fault is in the cluster.
func TestClusterRunsASidekiqPod(t *testing.T) {
	s := rig.Exclusive(t) // A parallel test would run after all the others.
	c := cluster.New(s)
	app := s.NewApp(rig.Options{})
	pod := c.Deploy(app, cluster.Workload{MemoryLimit: "250Mi"})[0].Metadata.Name

	job := app.Enqueue("SmokeJob")
	if pid := job.WaitDoneOnce().PID; pid != 1 {
		t.Errorf("Sidekiq has pid %d in its pod, want 1", pid)
	}
	s.Contains(c.Kubectl("logs", pod), "jid="+job.JID, cluster.RedisURL)

	// The API answers a pod at the address, and with the certificate and token, that in-cluster clients use.
	s.Contains(c.Kubectl("exec", pod, "--", "sh", "-c", `cd /var/run/secrets/kubernetes.io/serviceaccount &&
		curl -sS --cacert ca.crt -H "Authorization: Bearer $(cat token)" -H 'Content-Type: application/json' -d '{}' \
			https://$KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT/apis/authentication.k8s.io/v1/selfsubjectreviews`),
		"system:serviceaccount:"+c.Namespace+":default", "authentication.kubernetes.io/node-name")
}
