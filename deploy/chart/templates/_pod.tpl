{{/* What the two programs' pods share. Unless noted, each takes the settings of one program. */}}

{{/* Takes the root context. */}}
{{- define "provider.labels" -}}
app.kubernetes.io/part-of: {{ .Chart.Name }}
app.kubernetes.io/version: {{ .Chart.AppVersion }}
{{- end }}

{{/* Takes a map. Labels and selectors hold only strings, and null removes a key. */}}
{{- define "provider.strings" -}}
{{- $strings := dict }}
{{- range $key, $value := . }}
  {{- if not (kindIs "invalid" $value) }}{{ $_ := set $strings $key (include "provider.text" $value) }}{{ end }}
{{- end }}
{{- toYaml $strings }}
{{- end }}

{{/* Takes a map from flag name to value, and leaves out those with no value. */}}
{{- define "provider.flags" -}}
{{- range $flag, $value := . }}
  {{- with include "provider.text" $value }}
- {{ printf "--%s=%s" $flag . | toJson }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes a map, and gives the k=v,k=v of a Go flag: one CSV record. */}}
{{- define "provider.pairs" -}}
{{- $pairs := list }}
{{- range $key, $value := include "provider.strings" . | fromYaml }}
  {{- $pair := printf "%s=%s" $key $value }}
  {{- if contains "," $pair }}{{ $pair = printf "\"%s\"" (replace "\"" "\"\"" $pair) }}{{ end }}
  {{- $pairs = append $pairs $pair }}
{{- end }}
{{- join "," $pairs }}
{{- end }}

{{- define "provider.commonFlags" -}}
{{- include "provider.flags" (dict
  "bind-address" .bindAddress
  "cloud-config" (and .cloudConfig (ternary "/var/run/cloud-config/azure.json" .cloudConfig (.cloudConfigRootOnly | default false)))
  "kube-api-burst" .kubeAPIBurst
  "kube-api-content-type" .kubeAPIContentType
  "kube-api-qps" .kubeAPIQPS
  "kubeconfig" .kubeconfig
  "log-format" .logFormat
  "master" .master
  "min-resync-period" .minResyncPeriod
  "node-status-update-frequency" .nodeStatusUpdateFrequency
  "secure-port" .securePort
  "v" .logVerbosity) }}
{{- range .extraArgs }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- define "provider.image" -}}
{{ printf "%s/%s:%s" (trimSuffix "/" .imageRepository) .imageName (include "provider.text" .imageTag) }}
{{- end }}

{{/* Takes settings, and the labels and annotations that the pod has whatever they say. */}}
{{- define "provider.podMetadata" -}}
labels:
  {{- include "provider.strings" (merge (dict) .labels (.settings.podLabels | default dict)) | nindent 2 }}
{{- with merge (dict) (.annotations | default dict) (.settings.podAnnotations | default dict) }}
annotations:
  {{- include "provider.strings" . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Takes root and settings. */}}
{{- define "provider.podBasics" -}}
# A new node has no pod network or cluster DNS until these programs have done their work.
hostNetwork: true
dnsPolicy: Default
priorityClassName: {{ .settings.priorityClassName | default "system-node-critical" | quote }}
securityContext:
  {{- with .settings.hostProcessUser }}
  windowsOptions:
    hostProcess: true
    runAsUserName: {{ quote . }}
  {{- else }}
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
  {{- end }}
{{- with .root.Values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* The taints that a node has until these programs, and then its network plugin, have done their work. */}}
{{- define "provider.newNodeTolerations" -}}
{{- range list "node.cloudprovider.kubernetes.io/uninitialized" "node.kubernetes.io/not-ready" "node.kubernetes.io/network-unavailable" "node.cilium.io/agent-not-ready" "node-role.kubernetes.io/control-plane" "node-role.kubernetes.io/master" }}
- { key: {{ . }}, operator: Exists, effect: NoSchedule }
{{- end }}
- { key: node-role.kubernetes.io/etcd, operator: Exists }
- { key: CriticalAddonsOnly, operator: Exists }
{{- end }}

