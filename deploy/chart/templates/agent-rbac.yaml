{{- if .Values.cloudNodeManager.enabled }}
{{- $who := dict "root" . "account" "cloud-node-manager" "name" "cloud-node-manager" }}
{{ include "provider.account" $who }}
{{ include "provider.grant" $who }}
rules:
  {{- /* The Go agent on Windows nodes shares this account, and writes with update. */}}
  # RBAC cannot say "its own Node"; the admission policy does.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch{{ if include "provider.windowsAgent" . }}, update{{ end }}]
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
