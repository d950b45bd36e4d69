# docs/operations.md describes the values that all of Weir's charts have.

# "exclusion": the webhook skips namespaces and workloads labelled bindings.knative.dev/exclude=true.
# "inclusion": it sees only those labelled bindings.knative.dev/include=true.
selectionMode: exclusion

# Where the ConfigMap config-features and the trust bundles are, if not in the release's namespace.
# To take over from Knative, this is usually knative-eventing.
knativeNamespace: ""

knativeLeases:
  # Takes both kinds over from a Knative Eventing that keeps running. Without it, nothing is written while it runs.
  hold: false
  # As in Knative's ConfigMap config-leader-election.
  buckets: 1

rbac:
  # Lets the controller keep the ServiceAccounts and Secrets of OIDC tokens, for authentication-oidc in the ConfigMap
  # config-features. It can then read every Secret.
  oidc: false
  # Lets it copy the trust bundles of knativeNamespace to the namespaces that have a binding.
  trustBundles: false

sinks:
  clusterDomain: ""
  denyCrossNamespace: false
  allowedHosts: []

crds:
  install: true

# The only namespaces to serve, and to get permissions in. Empty for all.
namespaces: []
# The memory for the objects of one kind in one namespace. Those beyond it are refused.
namespaceCacheMiB: 16

image:
  repository: weir.invalid/containersource-controller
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
