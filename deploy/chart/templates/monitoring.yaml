{{- /* A shadow gets no rules: it never leads, and serves no Service. */}}
{{- if and (.Values.prometheusRule).enabled (not .Values.shadow) }}
{{- $groups := (.Files.Get "monitoring/alerts.yaml" | fromYaml).groups }}
{{- $unknown := .Values.prometheusRule.without | default list }}
{{- range $group := $groups }}
  {{- $kept := list }}
  {{- range .rules }}
    {{- if has .alert $unknown }}{{ $unknown = without $unknown .alert }}{{ else }}{{ $kept = append $kept . }}{{ end }}
  {{- end }}
  {{- $_ := set $group "rules" $kept }}
{{- end }}
{{- with $unknown }}{{ fail (printf "prometheusRule.without names no alert of monitoring/alerts.yaml: %s" (join ", " .)) }}{{ end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: cloud-provider
  namespace: kube-system
  labels:
    {{- include "provider.strings" (merge (include "provider.labels" . | fromYaml) (.Values.prometheusRule.labels | default dict)) | nindent 4 }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
{{- end }}
{{- if (.Values.grafanaDashboard).enabled }}
{{- $name := ternary "cloud-provider-shadow" "cloud-provider" (.Values.shadow | default false) }}
{{- $dashboard := .Files.Get "monitoring/dashboard.json" | fromJson }}
{{- if .Values.shadow }}{{ $dashboard = merge (dict "uid" $name "title" "Cloud provider (shadow)") $dashboard }}{{ end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: kube-system
  labels:
    {{- include "provider.strings" (merge (include "provider.labels" . | fromYaml) (.Values.grafanaDashboard.labels | default (dict "grafana_dashboard" "1"))) | nindent 4 }}
data:
  {{ $name }}.json: {{ toJson $dashboard | quote }}
{{- end }}
