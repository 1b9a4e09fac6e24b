{{- $a := include "provider.agent" . | fromJson }}
{{- if $a.enabled }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: cloud-node-manager
  namespace: kube-system
  labels:
    component: cloud-node-manager
    {{- include "provider.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      k8s-app: cloud-node-manager
  updateStrategy:
    {{- toYaml ($a.updateStrategy | default (dict "type" "RollingUpdate" "rollingUpdate" (dict "maxUnavailable" "10%"))) | nindent 4 }}
  template:
    metadata:
      labels:
        {{- include "provider.strings" (merge (dict "k8s-app" "cloud-node-manager") ($a.podLabels | default dict)) | nindent 8 }}
      annotations:
        cluster-autoscaler.kubernetes.io/daemonset-pod: "true"
    spec:
      serviceAccountName: cloud-node-manager
      {{- include "provider.podBasics" . | nindent 6 }}
      nodeSelector:
        {{- include "provider.strings" (merge (dict "kubernetes.io/os" "linux") ($a.nodeSelector | default dict)) | nindent 8 }}
      tolerations:
        - operator: Exists
      {{- with include "provider.initContainers" $a }}{{ trim . | nindent 6 }}{{ end }}
      containers:
        - name: cloud-node-manager
          image: {{ include "provider.image" $a | quote }}
          command: [cloud-node-manager]
          args:
            {{- include "provider.flags" (dict
              "cloud-provider" (eq .Values.cloudProvider "azure" | ternary "" .Values.cloudProvider)
              "enable-scheduled-events" $a.enableScheduledEvents
              "extra-node-labels" (include "provider.pairs" .Values.extraNodeLabels)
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
          command: [/usr/local/bin/health-probe-proxy]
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
