# docs/operations.md describes the values that all of Weir's charts have.

kafka:
  brokers: [my-cluster-kafka-bootstrap.kafka.svc:9092]
  # A Secret in the release's namespace, with the credentials that the controller manages topics with.
  secretName: ""
  # A Secret in each object's own namespace, for the engines and Inbounds that name none.
  workloadSecretName: ""
  # How long a deletion waits for a cluster that cannot be reached.
  deletionTimeoutSeconds: 120

topics:
  # Of a new topic whose Stream does not say.
  partitions: 10
  # Unset, it is the brokers' default.
  replicationFactor: null
  # Names a new Stream's topic <namespace>.<name>, unless its spec names one.
  prefixByNamespace: false
  # By namespace, the only topics that Streams may have. Required with kafka.secretName; otherwise unset allows any.
  #   shop: [orders, "payments.*"]
  #   "*": ["{namespace}.*"]
  allowed: null
  # In the same form: topics that exist already, and that an object may reconfigure and delete as its own.
  adopted: null
  # How often each topic is compared with what its object wants.
  checkSeconds: 60

# The container beside each function. Its tag and pull policy are the controller's, unless they are set here.
engine:
  image:
    repository: weir.invalid/streamprocessor-engine
  # Unless these name memory, it requests 128Mi and is limited to 512Mi. Unless they name ephemeral-storage, it requests
  # 2Gi. Helm would merge such defaults with yours, into a request above its limit.
  resources:
    requests: {cpu: 50m}
  # Merged over a context that meets the restricted level. Functions that run as root need runAsUser: 0.
  securityContext: {}
  extraEnv: []

# The server of each Inbound.
inbound:
  image:
    repository: weir.invalid/streamprocessor-inbound
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 384Mi}
  securityContext: {}
  extraEnv: []

# Secrets in each object's own namespace, to pull those two images with.
workloadImagePullSecrets: []

# Of an Inbound's address. Empty takes it from resolv.conf.
clusterDomain: ""

crds:
  install: true

# The only namespaces to serve, and to get permissions in. Empty for all.
namespaces: []
# The memory for the objects of one kind in one namespace. Those beyond it are refused.
namespaceCacheMiB: 16

image:
  repository: weir.invalid/streamprocessor-controller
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
