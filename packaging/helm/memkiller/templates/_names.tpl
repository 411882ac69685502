{{- define "memkiller.name" -}}
{{- if contains "memkiller" .Release.Name }}{{ .Release.Name }}{{ else }}{{ .Release.Name }}-memkiller{{ end -}}
{{- end }}

{{/* An object of the whole cluster also has the namespace in its name, so that two releases do not collide. */}}
{{- define "memkiller.clusterName" -}}
{{ include "memkiller.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{- define "memkiller.selector" -}}
app.kubernetes.io/name: memkiller
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "memkiller.labels" -}}
{{ include "memkiller.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "memkiller.metadata" -}}
name: {{ include "memkiller.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "memkiller.labels" . | nindent 2 }}
{{- end }}

{{- define "memkiller.clusterMetadata" -}}
name: {{ include "memkiller.clusterName" . }}
labels:
  {{- include "memkiller.labels" . | nindent 2 }}
{{- end }}
