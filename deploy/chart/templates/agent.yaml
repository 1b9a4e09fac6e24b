{{- $a := include "provider.agent" . | fromJson }}
{{- if $a.enabled }}
{{ include "provider.daemonSet" (dict "root" . "settings" $a "name" "cloud-node-manager" "os" "linux"
  "command" "cloud-node-manager" "proxyCommand" "/usr/local/bin/health-probe-proxy") }}
{{- end }}
