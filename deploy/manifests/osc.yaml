---
# Source: cloud-provider-ts/templates/agent-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cloud-node-manager
  namespace: kube-system
  labels:
    app.kubernetes.io/part-of: cloud-provider-ts
    app.kubernetes.io/version: v0.1.0
---
# Source: cloud-provider-ts/templates/controller-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cloud-controller-manager
  namespace: kube-system
  labels:
    app.kubernetes.io/part-of: cloud-provider-ts
    app.kubernetes.io/version: v0.1.0
---
# Source: cloud-provider-ts/templates/agent-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cloud-node-manager
  labels:
    app.kubernetes.io/part-of: cloud-provider-ts
    app.kubernetes.io/version: v0.1.0
rules:
  # RBAC cannot say "its own Node"; the admission policy does.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
---
# Source: cloud-provider-ts/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: system:cloud-controller-manager
  labels:
    app.kubernetes.io/part-of: cloud-provider-ts
    app.kubernetes.io/version: v0.1.0
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [nodes/status, services/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # Its UID names a cluster that has no cluster tag.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  # To check who reads /metrics.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
# Source: cloud-provider-ts/templates/agent-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cloud-node-manager
  labels:
    app.kubernetes.io/part-of: cloud-provider-ts
    app.kubernetes.io/version: v0.1.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: cloud-node-manager
subjects:
  - kind: ServiceAccount
    name: cloud-node-manager
    namespace: kube-system
---
# Source: cloud-provider-ts/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: system:cloud-controller-manager
  labels:
    app.kubernetes.io/part-of: cloud-provider-ts
    app.kubernetes.io/version: v0.1.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:cloud-controller-manager
subjects:
  - kind: ServiceAccount
    name: cloud-controller-manager
    namespace: kube-system
---
# Source: cloud-provider-ts/templates/agent-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cloud-node-manager
  namespace: default
  labels:
    app.kubernetes.io/part-of: cloud-provider-ts
    app.kubernetes.io/version: v0.1.0
rules:
  # Events about Nodes live in this namespace.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]

---
# Source: cloud-provider-ts/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: system:cloud-controller-manager
  namespace: kube-system
  labels:
    app.kubernetes.io/part-of: cloud-provider-ts
    app.kubernetes.io/version: v0.1.0
rules:
  # RBAC cannot limit create to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [cloud-controller-manager]
    verbs: [get, update]
  # The CA of client certificates for /metrics.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [extension-apiserver-authentication]
    verbs: [get]

---
# Source: cloud-provider-ts/templates/agent-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cloud-node-manager
  namespace: default
  labels:
    app.kubernetes.io/part-of: cloud-provider-ts
    app.kubernetes.io/version: v0.1.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: cloud-node-manager
subjects:
  - kind: ServiceAccount
    name: cloud-node-manager
    namespace: kube-system
---
# Source: cloud-provider-ts/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: system:cloud-controller-manager
  namespace: kube-system
  labels:
    app.kubernetes.io/part-of: cloud-provider-ts
    app.kubernetes.io/version: v0.1.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: system:cloud-controller-manager
subjects:
  - kind: ServiceAccount
    name: cloud-controller-manager
    namespace: kube-system
---
# Source: cloud-provider-ts/templates/agent.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: cloud-node-manager
  namespace: kube-system
  labels:
    component: cloud-node-manager
    app.kubernetes.io/part-of: cloud-provider-ts
    app.kubernetes.io/version: v0.1.0
spec:
  selector:
    matchLabels:
      k8s-app: cloud-node-manager
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
    type: RollingUpdate
  template:
    metadata:
      labels:
        k8s-app: cloud-node-manager
      annotations:
        cluster-autoscaler.kubernetes.io/daemonset-pod: "true"
    spec:
      serviceAccountName: cloud-node-manager
      # A new node has no pod network or cluster DNS until these programs have done their work.
      hostNetwork: true
      dnsPolicy: Default
      priorityClassName: "system-node-critical"
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: cloud-node-manager
          image: "localhost/osc-cloud-node-manager:v0.1.0"
          command: [cloud-node-manager]
          args:
            - "--cloud-provider=osc"
            - "--node-name=$(NODE_NAME)"
            - "--wait-routes=false"
            - "--bind-address=127.0.0.1"
            - "--secure-port=10263"
            - "--v=2"
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests:
              cpu: 10m
              memory: 72Mi
            limits:
              cpu: "2"
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          ports:
            - name: https
              containerPort: 10263
          livenessProbe:
            httpGet:
              scheme: HTTPS
              host: "127.0.0.1"
              port: 10263
              path: /healthz
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              scheme: HTTPS
              host: "127.0.0.1"
              port: 10263
              path: /readyz
            timeoutSeconds: 5
            failureThreshold: 6

---
# Source: cloud-provider-ts/templates/controller.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cloud-controller-manager
  namespace: kube-system
  labels:
    component: cloud-controller-manager
    app.kubernetes.io/part-of: cloud-provider-ts
    app.kubernetes.io/version: v0.1.0
spec:
  replicas: 1
  selector:
    matchLabels:
      component: cloud-controller-manager
      tier: control-plane
  strategy:
    # The old pod holds the host's port, so on a single node it has to go first.
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  template:
    metadata:
      labels:
        component: cloud-controller-manager
        tier: control-plane
    spec:
      serviceAccountName: cloud-controller-manager
      # A new node has no pod network or cluster DNS until these programs have done their work.
      hostNetwork: true
      dnsPolicy: Default
      priorityClassName: "system-node-critical"
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - key: node-role.kubernetes.io/control-plane
                    operator: Exists
      tolerations:
        - { key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists, effect: NoSchedule }
        - { key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule }
        - { key: node.kubernetes.io/network-unavailable, operator: Exists, effect: NoSchedule }
        - { key: node.cilium.io/agent-not-ready, operator: Exists, effect: NoSchedule }
        - { key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule }
        - { key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule }
        - { key: node-role.kubernetes.io/etcd, operator: Exists }
        - { key: CriticalAddonsOnly, operator: Exists }
      containers:
        - name: cloud-controller-manager
          image: "localhost/osc-cloud-controller-manager:v0.1.0"
          command: [cloud-controller-manager]
          args:
            - "--allocate-node-cidrs=false"
            - "--cloud-provider=osc"
            - "--cluster-cidr=10.244.0.0/16"
            - "--cluster-name=kubernetes"
            - "--configure-cloud-routes=false"
            - "--leader-elect=true"
            - "--route-reconciliation-period=10s"
            - "--secure-port=10268"
            - "--v=2"
          env:
            - name: OSC_ACCESS_KEY
              valueFrom:
                secretKeyRef:
                  key: access_key
                  name: osc-secret
            - name: OSC_ACCESS_KEY_FILE
              value: /var/run/osc/access_key
            - name: OSC_SECRET_KEY
              valueFrom:
                secretKeyRef:
                  key: secret_key
                  name: osc-secret
            - name: OSC_SECRET_KEY_FILE
              value: /var/run/osc/secret_key
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests:
              cpu: 50m
              memory: 128Mi
            limits:
              cpu: "4"
              memory: 2Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          ports:
            - name: https
              containerPort: 10268
          livenessProbe:
            httpGet:
              scheme: HTTPS
              host: "127.0.0.1"
              port: 10268
              path: /healthz
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              scheme: HTTPS
              host: "127.0.0.1"
              port: 10268
              path: /readyz
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - mountPath: /var/run/osc
              name: osc
              readOnly: true
      volumes:
        - name: osc
          secret:
            secretName: osc-secret

---
# Source: cloud-provider-ts/templates/agent-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: cloud-node-manager
  labels:
    app.kubernetes.io/part-of: cloud-provider-ts
    app.kubernetes.io/version: v0.1.0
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
    - name: metadataChanges
      expression: >-
        dyn(object.metadata).filter(k, !(k in dyn(oldObject.metadata)) || dyn(object.metadata)[k] != dyn(oldObject.metadata)[k])
        + dyn(oldObject.metadata).filter(k, !(k in dyn(object.metadata)))
    - name: specChanges
      expression: >-
        dyn(object.spec).filter(k, !(k in dyn(oldObject.spec)) || dyn(object.spec)[k] != dyn(oldObject.spec)[k])
        + dyn(oldObject.spec).filter(k, !(k in dyn(object.spec)))
    - name: statusChanges
      expression: >-
        dyn(object.status).filter(k, !(k in dyn(oldObject.status)) || dyn(object.status)[k] != dyn(oldObject.status)[k])
        + dyn(oldObject.status).filter(k, !(k in dyn(object.status)))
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
        || ["topology.outscale.com/","role.outscale.com/"].exists(prefix, k.startsWith(prefix))
        || k in ["node.kubernetes.io/instance-type","topology.kubernetes.io/region","topology.kubernetes.io/zone","beta.kubernetes.io/instance-type","failure-domain.beta.kubernetes.io/region","failure-domain.beta.kubernetes.io/zone"])
      message: An agent may set only the cloud provider's labels, and remove none.
      reason: Forbidden
    - expression: >-
        variables.conditions.all(c, c in variables.oldConditions || (c.type == "NetworkUnavailable" && c.status == "True"))
        && variables.oldConditions.all(old, variables.conditions.exists(c, c.type == old.type))
      message: An agent may set NetworkUnavailable to True and report VMScheduledEvent, and change no other condition.
      reason: Forbidden
---
# Source: cloud-provider-ts/templates/agent-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: cloud-node-manager
  labels:
    app.kubernetes.io/part-of: cloud-provider-ts
    app.kubernetes.io/version: v0.1.0
spec:
  policyName: cloud-node-manager
  validationActions: [Deny]
