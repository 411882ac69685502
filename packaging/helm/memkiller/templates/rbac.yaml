apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "memkiller.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "memkiller.clusterMetadata" . | nindent 2 }}
rules:
  # Each agent watches only its own node's pods, but RBAC cannot say so.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  # Each restart shows in `kubectl describe pod`.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- if .Values.surge.enabled }}
  # A surge takes a pod out of its ReplicaSet, and deletes it after the drain. The admission policy narrows both.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch, delete]
  # Only a Deployment whose strategy is RollingUpdate may be surged.
  - apiGroups: [apps]
    resources: [replicasets, deployments]
    verbs: [get]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "memkiller.clusterMetadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "memkiller.clusterName" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "memkiller.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- if include "memkiller.usesLeases" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "memkiller.metadata" . | nindent 2 }}
rules:
  # Leases make the soft restarts of different nodes take turns.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "memkiller.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "memkiller.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "memkiller.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
