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

rbac:
  # Lets the controller keep ScaledObjects, for spec.autoscaling.
  keda: false
  # Lets it read Secrets in any namespace, to measure the backlog of components that log in to Pulsar.
  secrets: false

# What upstream's configuration file holds.
config:
  # Keys: java, python, go, and genericRuntime.<language>.
  runnerImages: {}
  runnerImagePullSecrets: []
  runnerImagePullPolicy: ""
  # For components' pods.
  resourceLabels: {}
  resourceAnnotations: {}
---
include: [network]
properties:
  rbac: {properties: {keda: {type: boolean}, secrets: {type: boolean}}}
  watchedNamespace: {type: string}
  enableInitContainers: {type: boolean}
  addDefaultAffinity: {type: boolean}
  runAsNonRoot: {type: boolean}
  pauseRollout: {type: boolean}
  globalBackendConfig: {type: string}
  globalBackendConfigNamespace: {type: string}
  namespacedBackendConfig: {type: string}
  config:
    properties:
      runnerImages:
        properties:
          java: {type: string}
          python: {type: string}
          go: {type: string}
          genericRuntime: {$ref: '#/definitions/strings'}
      runnerImagePullSecrets: {$ref: '#/definitions/objects'}
      runnerImagePullPolicy: {enum: ['', Always, IfNotPresent, Never]}
      resourceLabels: {$ref: '#/definitions/strings'}
      resourceAnnotations: {$ref: '#/definitions/strings'}
