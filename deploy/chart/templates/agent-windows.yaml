{{- $a := include "provider.agent" . | fromJson }}
{{- if and $a.enabled $a.windows.enabled }}
{{- /* A HostProcess pod, as no other reaches the metadata service. The paths of Linux hosts mean nothing to it. */}}
{{- $w := omit $a "cloudConfig" "kubeconfig" "extraVolumes" "extraVolumeMounts" }}
{{- $_ := set $w "hostProcessUser" ($a.windows.runAsUserName | default "NT AUTHORITY\\system") }}
{{- $_ := set $w "useInstanceMetadata" true }}
{{- $_ := set $w "healthProbeProxyImage" $a.healthProbeProxyImageWindows }}
{{- with $a.containerResourceManagement }}
  {{- $_ := set $w "containerResourceManagement" (dict "requestsCPU" .requestsCPUWin "requestsMem" .requestsMemWin "limitsCPU" .limitsCPUWin "limitsMem" .limitsMemWin) }}
{{- end }}
{{- with $a.windows.apiServerHost }}
  {{- $_ := set $w "extraEnv" (concat ($a.extraEnv | default list) (list
    (dict "name" "KUBERNETES_SERVICE_HOST" "value" .)
    (dict "name" "KUBERNETES_SERVICE_PORT" "value" (include "provider.text" ($a.windows.apiServerPort | default 6443))))) }}
{{- end }}
{{ include "provider.daemonSet" (dict "root" . "settings" $w "name" "cloud-node-manager-windows" "os" "windows"
  "command" "$env:CONTAINER_SANDBOX_MOUNT_POINT/cloud-node-manager.exe"
  "proxyCommand" "$env:CONTAINER_SANDBOX_MOUNT_POINT/health-probe-proxy.exe") }}
{{- end }}
