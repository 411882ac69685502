apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "memkiller.metadata" . | nindent 2 }}
data:
  policy.yaml: |
    {{- include "memkiller.policy" . | nindent 4 }}
