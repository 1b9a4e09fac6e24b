{{- /* Refuses values that would otherwise be ignored, or fail only once the pods run. */}}
{{- $c := include "provider.controller" . | fromJson }}
{{- $a := include "provider.agent" . | fromJson }}
{{- $problems := list }}

{{- if eq .Values.cloudProvider "azure" }}
  {{- range $key, $_ := omit .Values "global" "cloudProvider" "infra" "imagePullSecrets" "cloudControllerManager" "cloudNodeManager" "podMonitor" "prometheusRule" "grafanaDashboard" "annotationPolicy" "shadow" }}
    {{- $problems = append $problems (printf "%s is a value for OUTSCALE. Set cloudProvider=osc, or use the values under cloudControllerManager." $key) }}
  {{- end }}
  {{- if and $c.enabled (not $c.cloudConfig) (not $c.cloudConfigSecretName) }}
    {{- $problems = append $problems "The controller has no cloud config. Set cloudControllerManager.cloudConfig or cloudControllerManager.cloudConfigSecretName." }}
  {{- end }}
  {{- if and $c.cloudConfig $c.cloudConfigRootOnly (include "provider.on" $c.enableDynamicReloading) }}
    {{- $problems = append $problems "cloudControllerManager.cloudConfigRootOnly copies the file once, so enableDynamicReloading would see no change. Use cloudConfigSecretName." }}
  {{- end }}
  {{- if and $a.enabled (eq (toString $a.useInstanceMetadata) "false") (not $a.cloudConfig) }}
    {{- $problems = append $problems "cloudNodeManager.useInstanceMetadata=false needs cloudNodeManager.cloudConfig." }}
  {{- end }}
{{- else }}
  {{- range $key, $_ := pick .Values.cloudControllerManager "cloudConfig" "cloudConfigRootOnly" "cloudConfigSecretName" "enableDynamicReloading" "federatedTokenPath" }}
    {{- $problems = append $problems (printf "cloudControllerManager.%s is a value for Azure. Remove it." $key) }}
  {{- end }}
  {{- range $key, $_ := pick .Values.cloudNodeManager "cloudConfig" "cloudConfigRootOnly" "enableScheduledEvents" "useInstanceMetadata" }}
    {{- $problems = append $problems (printf "cloudNodeManager.%s is a value for Azure. Remove it." $key) }}
  {{- end }}
  {{- if include "provider.on" $a.enableHealthProbeProxy }}
    {{- $problems = append $problems "cloudNodeManager.enableHealthProbeProxy is a value for Azure. Remove it." }}
  {{- end }}
  {{- if $a.windows.enabled }}
    {{- $problems = append $problems "cloudNodeManager.windows.enabled is a value for Azure. Remove it." }}
  {{- end }}
  {{- if include "provider.on" $c.configureCloudRoutes }}
    {{- $problems = append $problems "OUTSCALE has no cloud routes. Remove cloudControllerManager.configureCloudRoutes, and use a network plugin that carries pod traffic itself." }}
  {{- end }}
  {{- if and (.Values.caBundle).name (not (.Values.caBundle).key) }}
    {{- $problems = append $problems "caBundle.name needs caBundle.key, the Secret's entry that holds the certificates." }}
  {{- end }}
{{- end }}

{{- if and (gt (int $c.replicas) 1) (not .Values.shadow) (not (include "provider.on" $c.leaderElect)) }}
  {{- $problems = append $problems "Several controllers would write at once. Set cloudControllerManager.leaderElect=true or replicas=1." }}
{{- end }}
{{- if and $c.enabled $a.enabled (int $c.securePort) (eq (int $c.securePort) (int $a.securePort)) }}
  {{- $problems = append $problems "Both programs use the host's network, so their securePort values must differ." }}
{{- end }}
{{- if .Values.shadow }}
  {{- $annotations := dig "metadata" "annotations" dict (lookup "apps/v1" "Deployment" "kube-system" "cloud-controller-manager") }}
  {{- if eq (get $annotations "meta.helm.sh/release-name") .Release.Name }}
    {{- $problems = append $problems "With shadow=true this release would lose its working controller. Install the shadow under another release name." }}
  {{- end }}
{{- end }}
{{- range $key, $program := dict "cloudControllerManager" $c "cloudNodeManager" $a }}
  {{- $image := include "provider.image" $program }}
  {{- if and $program.enabled (eq (toString $program.imageTag) $.Chart.AppVersion) (regexMatch "^mcr\\.(microsoft\\.com|azure\\.cn)/|^(docker\\.io/)?outscale/" $image) }}
    {{- $problems = append $problems (printf "%s has this chart's tag in the Go provider's repository, which has no image of ours. Set %s.imageRepository to the registry that holds them, and take the Go chart's image values out." $image $key) }}
  {{- end }}
{{- end }}
{{- if and (not (and $a.enabled $a.windows.enabled)) (eq (include "provider.windowsAgent" .) "running") }}
  {{- $problems = append $problems "The upgrade would delete the agent that your Windows nodes use. Replace it, with cloudNodeManager.windows.enabled=true. Or keep it, and first run: kubectl -n kube-system annotate daemonset/cloud-node-manager-windows configmap/cloud-provider-azure-scripts helm.sh/resource-policy=keep" }}
{{- end }}

{{- with $problems }}{{ fail (printf "\n- %s" (join "\n- " .)) }}{{ end }}
