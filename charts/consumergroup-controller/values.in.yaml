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
  # Lets the controller keep ScaledObjects, for controller-autoscaler-keda.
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
---
include: [sinks, network]
properties:
  pools: {type: array, minItems: 1, uniqueItems: true, items: {enum: [source, trigger, channel]}}
  poolPrefix: {type: string, pattern: '^([a-z][a-z0-9-]{0,29})?$'}
  scheduler:
    properties:
      podCapacity: {type: integer, minimum: 1, maximum: 10000}
      minDispatchers: {type: integer, minimum: 0, maximum: 10000}
      maxDispatchers: {type: integer, minimum: 0, maximum: 10000}
      shrinkAfterSeconds: {type: integer, minimum: 0, maximum: 86400}
  kafka:
    properties:
      allowedHosts: {$ref: '#/properties/sinks/properties/allowedHosts'}
      allowedTopics:
        type: object
        propertyNames: {pattern: '^(\*|[a-z0-9-]+)$'}
        additionalProperties: {type: array, minItems: 1, items: {type: string, minLength: 1, pattern: '^([A-Za-z0-9._-]|\{namespace\})*\*?$'}}
      sharedTopics: {$ref: '#/properties/kafka/properties/allowedTopics'}
      sharedSecretNamespaces: {type: array, items: {type: string, pattern: '^[a-z0-9-]+$'}}
      mskNamespaces: {type: array, items: {type: string, pattern: '^[a-z0-9-]+$'}}
      deletionTimeoutSeconds: {type: integer, minimum: 1, maximum: 86400}
  rbac: {properties: {oidc: {type: boolean}, keda: {type: boolean}}}
  dispatcher:
    properties:
      image: {$ref: '#/properties/image'}
      resources: {$ref: '#/properties/resources'}
      bufferMiB: {type: integer, minimum: 1, maximum: 65535}
      drainSeconds: {$ref: '#/properties/drainSeconds'}
      nodeSelector: {$ref: '#/properties/nodeSelector'}
      tolerations: {$ref: '#/properties/tolerations'}
      affinity: {$ref: '#/properties/affinity'}
      topologySpreadConstraints: {$ref: '#/properties/topologySpreadConstraints'}
      priorityClassName: {$ref: '#/properties/priorityClassName'}
      podLabels: {$ref: '#/properties/podLabels'}
      podAnnotations: {$ref: '#/properties/podAnnotations'}
      serviceAccount: {$ref: '#/properties/serviceAccount'}
      extraEnv: {$ref: '#/properties/extraEnv'}
