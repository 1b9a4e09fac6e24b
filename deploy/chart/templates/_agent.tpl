{{/* The agent's DaemonSet for one operating system. Takes root, settings, name, os, command and proxyCommand. */}}
{{- define "provider.daemonSet" -}}
{{- $a := .settings -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .name }}
  namespace: kube-system
  labels:
    component: cloud-node-manager
    {{- include "provider.labels" .root | nindent 4 }}
spec:
  selector:
    matchLabels:
      k8s-app: {{ .name }}
  updateStrategy:
    {{- toYaml ($a.updateStrategy | default (dict "type" "RollingUpdate" "rollingUpdate" (dict "maxUnavailable" "10%"))) | nindent 4 }}
  template:
    metadata:
      {{- include "provider.podMetadata" (dict "settings" $a "labels" (dict "k8s-app" .name) "annotations" (dict "cluster-autoscaler.kubernetes.io/daemonset-pod" "true")) | nindent 6 }}
    spec:
      serviceAccountName: cloud-node-manager
      {{- include "provider.podBasics" . | nindent 6 }}
      {{- if eq .os "windows" }}
      os:
        name: windows
      {{- end }}
      nodeSelector:
        {{- include "provider.strings" (merge (dict "kubernetes.io/os" .os) ($a.nodeSelector | default dict)) | nindent 8 }}
      {{- with $a.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      tolerations:
        {{- with $a.tolerations }}
        {{- include "provider.newNodeTolerations" . | trim | nindent 8 }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - operator: Exists
        {{- end }}
      {{- with include "provider.initContainers" $a }}{{ trim . | nindent 6 }}{{ end }}
      containers:
        - name: cloud-node-manager
          image: {{ include "provider.image" $a | quote }}
          command: [{{ .command }}]
          args:
            {{- include "provider.flags" (dict
              "cloud-provider" (eq .root.Values.cloudProvider "azure" | ternary "" .root.Values.cloudProvider)
              "enable-scheduled-events" $a.enableScheduledEvents
              "extra-node-labels" (include "provider.pairs" .root.Values.extraNodeLabels)
              "node-name" "$(NODE_NAME)"
              "use-instance-metadata" $a.useInstanceMetadata
              "wait-routes" $a.waitRoutes) | trim | nindent 12 }}
            {{- include "provider.commonFlags" $a | trim | nindent 12 }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            {{- with $a.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- include "provider.containerBasics" $a | nindent 10 }}
          {{- with include "provider.serving" $a }}{{ trim . | nindent 10 }}{{ end }}
          {{- with include "provider.mounts" $a }}
          volumeMounts:
            {{- trim . | nindent 12 }}
          {{- end }}
        {{- if include "provider.on" $a.enableHealthProbeProxy }}
        - name: health-probe-proxy
          image: {{ $a.healthProbeProxyImage | default (include "provider.image" $a) | quote }}
          command: [{{ .proxyCommand }}]
          args:
            - --health-check-port={{ int $a.healthCheckPort }}
            - --target-port={{ int $a.targetPort }}
          {{- include "provider.containerBasics" $a | nindent 10 }}
          ports:
            - name: health-check
              containerPort: {{ int $a.healthCheckPort }}
          livenessProbe:
            tcpSocket:
              host: 127.0.0.1
              port: {{ int $a.healthCheckPort }}
        {{- end }}
      {{- with include "provider.volumes" $a }}
      volumes:
        {{- trim . | nindent 8 }}
      {{- end }}
{{- end }}
