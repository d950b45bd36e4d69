# docs/operations.md describes the values that all of Weir's charts have.

# The pools of dispatchers to run: source (KafkaSources, and groups without an owner), trigger and channel.
pools: [source]
# Starts the names of their StatefulSets, in place of "kafka". Set it for a second release in one namespace.
poolPrefix: ""

scheduler:
  # Virtual replicas on each dispatcher.
  podCapacity: 20
  # Of each pool.
  minDispatchers: 0
  maxDispatchers: 50
  shrinkAfterSeconds: 100

kafka:
  # The only hosts that a bootstrap server may have, such as "*.kafka.svc". Empty allows any.
  allowedHosts: []
  # By namespace, the only topics for groups that have no credentials of their own. Empty allows any, but none with
  # a shared Secret. For example:
  #   shop: [orders, "payments.*"]
  #   "*": ["{namespace}.*"]
  allowedTopics: {}
  # In the same form: the topics of other namespaces' Streams and processors that such a group may read.
  sharedTopics: {}
  # Namespaces whose Secrets a group in any namespace may use, for the servers in a Secret's key bootstrap.servers.
  # A Secret without that key needs allowedHosts. The dispatchers can read every Secret there.
  sharedSecretNamespaces: []
  # Namespaces whose objects may use the pods' AWS identity for Amazon MSK.
  mskNamespaces: []
  # How long a deletion waits for a cluster that cannot be reached.
  deletionTimeoutSeconds: 120

rbac:
  # Lets the controller make ServiceAccounts, and the dispatchers their tokens, for authentication-oidc.
  oidc: false
  # Lets the controller keep ScaledObjects and TriggerAuthentications, for controller-autoscaler-keda.
  keda: false

# Also takes nodeSelector, tolerations, affinity, topologySpreadConstraints, priorityClassName, podLabels,
# podAnnotations, serviceAccount and extraEnv. What is not set here is as for the controller.
dispatcher:
  image:
    repository: weir.invalid/consumergroup-dispatcher
  resources:
    requests: {cpu: 100m, memory: 100Mi}
    limits: {memory: 1Gi}
  # Memory for records that wait or are in flight. Keep resources.limits.memory well above it.
  bufferMiB: 64
  # Of these, the last ten are for committing and leaving the groups.
  drainSeconds: 40

sinks:
  clusterDomain: ""
  denyCrossNamespace: false
  allowedHosts: []

# Lets sinks and brokers be on loopback and link-local addresses, as a sidecar's are.
allowLocalDestinations: false

crds:
  install: true

# The only namespaces to serve, and to get permissions in. Empty for all.
namespaces: []
# The memory for the objects of one kind in one namespace. Those beyond it are refused.
namespaceCacheMiB: 16

image:
  repository: weir.invalid/consumergroup-controller
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Unset, the Deployment starts with one, and an autoscaler's choice survives upgrades.
replicas: null
resources:
  requests: {cpu: 10m, memory: 32Mi}
  limits: {memory: 256Mi}
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []
priorityClassName: ""

podLabels: {}
podAnnotations: {}
podSecurityContext: {}
serviceAccount:
  labels: {}
  annotations: {}
serviceMonitor:
  enabled: false
  interval: ""
  labels: {}
  annotations: {}
prometheusRule:
  enabled: false
  labels: {}
  annotations: {}
  # Alerts to leave out, by name.
  without: []
# A ConfigMap with a Grafana dashboard.
dashboard:
  enabled: false
  labels: {}
  annotations: {}

networkPolicy:
  enabled: false
  # The peers that may read metrics. Empty for any pod.
  metricsFrom: []
  # Rules for where pods may connect, beside DNS and the API server. Empty leaves that open.
  egress: []
  # The API server's own addresses, as peers. Empty for any address on its usual ports.
  apiServer: []

log:
  level: info
  format: text
leaseSeconds: 15
drainSeconds: 20
extraEnv: []
