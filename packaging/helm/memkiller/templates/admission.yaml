{{- if .Values.surge.enabled -}}
# RBAC can grant patch and delete only on all pods. This narrows them to what a surge does, on the agent's own node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "memkiller.clusterMetadata" . | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [UPDATE, DELETE]
  matchConditions:
    - name: by-the-agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ include "memkiller.name" . }}"
  variables:
    # The API server takes it from the token, which the kubelet has bound to the agent's pod.
    - name: nodes
      expression: request.userInfo.?extra["authentication.kubernetes.io/node-name"].orValue([])
    # As maps, the pods can be compared key by key, so a field that Kubernetes adds later is covered too.
    - name: pods
      expression: "[dyn(oldObject), dyn(object)]"
    - name: labels
      expression: variables.pods.map(pod, pod.metadata.?labels.orValue({}))
    - name: annotations
      expression: variables.pods.map(pod, pod.metadata.?annotations.orValue({}))
    - name: metadata
      expression: variables.pods.map(pod, pod.metadata)
    - name: spec
      expression: variables.pods.map(pod, pod.spec)
  validations:
    - expression: oldObject.spec.?nodeName.orValue("") in variables.nodes
      message: memkiller may change only the pods of its own node
      reason: Forbidden
    - expression: request.operation != "DELETE" || "memkiller/surged" in oldObject.metadata.?labels.orValue({})
      message: memkiller may delete only pods with the label memkiller/surged
      reason: Forbidden
    - expression: >-
        {{ include "memkiller.changesOnly" (list "labels" `key in ["pod-template-hash", "memkiller/surged"]`) }}
      message: memkiller may change only the labels pod-template-hash and memkiller/surged
      reason: Forbidden
    - expression: >-
        {{ include "memkiller.changesOnly" (list "annotations" `key.startsWith("memkiller/surge")`) }}
      message: memkiller may change only the annotations that begin with memkiller/surge
      reason: Forbidden
    # The API server itself changes the last two.
    - expression: >-
        {{ include "memkiller.changesOnly" (list "metadata" `key in ["labels", "annotations", "ownerReferences", "generation", "managedFields"]`) }}
      message: memkiller may change no metadata but labels, annotations and ownerReferences
      reason: Forbidden
    - expression: >-
        {{ include "memkiller.changesOnly" (list "spec" `key == "activeDeadlineSeconds"`) }}
      message: memkiller may change nothing in the spec but activeDeadlineSeconds
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "memkiller.clusterMetadata" . | nindent 2 }}
spec:
  policyName: {{ include "memkiller.clusterName" . }}
  validationActions: [Deny]
{{- end }}

{{- /* It takes a variable that holds a map before and after an update, and a test for the keys that may differ. */}}
{{- define "memkiller.changesOnly" -}}
{{- $maps := printf "variables.%s" (first .) -}}
request.operation != "UPDATE" || {{ $maps }}.all(side, side.all(key, {{ last . }} || {{ $maps }}.all(other, key in other && other[key] == side[key])))
{{- end }}
