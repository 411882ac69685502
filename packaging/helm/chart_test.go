//go:build chart

package helm

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/memkiller/memkiller/internal/kind/puma"
	"github.com/memkiller/memkiller/internal/kind/sidekiq"
	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/workload"
)

const (
	pod       = "DaemonSet spec template spec "
	container = pod + "containers 0 "

	readPods  = `{apiGroups: [""], resources: [pods], verbs: [get, list, watch]}, {apiGroups: [""], resources: [events], verbs: [create]}`
	surgePods = `{apiGroups: [""], resources: [pods], verbs: [patch, delete]}, {apiGroups: [apps], resources: [replicasets, deployments], verbs: [get]}`
	leases    = `{apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update, delete]}`
	account   = `[{kind: ServiceAccount, name: guard-memkiller, namespace: ops}]`
)

var defaultKinds = []string{"ClusterRole", "ClusterRoleBinding", "ConfigMap", "DaemonSet", "PriorityClass", "ServiceAccount"}

// privileges is all that the agent may do unless an option adds to it.
var privileges = map[string]string{
	pod + "hostPID":         "true",
	pod + "hostNetwork":     "null",
	pod + "hostIPC":         "null",
	pod + "securityContext": "null",
	pod + "initContainers":  "null",
	pod + "containers 1":    "null",
	container + "securityContext": `{runAsUser: 0, privileged: false, allowPrivilegeEscalation: false, readOnlyRootFilesystem: true,
		capabilities: {drop: [ALL], add: [BPF, PERFMON, KILL, SYS_PTRACE, DAC_OVERRIDE, SETUID, SETGID]},
		seccompProfile: {type: RuntimeDefault}, appArmorProfile: {type: Unconfined}, seLinuxOptions: {type: spc_t}}`,
	container + "volumeMounts": `[
		{name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true},
		{name: pod-logs, mountPath: /var/log/pods, readOnly: true},
		{name: container-logs, mountPath: /var/log/containers, readOnly: true},
		{name: run, mountPath: /run/memkiller},
		{name: state, mountPath: /var/lib/memkiller},
		{name: policy, mountPath: /etc/memkiller, readOnly: true}]`,
	pod + "volumes": `[
		{name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}},
		{name: pod-logs, hostPath: {path: /var/log/pods, type: Directory}},
		{name: container-logs, hostPath: {path: /var/log/containers, type: Directory}},
		{name: run, hostPath: {path: /run/memkiller-kubernetes, type: DirectoryOrCreate}},
		{name: state, hostPath: {path: /var/lib/memkiller-kubernetes, type: DirectoryOrCreate}},
		{name: policy, configMap: {name: guard-memkiller}}]`,
	container + "env 2":               "null",
	pod + "serviceAccountName":        "guard-memkiller",
	"ClusterRole rules":               "[" + readPods + "]",
	"ClusterRoleBinding roleRef name": "guard-memkiller.ops",
	"ClusterRoleBinding subjects":     account,
	pod + "priorityClassName":         "guard-memkiller.ops",
	"PriorityClass preemptionPolicy":  "Never",
}

func TestEachOptionGrantsOnlyWhatItNeeds(t *testing.T) {
	withLeases := map[string]string{"Role rules": "[" + leases + "]", "Role metadata namespace": "ops", "RoleBinding subjects": account}
	role := []string{"Role", "RoleBinding"}
	for name, test := range map[string]struct {
		values    string
		moreKinds []string
		changes   map[string]string
	}{
		"default":           {},
		"lease":             {values: "lease: {enabled: true}", moreKinds: role, changes: withLeases},
		"lease in defaults": {values: "policy: {defaults: {lease: {}}}", moreKinds: role, changes: withLeases},
		"lease in a rule":   {values: "policy: {rules: [{name: a, kind: puma}, {name: b, lease: {slots: 2}}]}", moreKinds: role, changes: withLeases},
		"lease off":         {values: "policy: {defaults: {lease: off}, rules: [{name: lease, lease: 'off'}]}"},
		"standby alone":     {values: "policy: {defaults: {standby: auto}}"},
		"surge": {
			values:    "surge: {enabled: true}",
			moreKinds: []string{"ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"},
			changes: map[string]string{
				"ClusterRole rules":                                           "[" + readPods + "," + surgePods + "]",
				container + "env 2":                                           `{name: MEMKILLER_SURGE, value: "true"}`,
				"ValidatingAdmissionPolicy metadata name":                     "guard-memkiller.ops",
				"ValidatingAdmissionPolicy spec failurePolicy":                "Fail",
				"ValidatingAdmissionPolicy spec matchConditions 0 expression": `request.userInfo.username == "system:serviceaccount:ops:guard-memkiller"`,
				"ValidatingAdmissionPolicyBinding spec":                       "{policyName: guard-memkiller.ops, validationActions: [Deny]}",
			},
		},
		"pod monitor": {
			values:    "podMonitor: {enabled: true, labels: {release: prometheus}}",
			moreKinds: []string{"PodMonitor"},
			changes: map[string]string{
				"PodMonitor metadata labels release":  "prometheus",
				"PodMonitor spec podMetricsEndpoints": "[{port: metrics, interval: 30s}]",
			},
		},
		"placement": {
			values: "{priorityClassName: high, nodeSelector: {pool: jobs}, imagePullSecrets: [{name: pull}], podLabels: {team: a}, podAnnotations: {note: b}}",
			changes: map[string]string{
				pod + "priorityClassName":                           "high",
				"PriorityClass preemptionPolicy":                    "null",
				pod + "nodeSelector":                                "{kubernetes.io/os: linux, pool: jobs}",
				pod + "imagePullSecrets":                            "[{name: pull}]",
				"DaemonSet spec template metadata labels team":      "a",
				"DaemonSet spec template metadata annotations note": "b",
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			objects := render(t, test.values)
			kinds := slices.Sorted(slices.Values(slices.Concat(defaultKinds, test.moreKinds)))
			if name == "placement" {
				kinds = slices.DeleteFunc(kinds, func(kind string) bool { return kind == "PriorityClass" })
			}
			if diff := cmp.Diff(kinds, slices.Sorted(maps.Keys(objects))); diff != "" {
				t.Errorf("kinds (-want +got):\n%s", diff)
			}
			wanted := maps.Clone(privileges)
			maps.Copy(wanted, test.changes)
			objects.expect(t, wanted)
			parsePolicy(t, objects)
		})
	}
}

