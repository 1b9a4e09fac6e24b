# Names follow the charts of cloud-provider-azure and cloud-provider-osc. docs/chart.md lists every value.
# A commented value has a default that depends on the cloud or on other values.

# azure or osc.
cloudProvider: azure

infra:
  # Part of cloud resource names and tags. Never change it on a live cluster.
  clusterName: kubernetes

imagePullSecrets: []

cloudControllerManager:
  enabled: true
  # The IMAGE_REGISTRY that you gave to "make image".
  imageRepository: localhost
  # imageName: azure-cloud-controller-manager
  # imageTag: the chart's appVersion
  imagePullPolicy: IfNotPresent

  # Azure's settings come from a file on the control-plane nodes, or else from a Secret in kube-system.
  # cloudConfig: /etc/kubernetes/azure.json
  # cloudConfigRootOnly: false
  # cloudConfigSecretName: azure-cloud-provider

  # Both are true on Azure and false on OUTSCALE.
  # configureCloudRoutes: true
  # allocateNodeCidrs: true
  clusterCIDR: 10.244.0.0/16
  # Deletes Nodes whose machine is gone, and taints those whose machine is stopped.
  nodeLifecycle: false

  replicas: 1
  leaderElect: true
  routeReconciliationPeriod: 10s
  securePort: 10268
  logVerbosity: 2
  containerResourceManagement:
    requestsCPU: 50m
    requestsMem: 128Mi
    limitsCPU: "4"
    limitsMem: 2Gi
  # Either one replaces the default, which is any control-plane node.
  # nodeSelector: {}
  # affinity: {}
  # Added to those that a new cluster needs.
  tolerations: []
  podDisruptionBudget:
    enabled: false

cloudNodeManager:
  enabled: true
  # imageRepository, imageTag and imagePullPolicy follow the controller's.
  # imageName: azure-cloud-node-manager

  # Follows configureCloudRoutes.
  # waitRoutes: true
  # Shows Azure's planned evictions and reboots as a Node condition.
  # enableScheduledEvents: false

  securePort: 10263
  logVerbosity: 2
  containerResourceManagement:
    requestsCPU: 10m
    requestsMem: 72Mi
    limitsCPU: "2"
    limitsMem: 512Mi
    requestsCPUWin: 50m
    requestsMemWin: 50Mi
    limitsCPUWin: "2"
    limitsMemWin: 512Mi
  # On Azure, a second DaemonSet serves Windows nodes.
  # windows:
  #   enabled: true
  #   runAsUserName: NT AUTHORITY\system
  #   apiServerHost: the cluster IP of the kubernetes Service
  #   apiServerPort: 6443
  # Lets each agent change only its own Node, and only the fields that it owns.
  admissionPolicy:
    enabled: true

  enableHealthProbeProxy: false
  healthCheckPort: 10356
  targetPort: 10256

# Installs only a controller that logs what it would change, beside another provider. Give it a release of its own.
shadow: false

# Warns of unknown annotations and bad values when a Service is applied.
annotationPolicy:
  enabled: false

# These two need the Prometheus Operator.
podMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
  # Names of alerts in monitoring/alerts.yaml to leave out.
  without: []

# A ConfigMap for Grafana's dashboard sidecar.
grafanaDashboard:
  enabled: false
  # Replaces the default, which is grafana_dashboard: "1".
  labels: {}

# With cloudProvider: osc, the top-level values of cloud-provider-osc's chart apply too, such as:
# oscSecretName: osc-secret
# oscSecretFormat: v1
# extraLoadBalancerTags: {}
# extraNodeLabels: {}
