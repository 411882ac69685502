{{- if not .Values.priorityClassName -}}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  {{- include "memkiller.clusterMetadata" . | nindent 2 }}
description: A node that is short of memory evicts memkiller after the workers that it guards.
value: 1000000000
# The agent never takes the place of a running pod.
preemptionPolicy: Never
{{- end }}
