{{- if and (include "provider.agent" . | fromJson).enabled (hasKey .Values.cloudNodeManager "admissionPolicy" | ternary (.Values.cloudNodeManager.admissionPolicy).enabled true) }}
{{- $labels := list
  "node.kubernetes.io/instance-type" "topology.kubernetes.io/region" "topology.kubernetes.io/zone"
  "beta.kubernetes.io/instance-type" "failure-domain.beta.kubernetes.io/region" "failure-domain.beta.kubernetes.io/zone" }}
{{- $labels = concat $labels (keys (.Values.extraNodeLabels | default dict) | sortAlpha) }}
{{- $prefixes := get (dict "azure" (list "topology.kubernetes.azure.com/") "osc" (list "topology.outscale.com/" "role.outscale.com/")) .Values.cloudProvider }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: cloud-node-manager
  labels:
    {{- include "provider.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes, nodes/status]
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == "system:serviceaccount:kube-system:cloud-node-manager"
  variables:
    # Fields are compared by key, so that those of later Kubernetes releases are covered too.
    {{- range $part := list "metadata" "spec" "status" }}
    {{- $new := printf "dyn(object.%s)" $part }}
    {{- $old := printf "dyn(oldObject.%s)" $part }}
    - name: {{ $part }}Changes
      expression: >-
        {{ $new }}.filter(k, !(k in {{ $old }}) || {{ $new }}[k] != {{ $old }}[k])
        + {{ $old }}.filter(k, !(k in {{ $new }}))
    {{- end }}
    - name: labels
      expression: object.metadata.?labels.orValue({})
    - name: oldLabels
      expression: oldObject.metadata.?labels.orValue({})
    - name: conditions
      expression: object.status.?conditions.orValue([]).filter(c, c.type != "VMScheduledEvent")
    - name: oldConditions
      expression: oldObject.status.?conditions.orValue([]).filter(c, c.type != "VMScheduledEvent")
  validations:
    - expression: >-
        "authentication.kubernetes.io/node-name" in request.userInfo.extra
        && request.userInfo.extra["authentication.kubernetes.io/node-name"] == [object.metadata.name]
      message: An agent may change only the Node that its pod runs on.
      reason: Forbidden
    - expression: >-
        variables.metadataChanges.all(k, k in ["labels", "managedFields", "resourceVersion"])
        && variables.specChanges.all(k, k in ["providerID", "taints"])
        && variables.statusChanges.all(k, k in ["addresses", "conditions"])
      message: An agent may change only a Node's provider ID, labels, taints, addresses and conditions.
      reason: Forbidden
    - expression: >-
        !("taints" in variables.specChanges) || object.spec.?taints.orValue([])
        == oldObject.spec.?taints.orValue([]).filter(t, t.key != "node.cloudprovider.kubernetes.io/uninitialized")
      message: An agent may remove the uninitialized taint, and change no other.
      reason: Forbidden
    - expression: >-
        variables.oldLabels.all(k, k in variables.labels) && variables.labels.all(k,
        (k in variables.oldLabels && variables.oldLabels[k] == variables.labels[k])
        || {{ toJson $prefixes }}.exists(prefix, k.startsWith(prefix))
        || k in {{ toJson $labels }})
      message: An agent may set only the cloud provider's labels, and remove none.
      reason: Forbidden
    - expression: >-
        variables.conditions.all(c, c in variables.oldConditions || (c.type == "NetworkUnavailable" && c.status == "True"))
        && variables.oldConditions.all(old, variables.conditions.exists(c, c.type == old.type))
      message: An agent may set NetworkUnavailable to True and report VMScheduledEvent, and change no other condition.
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: cloud-node-manager
  labels:
    {{- include "provider.labels" . | nindent 4 }}
spec:
  policyName: cloud-node-manager
  validationActions: [Deny]
{{- end }}
