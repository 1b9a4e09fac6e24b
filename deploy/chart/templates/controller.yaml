{{- $c := include "provider.controller" . | fromJson }}
{{- if $c.enabled }}
{{- $cloud := include (printf "provider.%s" .Values.cloudProvider) . | fromYaml }}
{{- $_ := set $c "extraVolumeMounts" (concat ($cloud.volumeMounts | default list) ($c.extraVolumeMounts | default list)) }}
{{- $_ := set $c "extraVolumes" (concat ($cloud.volumes | default list) ($c.extraVolumes | default list)) }}
{{- $selector := dict "component" $c.name "tier" "control-plane" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $c.name }}
  namespace: kube-system
  labels:
    component: {{ $c.name }}
    {{- include "provider.labels" . | nindent 4 }}
spec:
  replicas: {{ int $c.replicas }}
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  strategy:
    {{- with $c.updateStrategy }}
    {{- toYaml . | nindent 4 }}
    {{- else }}
    # The old pod holds the host's port, so on a single node it has to go first.
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
    {{- end }}
  template:
    metadata:
      {{- include "provider.podMetadata" (dict "settings" $c "labels" $selector) | nindent 6 }}
    spec:
      serviceAccountName: {{ $c.name }}
      {{- include "provider.podBasics" (dict "root" . "settings" $c) | nindent 6 }}
      nodeSelector:
        {{- include "provider.strings" (merge (dict "kubernetes.io/os" "linux") ($c.nodeSelector | default dict)) | nindent 8 }}
      {{- if $c.affinity }}
      affinity:
        {{- toYaml $c.affinity | nindent 8 }}
      {{- else if not (or $c.nodeSelector (hasKey $c "affinity")) }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - key: node-role.kubernetes.io/control-plane
                    operator: Exists
      {{- end }}
      tolerations:
        {{- include "provider.newNodeTolerations" . | trim | nindent 8 }}
        {{- with $c.tolerations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with include "provider.initContainers" $c }}{{ trim . | nindent 6 }}{{ end }}
      containers:
        - name: cloud-controller-manager
          image: {{ include "provider.image" $c | quote }}
          command: [cloud-controller-manager]
          args:
            {{- include "provider.flags" (dict
              "allocate-node-cidrs" $c.allocateNodeCidrs
              "cert-dir" $c.certDir
              "cloud-config-secret-name" $c.cloudConfigSecretName
              "cloud-provider" .Values.cloudProvider
              "cluster-cidr" $c.clusterCIDR
              "cluster-name" .Values.infra.clusterName
              "configure-cloud-routes" $c.configureCloudRoutes
              "contention-profiling" $c.contentionProfiling
              "controller-start-interval" $c.controllerStartInterval
              "controllers" (ternary "*,-cloud-node" "" ($c.nodeLifecycle | default false))
              "dry-run" (.Values.shadow | default "")
              "enable-dynamic-reloading" $c.enableDynamicReloading
              "extra-loadbalancer-tags" (include "provider.pairs" .Values.extraLoadBalancerTags)
              "extra-node-labels" (include "provider.pairs" .Values.extraNodeLabels)
              "http2-max-streams-per-connection" $c.http2MaxStreamsPerConnection
              "leader-elect" $c.leaderElect
              "leader-elect-lease-duration" $c.leaderElectLeaseDuration
              "leader-elect-renew-deadline" $c.leaderElectRenewDeadline
              "leader-elect-resource-lock" $c.leaderElectResourceLock
              "leader-elect-retry-period" $c.leaderElectRetryPeriod
              "profiling" $c.profiling
              "route-reconciliation-period" $c.routeReconciliationPeriod
              "use-service-account-credentials" $c.useServiceAccountCredentials) | trim | nindent 12 }}
            {{- include "provider.commonFlags" $c | trim | nindent 12 }}
          {{- with concat ($cloud.env | default list) ($c.extraEnv | default list) }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- include "provider.containerBasics" $c | nindent 10 }}
          {{- with include "provider.serving" $c }}{{ trim . | nindent 10 }}{{ end }}
          {{- with include "provider.mounts" $c }}
          volumeMounts:
            {{- trim . | nindent 12 }}
          {{- end }}
      {{- with include "provider.volumes" $c }}
      volumes:
        {{- trim . | nindent 8 }}
      {{- end }}
{{- if ($c.podDisruptionBudget).enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $c.name }}
  namespace: kube-system
  labels:
    {{- include "provider.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
{{- end }}
{{- end }}
