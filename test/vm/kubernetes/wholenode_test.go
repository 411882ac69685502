//go:build guest

package kubernetes

import (
	"fmt"
	"testing"
	"time"

	"github.com/memkiller/memkiller/test/vm/cluster"
	"github.com/memkiller/memkiller/test/vm/rig"
)

// This measures, and asserts no size. The name of its file makes it run last, as it ends the cluster.
func TestFootprintOnAFullNode(t *testing.T) {
	const pods = 110
	k := install(t, "{}")
	k.StopAfterScenario()
	k.s.Deadline = 20 * time.Minute
	k.deploy(k.s.NewApp(rig.Options{}), cluster.Workload{})
	for n := range pods - 2 {
		k.Create(k.Path("v1", "pods"), fmt.Sprintf(`{metadata: {name: idle-%d, labels: {app: idle}}, spec: {hostNetwork: true, automountServiceAccountToken: false,
			enableServiceLinks: false, containers: [{name: main, image: %q, imagePullPolicy: Never}]}}`, n, cluster.BaseImage))
	}
	k.WaitReady("app=idle", pods-2)
	agent := k.agentPID()
	t.Logf("with %d running pods the agent has %s of RSS, %s of it anonymous", pods, rig.ProcessStatus(agent, "VmRSS"), rig.ProcessStatus(agent, "RssAnon"))
	k.s.Contains(k.exec("status"), "watching")
}
