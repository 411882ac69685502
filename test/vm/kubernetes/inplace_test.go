//go:build guest

package kubernetes

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/memkiller/memkiller/test/vm/cluster"
	"github.com/memkiller/memkiller/test/vm/rig"
)

func TestWithNoValuesALeakCostsNoJob(t *testing.T) {
	k := install(t, "{}")
	// A long title wipes the variables from the process.
	app := k.s.NewApp(rig.Options{Initializer: `Process.setproctitle("x" * 1000)`})
	pod := k.deploy(app, cluster.Workload{MemoryLimit: "250Mi", Annotations: map[string]string{"memkiller/grace_tim": "5m"}})
	k.wait("warning", "message~did you mean memkiller/grace_time?")

	jobs := []*rig.Job{hold(app, "ReportJob"), hold(app, "ExportJob"), app.Enqueue("LeakJob", rig.LeakSteadily)}
	k.wait("limit_exceeded", "reason=oom_guard", "running_jobs_source=log+redis", "running_jobs~"+jobs[2].JID, "workload="+k.Namespace+"/jobs/sidekiq")
	k.wait("drained")
	for _, job := range jobs {
		job.Release()
		job.Wait("done")
	}
	k.wait("restarted", "message~3 jobs cut short and requeued")
	status := k.WaitReady(cluster.Selector(app), 1)[0].Status.ContainerStatuses[0]
	if ended := status.LastState["terminated"]; status.RestartCount != 1 || ended.Reason == "OOMKilled" {
		t.Errorf("the container has %+v", status)
	}
	k.s.Contains(k.Kubectl("describe", "pod", pod), "LimitExceeded", "memory limit of 250 MiB", "running ReportJob, ExportJob, LeakJob", "Restarted")
	for command, want := range map[string]string{
		"status": k.name(pod), "history": "3 requeued", "doctor": "its Redis answers", "blame --for 2s " + k.name(pod): k.name(pod),
	} {
		output := k.exec(strings.Fields(command)...)
		k.s.Contains(output, want)
		t.Logf("memkiller %s:\n%s", command, output)
	}
	var metrics string
	k.s.Must(k.Get(k.Path("v1", "pods/"+k.WaitReady(cluster.AgentSelector, 1)[0].Metadata.Name+":9471/proxy/metrics"), &metrics))
	k.s.Contains(metrics, `memkiller_polling 0`, `workload="`+k.Namespace+`/jobs/sidekiq"`)

	// kubelet backs off from a container that exits again so soon.
	for len(k.lines("start_delayed")) == 0 && len(k.lines("restarted")) < 5 {
		k.s.Contains(k.exec("restart", k.name(pod)), "Restarted "+k.name(pod))
	}
	k.wait("start_delayed", "message~CrashLoopBackOff")
	k.never("restart_failed")
	k.never("oom_kill")
}

func TestWithNoValuesABurstCostsNoJobAndOnlyItsCauseIsParked(t *testing.T) {
	k := install(t, "{}")
	k.s.Deadline = 5 * time.Minute // kubelet backs off.
	app := k.s.NewApp(rig.Options{Args: "-c 5"})
	k.deploy(app, cluster.Workload{MemoryLimit: "300Mi"})

	bystanders := []*rig.Job{hold(app, "ReportJob"), hold(app, "MailJob")}
	export := app.Enqueue("ExportJob", rig.Grow(400))
	k.wait("restarted", "reason=oom_guard", "message~3 jobs cut short and requeued")
	k.wait("poison_job", "jid="+export.JID, "dead=true")
	for _, job := range bystanders {
		job.Release()
		job.Wait("done")
	}
	if dead := k.s.DeadJobs(); len(dead) != 1 || dead[export.JID] == "" || export.Count("start") != 2 {
		t.Errorf("after %d starts the dead set holds %v", export.Count("start"), dead)
	}
	k.never("oom_kill")
}

func TestPodsThatWouldNotComeBackAreOnlyReported(t *testing.T) {
	k := install(t, "policy: {defaults: {hard_limit: 80MiB}}")
	batch, gitLab := k.s.NewApp(rig.Options{Name: "batch"}), k.s.NewApp(rig.Options{Name: "gitlab"})
	template := k.PodTemplate(batch, cluster.Workload{PodSpec: map[string]any{"restartPolicy": "Never"}})
	k.Create(k.Path("batch/v1", "jobs"), "{metadata: {name: batch}, spec: {template: "+template+"}}")
	k.deploy(gitLab, cluster.Workload{Env: []string{"ENABLE_SIDEKIQ_CLUSTER=1", "SIDEKIQ_MEMORY_KILLER_MAX_RSS=2000000"}})
	k.wait("warning", "unit~/batch-", "message~its pod belongs to a Job")
	k.wait("warning", "unit~/gitlab-", "message~GitLab's own watchdog is on")
	for _, app := range []*rig.App{batch, gitLab} {
		app.Enqueue("LeakJob", rig.Grow(64))
		k.wait("limit_exceeded", "unit~/"+cluster.Name(app)+"-", "dry_run=true")
	}
	k.never("signal")
}

