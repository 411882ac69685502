package kubernetes

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/memkiller/memkiller/internal/appenv"
	"github.com/memkiller/memkiller/internal/cgroup"
	"github.com/memkiller/memkiller/internal/confined"
	"github.com/memkiller/memkiller/internal/process"
	"github.com/memkiller/memkiller/internal/proctree"
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	// longestBackoff is the most that kubelet waits before it starts a container again.
	longestBackoff = 5 * time.Minute
	maxSpec        = 4 << 20
)

// Inspect implements supervise.Supervisor.
func (s *Supervisor) Inspect(ctx context.Context, t *workload.Target, around *proctree.Surroundings, _ workload.Supervision) (workload.Supervision, error) {
	if t.Provisional {
		unknown := workload.Obstacle{Why: "its pod is not known", Fix: "the agent restarts it once the API server lists its pod"}
		return workload.Supervision{Instance: t.Container.ID, Replacement: workload.Replacement{Obstacle: unknown}}, nil
	}
	pod, err := s.podOf(ctx, t)
	if err != nil {
		return workload.Supervision{}, err
	}
	first, access := firstProcess(around.Tree), confined.Of(around.Worker)
	own := describe(pod, containerNameOf(t))
	if why := around.WhySharedUnder(first); why != "" && !own.Shared() {
		own.Obstacle = workload.Obstacle{Why: why, Fix: "give the worker a container of its own"}
	}
	own.Instance, own.Respawns = t.Container.ID, !own.Shared()
	own.Standby = workload.Offer(workload.Successor, s.whyNoSurge(pod))
	if spec, found := runtimeSpecOf(first, t.Container.ID); found {
		own.Start.Commands, own.Start.Environment = [][]string{spec.Args}, spec.Env
	}
	if own.LongestSuspension != 0 {
		own.Warnings = append(own.Warnings, quietProbeWarnings(access, own.Start.Environment)...)
	}
	if first == nil || !around.Holds(first.PID) {
		own.Start.Commands = nil
	}
	if memory, err := cgroup.ReadMemory(t.Cgroup); err == nil {
		own.MemoryMax = memory.Max
	}
	own.Output, own.Resolve = workload.Output{File: logOf(t.Container.ID), Framed: true}, resolverOf(access)
	return own, nil
}

// describe has what the pod itself says.
func describe(pod *core.Pod, container string) workload.Supervision {
	annotations := maps.Clone(pod.Annotations)
	delete(annotations, ownerAnnotation)
	s := workload.Supervision{
		Replacement: workload.Replacement{StartDelay: longestBackoff},
		Stop:        workload.StopRule{Advice: "set terminationGracePeriodSeconds: %.0f in its pod", Subprocesses: workload.EndsLeftovers},
		Start:       workload.StartRule{EnvironmentSource: "the container's environment"},
		OwnSettings: supervise.SettingsIn(annotations, settingPrefix, "annotation"),
	}
	if seconds := pod.Spec.TerminationGracePeriodSeconds; seconds != nil {
		s.Stop.Timeout = max(time.Duration(*seconds)*time.Second, time.Millisecond)
	}

	policy := "Never" // of an init container, or of one for debugging
	for i, c := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		if c.Name != container {
			continue
		}
		if c.RestartPolicy != nil {
			policy = string(*c.RestartPolicy)
		} else if i < len(pod.Spec.Containers) {
			policy = string(pod.Spec.RestartPolicy)
		}
		s.Start.Commands = [][]string{slices.Concat(c.Command, c.Args)}
		// A hook may stop the worker in a way of its own.
		if c.Lifecycle == nil {
			s.Stop.Signal, s.Stop.FirstOnly = syscall.SIGTERM, true
		}
		if c.ImagePullPolicy == core.PullAlways {
			s.Warnings = append(s.Warnings, workload.Warning{
				Check:   "image_pull",
				Minor:   true,
				Problem: "its imagePullPolicy is Always, so a restart in place waits for the registry, and may start newer code",
				Fix:     "give its image a tag that never moves, and set imagePullPolicy: IfNotPresent",
			})
		}
		s.RunsChecks = slices.ContainsFunc([]*core.Probe{c.LivenessProbe, c.ReadinessProbe}, func(p *core.Probe) bool { return p != nil && p.Exec != nil })
		if probe := c.LivenessProbe; probe != nil {
			s.LongestSuspension = supervise.TimeToFail(time.Duration(probe.PeriodSeconds)*time.Second, time.Duration(probe.TimeoutSeconds)*time.Second, int(probe.FailureThreshold))
		}
	}
	const fix = "run it in a Deployment or a StatefulSet"
	switch owner := meta.GetControllerOf(pod); {
	case owner != nil && owner.Kind == "Job":
		s.Obstacle = workload.Obstacle{Why: "its pod belongs to a Job, which its exit would complete", Fix: fix}
	case policy != string(core.RestartPolicyAlways):
		s.Obstacle = workload.Obstacle{Why: "its restartPolicy is " + policy, Fix: fix}
	}
	return s
}

// quietProbeWarnings is for a container with a liveness probe. sidekiq_alive fails that once its worker has been quiet for three minutes.
func quietProbeWarnings(worker confined.Access, environment []string) []workload.Warning {
	const variable = "SIDEKIQ_ALIVE_QUIET_TIMEOUT"
	lock, _ := worker.ReadFile("Gemfile.lock", maxSpec) // without it, no gem is known
	if !bytes.Contains(lock, []byte("\n    sidekiq_alive (")) || appenv.Environ(environment, "")[variable].Value != "" {
		return nil
	}
	return []workload.Warning{{
		Check:   "liveness_probe",
		Problem: "sidekiq_alive fails its liveness probe after about three minutes of a drain, and kubelet then cuts its jobs short",
		Fix:     "give its container the variable " + variable + "=7200",
	}}
}

// firstProcess is the oldest of a container's, since that need not be pid 1 where a pod shares its pids.
func firstProcess(tree proctree.Tree) (first *workload.Process) {
	for _, p := range tree.Sorted() {
		if tree[p.Parent] == nil && (first == nil || p.Started < first.Started) {
			first = p
		}
	}
	return first
}

type runtimeSpec struct{ Args, Env []string }

// runtimeSpecOf reads what the runtime has started a container with. Only that has the image's own command, and
// the variables from Secrets and ConfigMaps, which a worker's title wipes from its process.
func runtimeSpecOf(first *workload.Process, id string) (runtimeSpec, bool) {
	if first == nil {
		return runtimeSpec{}, false
	}
	monitor := confined.Access{PID: first.Parent}
	// containerd's shim runs in the bundle of the pod's sandbox, beside those of its containers. CRI-O's conmon is given the bundle.
	dir, _ := monitor.Dir() // a monitor that is gone has none
	bundle := path.Join(path.Dir(dir), id)
	args, _ := process.Args(monitor.PID)
	if i := slices.IndexFunc(args, func(arg string) bool { return arg == "-b" || arg == "--bundle" }); i >= 0 && i+1 < len(args) && strings.Contains(args[i+1], id) {
		bundle = args[i+1]
	}
	var config struct{ Process runtimeSpec }
	text, err := monitor.ReadFile(bundle+"/config.json", maxSpec)
	found := err == nil && json.Unmarshal(text, &config) == nil && len(config.Process.Args) > 0
	return config.Process, found
}
