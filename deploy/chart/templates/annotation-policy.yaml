{{- if (.Values.annotationPolicy).enabled }}
{{- $checks := .Files.Get (printf "generated/annotations-%s.json" .Values.cloudProvider) | fromJson }}
{{- $name := ternary "load-balancer-annotations-shadow" "load-balancer-annotations" (.Values.shadow | default false) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "provider.labels" . | nindent 4 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [services]
  matchConditions:
    - name: served-by-the-cloud-provider
      expression: object.spec.?type.orValue("") == "LoadBalancer" && !has(object.spec.loadBalancerClass)
  variables:
    - name: given
      expression: object.metadata.?annotations.orValue({})
    - name: unknown
      expression: {{ printf "variables.given.filter(k, k.matches(r'%s') && !k.matches(r'%s'))" $checks.claimed $checks.known | toJson }}
    {{- range $index, $check := $checks.values }}
    {{- $good := printf "variables.given[k].matches(r'%s')" .pattern }}
    {{- if .max }}
    {{- $good = printf "%s && (!variables.given[k].matches('^[1-9][0-9]{0,17}$') || (int(variables.given[k]) >= %d && int(variables.given[k]) <= %d))" $good (int .min) (int .max) }}
    {{- end }}
    - name: bad{{ $index }}
      expression: {{ printf "variables.given.filter(k, k.matches(r'%s') && !(%s))" .keys $good | toJson }}
    {{- end }}
  # Messages hold only keys, whose characters the API server has limited.
  validations:
    - expression: size(variables.unknown) == 0
      messageExpression: >-
        "Unknown annotation " + variables.unknown.map(k, string(k)).join(", ") + ". Check its spelling in the annotation reference."
    {{- range $index, $check := $checks.values }}
    - expression: size(variables.bad{{ $index }}) == 0
      messageExpression: {{ printf "'Bad value in ' + variables.bad%d.map(k, string(k)).join(', ') + %s" $index (printf ". Allowed: %s." .allowed | toJson) | toJson }}
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "provider.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Warn]
{{- end }}
