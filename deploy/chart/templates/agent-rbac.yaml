{{- if (include "provider.agent" . | fromJson).enabled }}
{{- $who := dict "root" . "account" "cloud-node-manager" "name" "cloud-node-manager" "annotations" (.Values.cloudNodeManager.serviceAccount).annotations }}
{{ include "provider.account" $who }}
{{ include "provider.grant" $who }}
rules:
  {{- /* Go's agents share this account until the last is replaced, and write with update. It allows no more than patch. */}}
  # RBAC cannot say "its own Node"; the admission policy does.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch{{ if eq .Values.cloudProvider "azure" }}, update{{ end }}]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  {{- if .Values.podMonitor.enabled }}
  {{- include "provider.reviewRules" . | nindent 2 }}
  {{- end }}
{{ include "provider.grant" (merge (dict "namespace" "default") $who) }}
rules:
  # Events about Nodes live in this namespace.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
{{- end }}
