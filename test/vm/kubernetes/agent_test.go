//go:build guest

package kubernetes

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/test/vm/cluster"
	"github.com/memkiller/memkiller/test/vm/rig"
)

// stage is a cluster with the chart installed.
type stage struct {
	*cluster.Cluster
	s *rig.Scenario
	t *testing.T
	// log holds the lines of all the agent's pods, whose files go with them.
	log   []rig.Line
	taken map[int]bool
}

func install(t *testing.T, values string) *stage {
	t.Helper()
	s := rig.Exclusive(t)
	k := &stage{Cluster: cluster.New(s), s: s, t: t, taken: map[int]bool{}}
	k.InstallChart(values)
	k.wait("started")
	return k
}

func (k *stage) lines(event string, conditions ...string) (found []int) {
	files, _ := filepath.Glob("/var/log/pods/" + k.Namespace + "_" + cluster.Release + "-*/*/*.log")
	for _, file := range files {
		text, _ := os.ReadFile(file)
		for framed := range strings.Lines(string(text)) {
			_, object, _ := strings.Cut(framed, " F ")
			if known := slices.ContainsFunc(k.log, func(l rig.Line) bool { return l.Message == object }); !known && strings.HasSuffix(object, "\n") {
				k.log = append(k.log, rig.ParseJSONLine(object))
			}
		}
	}
	for i, line := range k.log {
		if line.Has(append([]string{"event=" + event}, conditions...)...) {
			found = append(found, i)
		}
	}
	return found
}

// wait is rig.Agent.Wait.
func (k *stage) wait(event string, conditions ...string) {
	k.t.Helper()
	k.s.WaitFor(fmt.Sprintf("the agent to log %s %v", event, conditions), func() bool {
		for _, i := range k.lines(event, conditions...) {
			if !k.taken[i] {
				k.taken[i] = true
				return true
			}
		}
		return false
	})
}

func (k *stage) never(event string) {
	k.t.Helper()
	for _, i := range k.lines(event) {
		k.t.Errorf("unexpected: %s", k.log[i].Message)
	}
}

// exec runs a command in the agent's pod.
func (k *stage) exec(args ...string) string {
	k.t.Helper()
	output, _ := k.TryKubectl(append([]string{"exec", "daemonset/" + cluster.Release, "--", "memkiller"}, args...)...)
	return output
}

func (k *stage) agentPID() (pid int) {
	k.s.WaitFor("the agent's process", func() bool {
		pids, _ := process.All()
		i := slices.IndexFunc(pids, func(pid int) bool { return strings.Contains(rig.Title(pid), "--reload-on-change") })
		pid = pids[max(i, 0)]
		return i >= 0
	})
	return pid
}

// deploy returns the name of the app's one pod, once the agent watches it.
func (k *stage) deploy(app *rig.App, w cluster.Workload) string {
	k.t.Helper()
	pod := k.Deploy(app, w)[0].Metadata.Name
	k.wait("discovered", k.unit(pod))
	return pod
}

func (k *stage) name(pod string) string { return k.Namespace + "/" + pod + "/sidekiq" }

func (k *stage) unit(pod string) string { return "unit=" + k.name(pod) }

func hold(app *rig.App, class string) *rig.Job {
	job := app.Enqueue(class, rig.Block)
	job.Wait("blocked")
	return job
}
