{{/* Helm reads a bare `off` as false, which the agent takes for off too. */}}
{{- define "memkiller.policy" -}}
{{- $policy := dict "log_format" "json" "metrics_listen" ":9471" }}
{{- range $key, $value := .Values.policy }}{{ $_ := set $policy $key $value }}{{ end }}
{{- toYaml $policy }}
{{- end }}

{{/* This is empty when the policy turns the metrics off. */}}
{{- define "memkiller.metricsPort" -}}
{{- dig "metrics_listen" ":9471" (.Values.policy | default dict) | toString | regexFind "[0-9]+$" }}
{{- end }}

{{/* This is empty unless leases are enabled, or the defaults or a rule turn one on. */}}
{{- define "memkiller.usesLeases" -}}
{{- $policy := .Values.policy | default dict }}
{{- if .Values.lease.enabled }}true{{ end }}
{{- range append ($policy.rules | default list) ($policy.defaults | default dict) }}
{{- if kindIs "map" .lease }}true{{ end }}
{{- end }}
{{- end }}
