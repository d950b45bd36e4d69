# docs/operations.md describes the values that all of Weir's charts have.

nats:
  # The servers of triggers that name none, separated by commas.
  url: nats://nats.nats-io.svc.cluster.local:4222
  # A Secret in the release's namespace with the credentials for them. docs/nats-trigger.md lists its keys.
  existingSecret: ""
  # What triggers may read, by namespace. Required if the controller has credentials; a trigger with its own is then
  # exempt. On a server without authentication, empty allows everything.
  #   shop: [orders.>]
  #   "*": ["{namespace}.>"]
  allowedSubjects: {}
  # The only hosts that a trigger may name as its server. Empty allows any.
  allowedHosts: []

# Memory for messages that wait. docs/nats-trigger.md has the rule for resources.limits.memory.
bufferMiB: 64
# The most targets that the triggers of one namespace may have together. The youngest triggers beyond it are refused.
subscriptionsPerNamespace: 1500

# The one namespace to serve. Empty means functions-namespace of Kubeless's ConfigMap, else all.
watchNamespace: ""
# Where that ConfigMap is, if not where the Function CRD says, or at kubeless/kubeless-config.
kubeless:
  namespace: ""
  configMap: ""

functionCrd:
  # Installs the Function CRD, for a cluster without Kubeless. Nothing runs a Function: it names a Service to call.
  install: false

rbac:
  # Lets the controller read Secrets in any namespace, for triggers with spec.connection.secretRef.
  # Without it, grant list and watch on Secrets in just the namespaces that need it, or on single Secrets.
  secrets: false

sinks:
  clusterDomain: ""
  denyCrossNamespace: false
  allowedHosts: []

# Lets sinks and triggers' servers be on loopback and link-local addresses, as a sidecar's are.
allowLocalDestinations: false

crds:
  install: true

# The only namespaces to serve, and to get permissions in. Empty for all.
namespaces: []
# The memory for the objects of one kind in one namespace. Those beyond it are refused.
namespaceCacheMiB: 16

image:
  repository: weir.invalid/nats-trigger-controller
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Unset, the Deployment starts with one, and an autoscaler's choice survives upgrades.
replicas: null
resources:
  requests: {cpu: 50m, memory: 64Mi}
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