func TestDefaultsRunOneAgentOnEveryLinuxNode(t *testing.T) {
	objects := render(t, "")
	objects.expect(t, map[string]string{
		"DaemonSet spec updateStrategy rollingUpdate":  "{maxUnavailable: 0, maxSurge: 1}",
		"DaemonSet spec template metadata annotations": `{prometheus.io/scrape: "true", prometheus.io/port: "9471"}`,
		pod + "tolerations":                            "[{operator: Exists}]",
		pod + "nodeSelector":                           "{kubernetes.io/os: linux}",
		pod + "terminationGracePeriodSeconds":          "120",
		container + "image":                            "localhost/memkiller:local",
		container + "args":                             `[run, --reload-on-change, --take-over, "--health-listen=:9472"]`,
		container + "ports":                            "[{name: health, containerPort: 9472}, {name: metrics, containerPort: 9471}]",
		container + "livenessProbe httpGet":            "{path: /healthz, port: health}",
		container + "readinessProbe httpGet":           "{path: /readyz, port: health}",
		container + "env": `[{name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}},
			{name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}]`,
	})
	if p := parsePolicy(t, objects); p.LogFormat != "json" || p.MetricsListen != ":9471" || !p.Rules[0].BuiltIn {
		t.Errorf("the default policy is %+v", p)
	}
}

func TestAChangeOfPolicyRestartsNoPod(t *testing.T) {
	before, after := render(t, ""), render(t, "policy: {defaults: {soft_limit: 1GiB, lease: {}}}")
	if diff := cmp.Diff(before["DaemonSet"], after["DaemonSet"]); diff != "" {
		t.Errorf("the DaemonSet changed:\n%s", diff)
	}
}

func TestThePortFollowsMetricsListen(t *testing.T) {
	const annotation = "DaemonSet spec template metadata annotations prometheus.io/port"
	render(t, "policy: {metrics_listen: ':9100'}").expect(t, map[string]string{container + "ports 1 containerPort": "9100", annotation: `"9100"`})
	render(t, "policy: {metrics_listen: off}").expect(t, map[string]string{container + "ports 1": "null", annotation: "null"})
}

// Helm reads every number as a float, and off as false.
func TestThePolicyMeansWhatItWouldInAFile(t *testing.T) {
	const text = `
log_format: journal
metrics_listen: off
on_event: off
defaults: {soft_limit: 2000000KiB, hard_limit: 0, max_concurrent: 10000, lease: {}, standby: auto, max_age: 2d, dry_run: true}
rules:
  - {name: a, units: ["*-a"], oom_guard: off, headroom: off, standby: off, lease: off, protect: off, max_age: off, soft_limit: off, dry_run: off}
  - {name: b, oom_guard: 85%, protect: {classes: ["Export::*"], max_delay: 2h}}
`
	rendered := parsePolicy(t, render(t, "policy:"+strings.ReplaceAll(text, "\n", "\n  ")))
	direct := parse(t, text)
	if diff := cmp.Diff(direct.Describe(), rendered.Describe()); diff != "" {
		t.Errorf("(-file +chart):\n%s", diff)
	}
	if rendered.LogFormat != policy.LogJournal || rendered.MetricsListen != "" {
		t.Errorf("the chart's own settings won: %+v", rendered)
	}
}

func TestBadValuesAreRefused(t *testing.T) {
	for values, want := range map[string]string{
		"surg: {enabled: true}":                                        "surg",
		"surge: {enable: true}":                                        "enable",
		"surge: {enabled: 'false'}":                                    "boolean",
		"image: {repo: mine}":                                          "repo",
		"resources: {limit: {memory: 1Gi}}":                            "limit",
		"policy: {soft_limit: 1GiB}":                                   "soft_limit",
		"policy: {metrics_listen: 9471}":                               "metrics_listen",
		"{policy: {metrics_listen: off}, podMonitor: {enabled: true}}": "needs metrics",
	} {
		if _, err := template(t, values); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want a complaint about %q", values, err, want)
		}
	}
}

func parsePolicy(t *testing.T, objects release) *policy.Policy {
	t.Helper()
	return parse(t, fmt.Sprint(objects.at("ConfigMap data policy.yaml")))
}

func parse(t *testing.T, text string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse("policy.yaml", []byte(text), nil, workload.Kinds{sidekiq.Kind, puma.Kind})
	if err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return p
}
