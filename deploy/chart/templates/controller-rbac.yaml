{{- $c := include "provider.controller" . | fromJson }}
{{- if $c.enabled }}
{{- $azure := eq .Values.cloudProvider "azure" }}
{{- $writes := not .Values.shadow }}
{{- $locks := "aks-managed-resource-locker, cloud-controller-manager-nodes" }}
{{- $who := dict "root" . "account" $c.name "name" (printf "system:%s" $c.name) "user" (and $c.kubeconfig $c.name) "annotations" ($c.serviceAccount).annotations }}
{{ include "provider.account" $who }}
{{ include "provider.grant" $who }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch{{ if $writes }}, patch{{ if $c.nodeLifecycle }}, delete{{ end }}{{ end }}]
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch{{ if $writes }}, patch{{ end }}]
  {{- if $writes }}
  - apiGroups: [""]
    resources: [nodes/status, services/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  {{- end }}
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
  {{- if $writes }}
  # RBAC cannot limit create to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [cloud-controller-manager{{ if $azure }}, {{ $locks }}{{ end }}]
    verbs: [get, update]
  {{- end }}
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
  {{- $locker := printf "%s-cloud-provider" .Values.cloudProvider }}
  # Each loop writes as an account of its own, to which Kubernetes' built-in roles are bound.
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [create]
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [service-controller, route-controller, node-controller, {{ $locker }}]
    verbs: [create]
{{ include "provider.grant" (dict "root" . "namespace" "kube-system" "account" $locker "name" (printf "system:cloud-controller-manager:%s" $locker)) }}
rules:
  # The cloud takes its locks as itself.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $locks }}]
    verbs: [get, update]
  {{- end }}
{{- end }}
