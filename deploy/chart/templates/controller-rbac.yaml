{{- $c := include "provider.controller" . | fromJson }}
{{- if $c.enabled }}
{{- $azure := eq .Values.cloudProvider "azure" }}
{{- $who := dict "root" . "account" "cloud-controller-manager" "name" "system:cloud-controller-manager" "user" (and $c.kubeconfig "cloud-controller-manager") "annotations" ($c.serviceAccount).annotations }}
{{ include "provider.account" $who }}
{{ include "provider.grant" $who }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch{{ if $c.nodeLifecycle }}, delete{{ end }}]
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [nodes/status, services/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  {{- if $azure }}
  # With several load balancers: namespace selectors, and the pools of Local Services.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  {{- else }}
  # Its UID names a cluster that has no cluster tag.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  {{- end }}
  {{- include "provider.reviewRules" . | nindent 2 }}
{{ include "provider.grant" (merge (dict "namespace" "kube-system") $who) }}
rules:
  # RBAC cannot limit create to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [cloud-controller-manager{{ if $azure }}, aks-managed-resource-locker, cloud-controller-manager-nodes{{ end }}]
    verbs: [get, update]
  # The CA of client certificates for /metrics.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [extension-apiserver-authentication]
    verbs: [get]
  {{- with $c.cloudConfigSecretName }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ quote . }}]
    verbs: [get, list, watch]
  {{- end }}
  {{- if include "provider.on" $c.useServiceAccountCredentials }}
  # Each loop writes as an account of its own, to which Kubernetes' built-in roles are bound.
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [create]
  {{- range $resource, $verb := dict "serviceaccounts" "get" "serviceaccounts/token" "create" }}
  - apiGroups: [""]
    resources: [{{ $resource }}]
    resourceNames: [service-controller, route-controller, node-controller]
    verbs: [{{ $verb }}]
  {{- end }}
  {{- end }}
{{- end }}
