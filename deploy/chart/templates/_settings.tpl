{{/* The values of each program as JSON, with the defaults that depend on the cloud or on other values. */}}

{{- define "provider.controller" -}}
{{- $azure := eq .Values.cloudProvider "azure" }}
{{- $c := dict "imageName" (printf "%s-cloud-controller-manager" .Values.cloudProvider) "configureCloudRoutes" $azure "allocateNodeCidrs" $azure }}
{{- if $azure }}
  {{- $c = merge $c (dict "cloudConfig" "/etc/kubernetes/azure.json" "caCertDir" "/etc/ssl" "federatedTokenPath" "/var/run/secrets/azure/tokens") }}
{{- end }}
{{- range $key, $value := .Values.cloudControllerManager }}
  {{- $_ := set $c $key $value }}
{{- end }}

{{- /* cloud-provider-osc's chart keeps the controller's values at the top level. */}}
{{- $image := .Values.image | default dict }}
{{- with $image.repository }}{{ $_ := set $c "imageRepository" (dir .) }}{{ $_ := set $c "imageName" (base .) }}{{ end }}
{{- with $image.tag }}{{ $_ := set $c "imageTag" . }}{{ end }}
{{- with $image.pullPolicy }}{{ $_ := set $c "imagePullPolicy" . }}{{ end }}
{{- range $from, $to := dict "verbose" "logVerbosity" "replicaCount" "replicas" "podLabels" "podLabels" "nodeSelector" "nodeSelector" "affinity" "affinity" "tolerations" "tolerations" "resources" "resources" }}
  {{- if hasKey $.Values $from }}{{ $_ := set $c $to (get $.Values $from) }}{{ end }}
{{- end }}

{{- $_ := set $c "imageTag" ($c.imageTag | default .Chart.AppVersion) }}
{{- if $c.cloudConfigSecretName }}
  {{- $_ := set $c "cloudConfig" "" }}
  {{- $_ := set $c "enableDynamicReloading" true }}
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
  {{- if ne (toString $value) "" }}{{ $_ := set $a $key $value }}{{ end }}
{{- end }}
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

{{/* "kept" or "dropped" when an upgrade finds cloud-provider-azure's agent running on Windows nodes. */}}
{{- define "provider.windowsAgent" -}}
{{- with lookup "apps/v1" "DaemonSet" "kube-system" "cloud-node-manager-windows" }}
  {{- $annotations := .metadata.annotations | default dict }}
  {{- if or (eq (get $annotations "helm.sh/resource-policy") "keep") (ne (get $annotations "meta.helm.sh/release-name") $.Release.Name) -}}
    kept
  {{- else if .status.desiredNumberScheduled -}}
    dropped
  {{- end }}
{{- end }}
{{- end }}
