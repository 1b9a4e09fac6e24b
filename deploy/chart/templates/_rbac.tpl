{{/* A ServiceAccount in kube-system. Takes root, account and perhaps annotations. */}}
{{- define "provider.account" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .account }}
  namespace: kube-system
  {{- with .annotations }}
  annotations:
    {{- include "provider.strings" . | nindent 4 }}
  {{- end }}
  labels:
    {{- include "provider.labels" .root | nindent 4 }}
{{- end }}

{{/*
A binding, and then the start of its role, for the caller to follow with the rules.
Takes root, account and name; with namespace it is a Role, and with user it is bound to that user too.
*/}}
{{- define "provider.grant" -}}
{{- $kind := .namespace | empty | ternary "ClusterRole" "Role" -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include "provider.roleMetadata" . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ .name }}
subjects:
  - kind: ServiceAccount
    name: {{ .account }}
    namespace: kube-system
  {{- with .user }}
  - apiGroup: rbac.authorization.k8s.io
    kind: User
    name: {{ . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ include "provider.roleMetadata" . }}
{{- end }}

{{- define "provider.roleMetadata" -}}
metadata:
  name: {{ .name }}
  {{- with .namespace }}
  namespace: {{ . }}
  {{- end }}
  labels:
    {{- include "provider.labels" .root | nindent 4 }}
{{- end }}

{{- define "provider.reviewRules" -}}
# To check who reads /metrics.
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
{{- end }}
