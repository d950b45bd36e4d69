# docs/operations.md describes the values that all of Weir's charts have.

# The only namespace to serve. Empty for all.
watchedNamespace: ""
# Download packages in an init container, and not in the instance's own.
enableInitContainers: false
# Prefer to spread a component's pods over nodes.
addDefaultAffinity: true
# Set runAsNonRoot in the default security context of components' pods.
runAsNonRoot: false
# Update no component's objects until its spec changes.
pauseRollout: false

# The BackendConfig that applies to every namespace, if any, and the name of those that apply to their own.
globalBackendConfig: ""
globalBackendConfigNamespace: default
namespacedBackendConfig: backend-config

# What upstream's configuration file holds.
config:
  # Keys: java, python, go, and genericRuntime.<language>.
  runnerImages: {}
  runnerImagePullSecrets: []
  runnerImagePullPolicy: ""
  # For components' pods.
  resourceLabels: {}
  resourceAnnotations: {}

crds:
  install: true

# The only namespaces to serve, and to get permissions in. Empty for all.
namespaces: []
# The memory for the objects of one kind in one namespace. Those beyond it are refused.
namespaceCacheMiB: 16

image:
  repository: weir.invalid/functionmesh-controller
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