func TestADrainOutlastsTheAPIServerAndARolloutOfTheAgent(t *testing.T) {
	k := install(t, "{}")
	app := k.s.NewApp(rig.Options{})
	pod := k.deploy(app, cluster.Workload{Labels: map[string]string{"tier": "jobs"}})
	agent := k.agentPID()
	k.InstallChart(fmt.Sprintf("policy: {rules: [{name: jobs, pods: [%s/jobs-*], labels: {tier: jobs}, hard_limit: 80MiB, shutdown_wait: 10m}]}", k.Namespace))
	k.wait("policy", "message~jobs: restart Sidekiq in pod")
	if k.agentPID() != agent {
		t.Error("a change of the policy has restarted the agent")
	}

	report := app.Enqueue("ReportJob", rig.Grow(64), rig.Block)
	k.wait("limit_exceeded", k.unit(pod))
	k.Kubectl("rollout", "restart", "daemonset/"+cluster.Release)
	k.wait("resumed_drain")
	k.WaitReady(cluster.AgentSelector, 1)
	report.Release()
	k.wait("restarted", "message~1 job finished")
	report.WaitDoneOnce()

	k.StopAPIServer()
	export := app.Enqueue("ExportJob", rig.Grow(64), rig.Block)
	k.wait("limit_exceeded", "running_jobs~"+export.JID)
	export.Release()
	k.wait("restarted", "message~1 job finished")
	app.Enqueue("LaterJob").WaitDoneOnce()
	k.StartAPIServer()
	k.s.WaitFor("the Event that had to wait", func() bool { return strings.Contains(fmt.Sprint(k.Events()), "running ExportJob") })

	// A pause follows the workload to its next pod.
	k.exec("pause", k.name(pod))
	k.Kubectl("delete", "pod", pod, "--wait=false")
	k.wait("worker_ended", k.unit(pod))
	app.Enqueue("LeakJob", rig.Grow(64))
	k.wait("waiting", "message~the end of the pause")
}

// Another node is played by a Lease that the test holds.
func TestSoftRestartsOfAWorkloadTakeTurnsAcrossNodes(t *testing.T) {
	k := install(t, "policy: {defaults: {lease: {}, soft_limit: 80MiB, grace_time: 1s, shutdown_wait: 10m}}")
	app := k.s.NewApp(rig.Options{Initializer: `exit 3 if File.exist?("#{App::DIR}/broken")`})
	k.deploy(app, cluster.Workload{})
	leases := k.Path("coordination.k8s.io/v1", "leases")
	held := func() (names []string) {
		var list struct {
			Items []struct{ Metadata struct{ Name string } }
		}
		k.s.Must(k.Get(leases, &list))
		for _, lease := range list.Items {
			names = append(names, lease.Metadata.Name)
		}
		return names
	}

	report := app.Enqueue("ReportJob", rig.Grow(64), rig.Block)
	k.wait("lease", "held=true", "message~"+k.Namespace+"/jobs")
	lease := held()[0]
	report.Release()
	k.wait("restarted")
	k.s.WaitFor("the lease to be given back", func() bool { return len(held()) == 0 })

	k.Create(leases, fmt.Sprintf("{metadata: {name: %s}, spec: {holderIdentity: other-node, renewTime: %q}}", lease,
		time.Now().Add(time.Hour).UTC().Format("2006-01-02T15:04:05.000000Z")))
	k.s.WriteFile("broken", "")
	app.Enqueue("LeakJob", rig.Grow(64))
	k.wait("waiting", "message~the lease")
	k.wait("waiting", "message~the lease")
	k.s.Contains(k.exec("doctor"), "may keep Lease objects")
	if len(k.lines("limit_exceeded")) != 1 {
		t.Fatal("a restart has begun under another node's lease")
	}
	k.s.Must(k.Do(cluster.Request{Method: http.MethodDelete, Path: leases + "/" + lease}, nil))
	k.s.Deadline = 5 * time.Minute
	k.wait("restart_failed", "exit_status=3", "message~kubectl -n "+k.Namespace+" logs")
	if len(held()) != 1 {
		t.Error("the lease is free, though no replacement has come")
	}
}

func TestNoWorkerStaysQuietWhenNoAgentFollows(t *testing.T) {
	const policy = "policy: {defaults: {hard_limit: 80MiB, shutdown_wait: 1h}}\n"
	k := install(t, policy)
	app := k.s.NewApp(rig.Options{Args: "-t 2"})
	k.deploy(app, cluster.Workload{})

	report := app.Enqueue("ReportJob", rig.Grow(64), rig.Block)
	k.wait("limit_exceeded")
	k.InstallChart(policy + "image: {tag: missing, pullPolicy: Never}")
	k.s.WaitFor("the new agent's image to be missed", func() bool { return strings.Contains(fmt.Sprint(k.Events()), "ErrImageNeverPull") })
	report.Release()
	k.WaitBoots(app, 2)
	report.WaitDoneOnce()

	k.wait("restarted")
	export := app.Enqueue("ExportJob", rig.Once(rig.Grow(64)), rig.Block)
	k.wait("limit_exceeded")
	k.InstallChart(policy + "nodeSelector: {pool: none}")
	k.WaitBoots(app, 3)
	export.Release()
	export.Wait("done")
}
