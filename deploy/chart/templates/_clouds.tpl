{{/* What each cloud adds to the controller's pod, as YAML with env, volumeMounts and volumes. */}}

{{- define "provider.azure" -}}
{{- with (include "provider.controller" . | fromJson).federatedTokenPath }}
volumeMounts:
  - name: azure-identity-token
    mountPath: {{ quote . }}
    readOnly: true
volumes:
  - name: azure-identity-token
    projected:
      sources:
        - serviceAccountToken:
            audience: api://AzureADTokenExchange
            expirationSeconds: 3600
            path: azure-identity-token
{{- end }}
{{- end }}

{{- define "provider.osc" -}}
{{- $secret := hasKey .Values "oscSecretName" | ternary .Values.oscSecretName "osc-secret" }}
{{- $fromFile := and $secret .Values.oscCredentialsFromFile }}
{{- $ca := .Values.caBundle | default dict }}
env:
  {{- if $fromFile }}
  - name: OSC_CONFIG_FILE
    value: /var/run/osc/config.json
  {{- else if $secret }}
  {{- $v0 := eq (toString .Values.oscSecretFormat) "v0" }}
  {{- range $name, $key := dict "OSC_ACCESS_KEY" (ternary "key_id" "access_key" $v0) "OSC_SECRET_KEY" (ternary "access_key" "secret_key" $v0) }}
  - name: {{ $name }}
    valueFrom:
      secretKeyRef:
        name: {{ quote $secret }}
        key: {{ $key }}
  {{- /* The file wins, and follows a rotation. The variable is for an image that reads no file. */}}
  - name: {{ $name }}_FILE
    value: /var/run/osc/{{ $key }}
  {{- end }}
  {{- end }}
  {{- range $name, $value := dict "OSC_ENDPOINT_API" .Values.customEndpoint "OSC_ENDPOINT_LBU" .Values.customEndpointLbu "OSC_CLUSTER_ID" .Values.customClusterID "HTTPS_PROXY" .Values.httpsProxy "NO_PROXY" .Values.noProxy }}
  {{- with $value }}
  - name: {{ $name }}
    value: {{ quote . }}
  {{- end }}
  {{- end }}
  {{- if $ca.name }}
  - name: SSL_CERT_FILE
    value: /var/run/ca-bundle/{{ $ca.key }}
  {{- end }}
{{- $secrets := dict }}
{{- if $secret }}{{ $_ := set $secrets "osc" $secret }}{{ end }}
{{- if $ca.name }}{{ $_ := set $secrets "ca-bundle" $ca.name }}{{ end }}
volumeMounts:
  {{- range $volume, $_ := $secrets }}
  - name: {{ $volume }}
    mountPath: /var/run/{{ $volume }}
    readOnly: true
  {{- end }}
volumes:
  {{- range $volume, $name := $secrets }}
  - name: {{ $volume }}
    secret:
      secretName: {{ quote $name }}
  {{- end }}
{{- end }}
