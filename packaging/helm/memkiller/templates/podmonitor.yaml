{{- if .Values.podMonitor.enabled -}}
{{- if not (include "memkiller.metricsPort" .) }}{{ fail "podMonitor.enabled needs metrics, but policy.metrics_listen is off" }}{{ end -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "memkiller.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (include "memkiller.labels" . | fromYaml) (.Values.podMonitor.labels | default dict) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "memkiller.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.podMonitor.interval | quote }}
{{- end }}
