//go:build guest

package kubernetes

import (
	"maps"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/memkiller/memkiller/test/vm/cluster"
	"github.com/memkiller/memkiller/test/vm/rig"
)

const withSurge = "surge: {enabled: true}"

var surging = map[string]string{"memkiller/soft_limit": "80MiB", "memkiller/grace_time": "1s", "memkiller/standby": "auto"}

// waitNoOrphan waits until the app has one pod, which its ReplicaSet owns, and returns its name.
func (k *stage) waitNoOrphan(app *rig.App) (name string) {
	k.t.Helper()
	k.s.WaitFor("one pod, owned by its ReplicaSet alone", func() bool {
		pods := k.Pods(cluster.Selector(app))
		if len(pods) != 1 || !pods[0].Ready() {
			return false
		}
		name = pods[0].Metadata.Name
		owners := pods[0].Metadata.OwnerReferences
		return len(owners) == 1 && owners[0].Kind == "ReplicaSet" && pods[0].Metadata.Labels["memkiller/surged"] == ""
	})
	return name
}

func TestASurgeCostsTheJobsNothing(t *testing.T) {
	k := install(t, withSurge)
	app := k.s.NewApp(rig.Options{Args: "-t 2", BootDelay: 10 * time.Second})
	old := k.deploy(app, cluster.Workload{Annotations: surging})
	long := app.Enqueue("BackupJob", rig.Sleep(90*time.Second))
	long.Wait("start")
	app.Enqueue("LeakJob", rig.Grow(64))

	var waits []time.Duration
	for len(k.lines("restarted")) == 0 {
		if len(k.lines("standby", "severity=WARN")) > 0 || len(waits) == 600 {
			t.Fatalf("after %d new jobs the pod has not been replaced", len(waits))
		}
		enqueued := time.Now()
		waits = append(waits, app.Enqueue("TimedJob").Wait("start").Time().Sub(enqueued))
		time.Sleep(250 * time.Millisecond)
	}
	replacement := k.waitNoOrphan(app)
	k.wait("restarted", "message~has been replaced by "+k.Namespace+"/"+replacement, "jobs~"+long.JID)
	// One of the short jobs may have been running too when the drain began.
	if closing := k.log[k.lines("restarted")[0]]; !closing.Has("message~; 1 job finished") && !closing.Has("message~; 2 jobs finished") {
		t.Errorf("not all of its jobs have finished: %s", closing.Message)
	}
	if long.WaitDoneOnce().Host != old || k.Boots(app) != 2 {
		t.Errorf("the long job has not finished in its pod, or there were %d boots", k.Boots(app))
	}
	t.Logf("the longest wait of %d new jobs was %v", len(waits), slices.Max(waits).Round(time.Millisecond))
}

func TestASurgeFallsBackAndLeavesNoOrphan(t *testing.T) {
	k := install(t, withSurge)
	recreated, lone := k.s.NewApp(rig.Options{Name: "recreated"}), k.s.NewApp(rig.Options{Name: "lone"})
	first := k.deploy(recreated, cluster.Workload{Annotations: surging, Strategy: "Recreate"})
	oneANode := []any{map[string]any{"topologyKey": "kubernetes.io/hostname", "labelSelector": map[string]any{"matchLabels": map[string]string{"app": "lone"}}}}
	second := k.deploy(lone, cluster.Workload{Annotations: surging, PodSpec: map[string]any{
		"affinity": map[string]any{"podAntiAffinity": map[string]any{"requiredDuringSchedulingIgnoredDuringExecution": oneANode}},
	}})

	recreated.Enqueue("LeakJob", rig.Grow(64))
	k.wait("standby", k.unit(first), "message~the strategy of Deployment recreated is Recreate")
	k.wait("restarted", k.unit(first), "message~is ready again")

	lone.Enqueue("LeakJob", rig.Grow(64))
	k.wait("standby", k.unit(second), "message~cannot be scheduled")
	k.wait("restarted", k.unit(second), "message~is ready again")
	if pod := k.waitNoOrphan(lone); pod != second {
		t.Errorf("%s has not been taken back", second)
	}
}

func TestNoOrphanSurvivesTheAgentsDeathOrARollout(t *testing.T) {
	k := install(t, withSurge)
	app := k.s.NewApp(rig.Options{Args: "-t 2"})
	k.deploy(app, cluster.Workload{Annotations: surging})
	drain := func() (*rig.Job, string) {
		job := app.Enqueue("ReportJob", rig.Grow(64), rig.Block)
		pod := job.Wait("blocked").Host
		k.wait("limit_exceeded", k.unit(pod))
		k.s.WaitFor("the pod to have a deadline", func() bool {
			surged := k.Pods("memkiller/surged")
			return len(surged) == 1 && surged[0].Spec.ActiveDeadlineSeconds > 3600
		})
		return job, pod
	}

	report, pod := drain()
	k.s.Must(syscall.Kill(k.agentPID(), syscall.SIGKILL))
	k.Kubectl("rollout", "restart", "deployment/jobs")
	k.wait("resumed_drain")
	k.WaitBoots(app, 3)
	report.Release()
	k.wait("restarted", k.unit(pod), "message~has been replaced by")
	k.wait("discovered", k.unit(k.waitNoOrphan(app)))
	report.WaitDoneOnce()

	// This agent also loses its record.
	export, pod := drain()
	agent := k.agentPID()
	k.s.Must(syscall.Kill(agent, syscall.SIGSTOP))
	k.s.Must(os.RemoveAll(cluster.AgentRunDir + "/state"))
	k.s.Must(syscall.Kill(agent, syscall.SIGKILL))
	k.s.WaitFor("the pod to be deleted", func() bool {
		return !slices.ContainsFunc(k.Pods(""), func(p cluster.Pod) bool { return p.Metadata.Name == pod })
	})
	export.Release()
	export.Wait("done")
	k.waitNoOrphan(app)
}

// The pod's deletion sends TERM to tini. The shell dies of it, and the kernel then kills the worker.
func TestASurgedPodIsNotDeletedWhileItsWorkerHoldsAJob(t *testing.T) {
	k := install(t, withSurge)
	app := k.s.NewApp(rig.Options{Args: "-t 15"})
	annotations := maps.Clone(surging)
	annotations["memkiller/shutdown_wait"] = "20s"
	pod := k.deploy(app, cluster.Workload{Annotations: annotations, Container: map[string]any{
		"command": []string{"/usr/bin/tini", "--", "/usr/bin/sh", "-c", app.Command + "; true"},
	}})
	backup := app.Enqueue("BackupJob", rig.Once(rig.Grow(64)), rig.Block)
	k.wait("limit_exceeded", k.unit(pod))
	node := k.Pods("memkiller/surged")[0].Spec.NodeName
	if output, status := k.TryKubectl("drain", node, "--dry-run=client", "--pod-selector=memkiller/surged"); status != 0 {
		t.Errorf("its node cannot be drained: %s", output)
	}

	k.wait("restarted", k.unit(pod))
	if closing := k.log[k.lines("restarted")[0]]; !closing.Has("message~1 job cut short and requeued", "ended_by=") || len(k.lines("requeue")) > 0 {
		t.Errorf("the worker has not pushed its job back: %s", closing.Message)
	}
	backup.Release()
	backup.Wait("done")
	k.waitNoOrphan(app)
}
