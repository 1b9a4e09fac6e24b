{{/* The values of each program as JSON, with the defaults that depend on the cloud or on other values. */}}

{{- define "provider.controller" -}}
{{- $azure := eq .Values.cloudProvider "azure" }}
{{- $c := dict "imageName" (printf "%s-cloud-controller-manager" .Values.cloudProvider) "configureCloudRoutes" $azure "allocateNodeCidrs" $azure }}
{{- $c = merge $c (dict "imageRepository" "localhost" "imagePullPolicy" "IfNotPresent" "replicas" 1 "leaderElect" true) }}
{{- if $azure }}
  {{- $c = merge $c (dict "cloudConfig" "/etc/kubernetes/azure.json" "caCertDir" "/etc/ssl" "federatedTokenPath" "/var/run/secrets/azure/tokens") }}
{{- end }}
{{- range $key, $value := .Values.cloudControllerManager }}
  {{- /* An empty value is unset, but for these, where it means "none". */}}
  {{- if or (include "provider.text" $value) (has $key (list "cloudConfig" "caCertDir" "federatedTokenPath" "affinity")) }}
    {{- $_ := set $c $key $value }}
  {{- end }}
{{- end }}

{{- /* cloud-provider-osc's chart keeps the controller's values at the top level. */}}
{{- $image := .Values.image | default dict }}
{{- with $image.repository }}{{ $_ := set $c "imageRepository" (dir .) }}{{ $_ := set $c "imageName" (base .) }}{{ end }}
{{- with $image.tag }}{{ $_ := set $c "imageTag" . }}{{ end }}
{{- with $image.pullPolicy }}{{ $_ := set $c "imagePullPolicy" . }}{{ end }}
{{- range $from, $to := dict "verbose" "logVerbosity" "replicaCount" "replicas" "podLabels" "podLabels" "nodeSelector" "nodeSelector" "affinity" "affinity" "tolerations" "tolerations" "resources" "resources" }}
  {{- if and (hasKey $.Values $from) (or (include "provider.text" (get $.Values $from)) (eq $from "affinity")) }}{{ $_ := set $c $to (get $.Values $from) }}{{ end }}
{{- end }}

{{- $_ := set $c "imageTag" ($c.imageTag | default .Chart.AppVersion) }}
{{- if $c.cloudConfigSecretName }}
  {{- $_ := set $c "cloudConfig" "" }}
  {{- $_ := set $c "enableDynamicReloading" true }}
{{- end }}
{{- $_ := set $c "name" "cloud-controller-manager" }}
{{- if .Values.shadow }}
  {{- $_ := set $c "name" "cloud-controller-manager-shadow" }}
  {{- $_ := set $c "useServiceAccountCredentials" nil }}
  {{- /* It shares a host's network with the controller that these values were written for. */}}
  {{- if int $c.securePort }}{{ $_ := set $c "securePort" (add1 (int $c.securePort)) }}{{ end }}
{{- end }}
{{- toJson $c }}
{{- end }}

{{- define "provider.agent" -}}
{{- $controller := include "provider.controller" . | fromJson }}
{{- $a := pick $controller "imageRepository" "imageTag" "imagePullPolicy" }}
{{- $_ := set $a "imageName" (printf "%s-cloud-node-manager" .Values.cloudProvider) }}
{{- $_ := set $a "waitRoutes" $controller.configureCloudRoutes }}
{{- /* The health checks come from the kubelet; only Prometheus needs a way in from outside. */}}
{{- $_ := set $a "bindAddress" (ternary "0.0.0.0" "127.0.0.1" .Values.podMonitor.enabled) }}
{{- range $key, $value := .Values.cloudNodeManager }}
  {{- if include "provider.text" $value }}{{ $_ := set $a $key $value }}{{ end }}
{{- end }}
{{- if .Values.shadow }}{{ $_ := set $a "enabled" false }}{{ end }}
{{- $windows := deepCopy ($a.windows | default dict) }}
{{- if not (kindIs "bool" $windows.enabled) }}
  {{- $_ := set $windows "enabled" (and (eq .Values.cloudProvider "azure") (ne (include "provider.windowsAgent" .) "kept")) }}
{{- end }}
{{- $_ := set $a "windows" $windows }}
{{- toJson $a }}
{{- end }}

{{/* A scalar as text. Helm reads every number as a float, which would print as 2.0260101e+07. */}}
{{- define "provider.text" -}}
{{- if kindIs "float64" . }}{{ toJson . }}{{ else if not (kindIs "invalid" .) }}{{ toString . }}{{ end }}
{{- end }}

{{/* Not empty when a switch is on. The Go charts spell switches as true or "true". */}}
{{- define "provider.on" -}}
{{- if eq (toString .) "true" }}true{{ end }}
{{- end }}

{{/*
What Helm can see of an agent on Windows nodes that is not this chart's: "kept" if this release must leave it, and
"running" if it is the release's to replace or delete. "helm template" sees nothing, so nothing may need the answer.
*/}}
{{- define "provider.windowsAgent" -}}
{{- with lookup "apps/v1" "DaemonSet" "kube-system" "cloud-node-manager-windows" }}
  {{- $annotations := .metadata.annotations | default dict }}
  {{- if eq (get (.metadata.labels | default dict) "app.kubernetes.io/part-of") $.Chart.Name }}
  {{- else if or (eq (get $annotations "helm.sh/resource-policy") "keep") (ne (get $annotations "meta.helm.sh/release-name") $.Release.Name) -}}
    kept
  {{- else if .status.desiredNumberScheduled -}}
    running
  {{- end }}
{{- end }}
{{- end }}
