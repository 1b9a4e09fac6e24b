{{- if .Values.podMonitor.enabled }}
{{- $c := include "provider.controller" . | fromJson }}
{{- $a := include "provider.agent" . | fromJson }}
{{- $reader := ternary "cloud-provider-shadow-metrics" "cloud-provider-metrics" (.Values.shadow | default false) }}
{{- $who := dict "root" . "account" $reader "name" $reader }}
{{ include "provider.account" $who }}
{{ include "provider.grant" $who }}
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
---
# A PodMonitor cannot use Prometheus's own token, so it gets one that can only read metrics.
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: {{ $reader }}
  namespace: kube-system
  annotations:
    kubernetes.io/service-account.name: {{ $reader }}
  labels:
    {{- include "provider.labels" . | nindent 4 }}
{{- range $program := list
  (dict "name" $c.name "label" "component" "values" $c)
  (dict "name" "cloud-node-manager" "label" "k8s-app" "values" $a)
  (dict "name" "cloud-node-manager-windows" "label" "k8s-app" "values" (ternary $a dict $a.windows.enabled)) }}
{{- if and .values.enabled (int .values.securePort) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .name }}
  namespace: kube-system
  labels:
    {{- include "provider.strings" (merge (include "provider.labels" $ | fromYaml) ($.Values.podMonitor.labels | default dict)) | nindent 4 }}
spec:
  jobLabel: {{ .label }}
  selector:
    matchLabels:
      {{ .label }}: {{ .name }}
  podMetricsEndpoints:
    - port: https
      scheme: https
      authorization:
        credentials:
          name: {{ $reader }}
          key: token
      tlsConfig:
        # Each pod makes its own certificate.
        insecureSkipVerify: true
{{- end }}
{{- end }}
{{- end }}