{{- define "provider.containerBasics" -}}
imagePullPolicy: {{ .imagePullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
resources:
  {{- with .resources }}
  {{- toYaml . | nindent 2 }}
  {{- else }}
  {{- with .containerResourceManagement }}
  requests:
    {{- include "provider.strings" (dict "cpu" .requestsCPU "memory" .requestsMem) | nindent 4 }}
  limits:
    {{- include "provider.strings" (dict "cpu" .limitsCPU "memory" .limitsMem) | nindent 4 }}
  {{- end }}
  {{- end }}
{{- if not .hostProcessUser }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}
{{- end }}

{{- define "provider.serving" -}}
{{- if int .securePort }}
{{- $address := .bindAddress | default "0.0.0.0" }}
{{- /* The pod has no IP until its Node has addresses, so the probes name one. */}}
{{- $host := has $address (list "0.0.0.0" "::") | ternary "127.0.0.1" $address }}
ports:
  - name: https
    containerPort: {{ int .securePort }}
{{- range $probe, $path := dict "livenessProbe" "/healthz" "readinessProbe" "/readyz" }}
{{ $probe }}:
  httpGet:
    scheme: HTTPS
    host: {{ quote $host }}
    port: {{ int $.securePort }}
    path: {{ $path }}
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}
{{- end }}
{{- end }}

{{/* What to mount from the host, as a JSON list. A file's folder is better, as it shows a replaced file too. */}}
{{- define "provider.hostPaths" -}}
{{- $paths := list }}
{{- range compact (list .cloudConfig .kubeconfig) }}
  {{- $paths = append $paths (has (dir .) (list "/" "/etc") | ternary . (dir .)) }}
{{- end }}
{{- $paths = concat $paths (compact (list .caCertDir .certDir)) }}
{{- $mounted := list }}
{{- range $paths }}
  {{- /* Files in /etc/kubernetes often name others there. */}}
  {{- $mounted = append $mounted (hasPrefix "/etc/kubernetes/" . | ternary "/etc/kubernetes" (clean .)) }}
{{- end }}
{{- range .extraVolumeMounts }}{{ $mounted = without $mounted (clean .mountPath) }}{{ end }}
{{- uniq $mounted | toJson }}
{{- end }}

{{- define "provider.hostMounts" -}}
{{- range $index, $path := include "provider.hostPaths" . | fromJsonArray }}
- name: host-{{ $index }}
  mountPath: {{ quote $path }}
  readOnly: true
{{- end }}
{{- with .extraVolumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "provider.mounts" -}}
{{- include "provider.hostMounts" . }}
{{- if and .cloudConfig .cloudConfigRootOnly }}
- name: cloud-config
  mountPath: /var/run/cloud-config
  readOnly: true
{{- end }}
{{- end }}

{{- define "provider.volumes" -}}
{{- range $index, $path := include "provider.hostPaths" . | fromJsonArray }}
- name: host-{{ $index }}
  hostPath:
    path: {{ quote $path }}
{{- end }}
{{- with .extraVolumes }}
{{ toYaml . }}
{{- end }}
{{- if and .cloudConfig .cloudConfigRootOnly }}
- name: cloud-config
  emptyDir:
    medium: Memory
{{- end }}
{{- end }}

{{/* Root owns the file, so it needs no capability to read it. The copy stays in the pod's memory. */}}
{{- define "provider.initContainers" -}}
{{- if and .cloudConfig .cloudConfigRootOnly }}
initContainers:
  - name: copy-cloud-config
    image: {{ include "provider.image" . | quote }}
    command: [install, -m, "0444", {{ quote .cloudConfig }}, /var/run/cloud-config/azure.json]
    {{- $basics := include "provider.containerBasics" . | fromYaml }}
    {{- $_ := set $basics.securityContext "runAsNonRoot" false }}
    {{- $_ := set $basics.securityContext "runAsUser" 0 }}
    {{- toYaml $basics | nindent 4 }}
    volumeMounts:
      {{- include "provider.hostMounts" . | trim | nindent 6 }}
      - name: cloud-config
        mountPath: /var/run/cloud-config
{{- end }}
{{- end }}
