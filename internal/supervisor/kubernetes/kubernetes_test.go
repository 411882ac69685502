package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/memkiller/memkiller/internal/confined"
)

func TestAPodIsLocatedUnderEachRuntimeAndDriver(t *testing.T) {
	const uid = "0b1c2d3e-aaaa-bbbb-cccc-0123456789ab"
	id := strings.Repeat("ab", 32)
	fill := strings.NewReplacer("U_ID", strings.ReplaceAll(uid, "-", "_"), "UID", uid, "ID", id).Replace
	for path, below := range map[string]string{
		"/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podU_ID.slice/cri-containerd-ID.scope": "",
		"/kubepods.slice/kubepods-podU_ID.slice/crio-ID.scope/container":                                    "",
		"/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-podU_ID.slice/cri-containerd-ID.scope":      "/init.scope",
		"/kubepods.slice/kubepods-podU_ID.slice/docker-ID.scope":                                            "",
		"/kubepods/besteffort/podUID/ID":                                                                    "/kubepods/podUID/ID",
		"/kubepods/podUID/crio-ID":                                                                          "",
		"/kubelet/kubepods/burstable/podUID/ID":                                                             "",
	} {
		if own, pod, container, _ := locate(fill(path + below)); own != fill(path) || pod != uid || container != id {
			t.Errorf("%s: got %s, %s and %s", path, own, pod, container)
		}
	}
	for _, path := range []string{
		"/kubepods.slice/kubepods-podU_ID.slice/crio-conmon-ID.scope", "/kubepods/podUID", "/system.slice/docker-ID.scope",
		"/user.slice/user-1000.slice/user@1000.service/kubepods.slice/kubepods-podU_ID.slice/cri-containerd-ID.scope",
	} {
		if own, _, _, found := locate(fill(path)); found {
			t.Errorf("%s is taken for the container %s", path, own)
		}
	}
}

func podFrom(t *testing.T, text string) *core.Pod {
	t.Helper()
	pod := new(core.Pod)
	if err := yaml.UnmarshalStrict([]byte(text), pod); err != nil {
		t.Fatal(err)
	}
	return pod
}

func TestOnlyAContainerThatComesBackIsRestarted(t *testing.T) {
	for text, want := range map[string]string{
		`spec: {restartPolicy: Always, containers: [{name: c}]}`:                                                                 "",
		`spec: {restartPolicy: Always, initContainers: [{name: c, restartPolicy: Always}]}`:                                      "",
		`spec: {restartPolicy: Always, initContainers: [{name: c}]}`:                                                             "its restartPolicy is Never",
		`spec: {restartPolicy: Always, containers: [{name: c, restartPolicy: Never}]}`:                                           "its restartPolicy is Never",
		`spec: {restartPolicy: OnFailure, containers: [{name: c}]}`:                                                              "its restartPolicy is OnFailure",
		`{metadata: {ownerReferences: [{kind: Job, controller: true}]}, spec: {restartPolicy: Always, containers: [{name: c}]}}`: "its pod belongs to a Job, which its exit would complete",
	} {
		cached, _ := essentials(podFrom(t, text))
		if got := describe(cached.(*core.Pod), "c"); got.Obstacle.Why != want {
			t.Errorf("%s: got %q", text, got.Obstacle.Why)
		}
	}
}

func TestAWorkloadKeepsItsNameThroughRolloutsAndSurges(t *testing.T) {
	for metadata, want := range map[string]string{
		`name: jobs-7d-x, generateName: jobs-7d-, labels: {pod-template-hash: 7d}`: "shop/jobs/c",
		`name: jobs-9f-y, generateName: jobs-9f-, labels: {memkiller/surged: 9f}`:  "shop/jobs/c",
		`name: jobs-0, generateName: jobs-`:                                        "shop/jobs/c",
		`name: bare`:                                                               "shop/bare/c",
	} {
		if got := targetOf(podFrom(t, "metadata: {namespace: shop, "+metadata+"}"), "c").Workload(); got != want {
			t.Errorf("%s: got %s", metadata, got)
		}
	}
}

type roster struct {
	beats bool
	err   error
}

func (r roster) HasWorkerOn(context.Context, string) (bool, error) { return r.beats, r.err }

func TestAReplacementTakesWorkOnlyByEvidence(t *testing.T) {
	silent := roster{err: errors.New("no answer")}
	for _, c := range []struct {
		condition core.PodConditionType
		status    core.ConditionStatus
		age       time.Duration
		probed    bool
		roster    roster
		want      string
	}{
		{core.PodReady, core.ConditionTrue, time.Hour, true, roster{}, "false <nil>"},
		{core.PodReady, core.ConditionTrue, 0, false, roster{beats: true}, "true <nil>"},
		{core.PodReady, core.ConditionFalse, 0, true, roster{beats: true}, "false <nil>"},
		{core.PodReady, core.ConditionTrue, 0, false, silent, "false <nil>"},
		{core.PodReady, core.ConditionTrue, 0, true, silent, "true <nil>"},
		{core.PodReady, core.ConditionTrue, time.Hour, false, silent, "true <nil>"},
		{core.PodScheduled, core.ConditionFalse, 0, false, silent, "false <nil>"},
		{core.PodScheduled, core.ConditionFalse, time.Hour, false, silent, "false its replacement new cannot be scheduled: "},
	} {
		pod := podFrom(t, "{metadata: {name: new}, spec: {containers: [{name: c}]}}")
		pod.Status.Conditions = []core.PodCondition{{Type: c.condition, Status: c.status, LastTransitionTime: meta.NewTime(time.Now().Add(-c.age))}}
		if c.probed {
			pod.Spec.Containers[0].ReadinessProbe = &core.Probe{}
		}
		ready, err := takesWork(t.Context(), pod, "c", c.roster)
		if got := fmt.Sprint(ready, err); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestOnlyAProbeThatRunsACommandNeedsMemory(t *testing.T) {
	for probe, want := range map[string]bool{
		"livenessProbe: {exec: {command: [pgrep, ruby]}}": true, "readinessProbe: {exec: {command: [cat, started]}}": true,
		"livenessProbe: {httpGet: {port: 7433}}": false, "startupProbe: {exec: {command: [cat, started]}}": false,
	} {
		cached, _ := essentials(podFrom(t, "spec: {containers: [{name: w, "+probe+"}]}"))
		if got := describe(cached.(*core.Pod), "w").RunsChecks; got != want {
			t.Errorf("%s: got %t", probe, got)
		}
	}
}

func TestWhatCanSpoilARestartInPlaceIsKeptAndNamed(t *testing.T) {
	cached, _ := essentials(podFrom(t, "spec: {containers: [{name: w, imagePullPolicy: Always, livenessProbe: {periodSeconds: 10, timeoutSeconds: 1, failureThreshold: 3}}]}"))
	got := describe(cached.(*core.Pod), "w")
	if got.LongestSuspension != 21*time.Second || !strings.Contains(fmt.Sprint(got.Warnings), "imagePullPolicy is Always") {
		t.Errorf("got %+v", got)
	}

	t.Chdir(t.TempDir())
	if err := os.WriteFile("Gemfile.lock", []byte("GEM\n  specs:\n    sidekiq_alive (2.4.0)\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if len(quietProbeWarnings(confined.Self(), nil)) != 1 || quietProbeWarnings(confined.Self(), []string{"SIDEKIQ_ALIVE_QUIET_TIMEOUT=7200"}) != nil {
		t.Error("sidekiq_alive's timeout is not judged by its variable")
	}
}
