# Generated from the Rust types by `make crds`.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: functionmeshes.compute.functionmesh.io
spec:
  group: compute.functionmesh.io
  names:
    kind: FunctionMesh
    plural: functionmeshes
    singular: functionmesh
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Pulsar functions, sources and sinks that run as one application.
        properties:
          spec:
            properties:
              functions:
                description: Each becomes a Function named <mesh>-<name>.
                items:
                  properties:
                    autoAck:
                      description: Defaults to true.
                      type: boolean
                    autoscaling:
                      description: >-
                        Has KEDA set the replicas by the backlog of the subscription, in place of
                        minReplicas and maxReplicas.
                      properties:
                        cooldownSeconds:
                          description: >-
                            How long a replica must have been needless before it is removed. Defaults to
                            300.
                          format: uint32
                          maximum: 3600
                          minimum: 0
                          type: integer
                        max:
                          description: The most replicas.
                          format: uint32
                          maximum: 10000
                          minimum: 1
                          type: integer
                        min:
                          description: The fewest replicas. Defaults to 0.
                          format: uint32
                          maximum: 10000
                          minimum: 0
                          type: integer
                        targetSeconds:
                          description: >-
                            Replicas are added until they would finish the backlog in this time. Defaults
                            to 30.
                          format: uint32
                          maximum: 3600
                          minimum: 1
                          type: integer
                      required:
                      - max
                      type: object
                    className:
                      description: The class of the function or connector.
                      type: string
                    cleanupImage:
                      type: string
                    cleanupSubscription:
                      description: >-
                        Removes the subscription, or a batch source's intermediate topic, when the
                        object is deleted.
                      type: boolean
                    clusterName:
                      description: The Pulsar cluster. Defaults to kubernetes.
                      type: string
                    deadLetterTopic:
                      type: string
                    downloaderImage:
                      type: string
                    filebeatImage:
                      type: string
                    forwardSourceMessageProperty:
                      description: Defaults to true.
                      type: boolean
                    funcConfig:
                      description: What the function reads as its user configuration.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    genericRuntime:
                      properties:
                        functionFile:
                          description: The path of the function in the container.
                          type: string
                        functionFileLocation:
                          description: Where to download it from at each start.
                          type: string
                        language:
                          type: string
                      type: object
                    golang:
                      properties:
                        go:
                          description: The path of the program in the container.
                          type: string
                        goLocation:
                          description: Where to download it from at each start.
                          type: string
                        log:
                          properties:
                            format:
                              enum:
                              - json
                              - text
                              type: string
                            javaLog4JConfigFileType:
                              enum:
                              - yaml
                              - xml
                              - ini
                              type: string
                            level:
                              enum:
                              - "off"
                              - trace
                              - debug
                              - info
                              - warn
                              - error
                              - fatal
                              - all
                              - panic
                              type: string
                            logConfig:
                              description: A key of a ConfigMap that replaces the generated configuration.
                              properties:
                                key:
                                  type: string
                                name:
                                  type: string
                              type: object
                            rotatePolicy:
                              description: Also writes the log to files, of which five are kept.
                              enum:
                              - TimedPolicyWithDaily
                              - TimedPolicyWithWeekly
                              - TimedPolicyWithMonthly
                              - SizedPolicyWith10MB
                              - SizedPolicyWith50MB
                              - SizedPolicyWith100MB
                              type: string
                          type: object
                      type: object
                    image:
                      type: string
                    imageHasGet:
                      description: Whether the image has wget.
                      type: boolean
                    imageHasPulsarctl:
                      description: Whether the image has pulsarctl, which is then used in place of pulsar-admin.
                      type: boolean
                    imagePullPolicy:
                      type: string
                    input:
                      description: The topics to read.
                      properties:
                        customSchemaSources:
                          additionalProperties:
                            type: string
                          description: Schema types, by topic.
                          type: object
                        customSerdeSources:
                          additionalProperties:
                            type: string
                          description: SerDe classes, by topic.
                          type: object
                        sourceSpecs:
                          additionalProperties:
                            properties:
                              consumerProperties:
                                additionalProperties:
                                  type: string
                                type: object
                              cryptoConfig:
                                properties:
                                  consumerCryptoFailureAction:
                                    type: string
                                  cryptoKeyReaderClassName:
                                    type: string
                                  cryptoKeyReaderConfig:
                                    additionalProperties:
                                      type: string
                                    type: object
                                  cryptoSecrets:
                                    items:
                                      properties:
                                        asVolume:
                                          description: The directory in which the key appears.
                                          type: string
                                        secretKey:
                                          type: string
                                        secretName:
                                          type: string
                                      type: object
                                    type: array
                                  encryptionKeys:
                                    items:
                                      type: string
                                    type: array
                                  producerCryptoFailureAction:
                                    type: string
                                type: object
                              isRegexPattern:
                                type: boolean
                              receiverQueueSize:
                                format: int32
                                type: integer
                              schemaProperties:
                                additionalProperties:
                                  type: string
                                type: object
                              schemaType:
                                type: string
                              serdeClassname:
                                type: string
                            type: object
                          description: Consumer settings, by topic.
                          type: object
                        topicPattern:
                          type: string
                        topics:
                          items:
                            type: string
                          type: array
                        typeClassName:
                          description: Defaults to [B, a byte array.
                          type: string
                      type: object
                    java:
                      properties:
                        entryClass:
                          type: string
                        extraDependenciesDir:
                          type: string
                        instancePath:
                          type: string
                        jar:
                          description: The path of the JAR or NAR in the container.
                          type: string
                        jarLocation:
                          description: Where to download it from at each start.
                          type: string
                        javaOpts:
                          description: >-
                            Options for the JVM. Each is split into words as a shell would, but nothing in
                            it is run.
                          items:
                            type: string
                          type: array
                        log:
                          properties:
                            format:
                              enum:
                              - json
                              - text
                              type: string
                            javaLog4JConfigFileType:
                              enum:
                              - yaml
                              - xml
                              - ini
                              type: string
                            level:
                              enum:
                              - "off"
                              - trace
                              - debug
                              - info
                              - warn
                              - error
                              - fatal
                              - all
                              - panic
                              type: string
                            logConfig:
                              description: A key of a ConfigMap that replaces the generated configuration.
                              properties:
                                key:
                                  type: string
                                name:
                                  type: string
                              type: object
                            rotatePolicy:
                              description: Also writes the log to files, of which five are kept.
                              enum:
                              - TimedPolicyWithDaily
                              - TimedPolicyWithWeekly
                              - TimedPolicyWithMonthly
                              - SizedPolicyWith10MB
                              - SizedPolicyWith50MB
                              - SizedPolicyWith100MB
                              type: string
                          type: object
                      type: object
                    logTopic:
                      description: Where the instance's log goes, besides the console.
                      type: string
                    logTopicAgent:
                      description: >-
                        What sends the log. Defaults to runtime for a Function, and to sidecar for a
                        connector.
                      enum:
                      - runtime
                      - sidecar
                      type: string
                    maxMessageRetry:
                      format: int32
                      type: integer
                    maxPendingAsyncRequests:
                      description: Defaults to 1000.
                      format: int32
                      type: integer
                    maxReplicas:
                      description: The autoscaler's upper bound. There is a HorizontalPodAutoscaler when it is set.
                      format: int32
                      type: integer
                    minReplicas:
                      default: 1
                      description: The autoscaler's lower bound. Defaults to 1.
                      format: int32
                      minimum: 0
                      type: integer
                    name:
                      description: The name in Pulsar. Defaults to the object's name.
                      type: string
                    namespace:
                      description: The Pulsar namespace. Defaults to default.
                      type: string
                    output:
                      description: The topic to write.
                      properties:
                        customSchemaSinks:
                          additionalProperties:
                            type: string
                          description: JSON with schemaProperties and consumerProperties, by topic.
                          type: object
                        producerConf:
                          properties:
                            batchBuilder:
                              type: string
                            compressionType:
                              description: Defaults to LZ4.
                              enum:
                              - NONE
                              - LZ4
                              - ZLIB
                              - ZSTD
                              - SNAPPY
                              type: string
                            cryptoConfig:
                              properties:
                                consumerCryptoFailureAction:
                                  type: string
                                cryptoKeyReaderClassName:
                                  type: string
                                cryptoKeyReaderConfig:
                                  additionalProperties:
                                    type: string
                                  type: object
                                cryptoSecrets:
                                  items:
                                    properties:
                                      asVolume:
                                        description: The directory in which the key appears.
                                        type: string
                                      secretKey:
                                        type: string
                                      secretName:
                                        type: string
                                    type: object
                                  type: array
                                encryptionKeys:
                                  items:
                                    type: string
                                  type: array
                                producerCryptoFailureAction:
                                  type: string
                              type: object
                            maxPendingMessages:
                              format: int32
                              type: integer
                            maxPendingMessagesAcrossPartitions:
                              format: int32
                              type: integer
                            useThreadLocalProducers:
                              type: boolean
                          type: object
                        sinkSchemaType:
                          type: string
                        sinkSerdeClassName:
                          type: string
                        topic:
                          type: string
                        typeClassName:
                          description: Defaults to [B, a byte array.
                          type: string
                      type: object
                    persistentVolumeClaimRetentionPolicy:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    pod:
                      properties:
                        affinity:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        annotations:
                          additionalProperties:
                            type: string
                          type: object
                        autoScalingBehavior:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        autoScalingMetrics:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        builtinAutoscaler:
                          description: >-
                            Rules such as AverageUtilizationCPUPercent80, in percent of the limit. They win
                            over autoScalingMetrics.
                          items:
                            type: string
                          type: array
                        disableDefaultAffinity:
                          description: Leaves out the preference for one pod on each node.
                          type: boolean
                        env:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        imagePullSecrets:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        initContainers:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        labels:
                          additionalProperties:
                            type: string
                          type: object
                        liveness:
                          description: Probes the instance's metrics port, if periodSeconds is set.
                          properties:
                            failureThreshold:
                              format: int32
                              type: integer
                            initialDelaySeconds:
                              format: int32
                              type: integer
                            periodSeconds:
                              format: int32
                              type: integer
                            successThreshold:
                              format: int32
                              type: integer
                          type: object
                        nodeSelector:
                          additionalProperties:
                            type: string
                          type: object
                        securityContext:
                          description: "Replaces the default: user 10000, group 10001 and the runtime's seccomp profile."
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        serviceAccountName:
                          type: string
                        sidecars:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        startupProbe:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        terminationGracePeriodSeconds:
                          format: int64
                          type: integer
                        tolerations:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        volumes:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        vpa:
                          description: Asks for a VerticalPodAutoscaler.
                          properties:
                            resourcePolicy:
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            updatePolicy:
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                          type: object
                      type: object
                    processingGuarantee:
                      description: Defaults to atleast_once.
                      enum:
                      - atleast_once
                      - atmost_once
                      - effectively_once
                      - manual
                      type: string
                    pulsar:
                      description: How to reach Pulsar.
                      properties:
                        authConfig:
                          description: Wins over authSecret.
                          properties:
                            genericAuth:
                              properties:
                                clientAuthenticationParameters:
                                  type: string
                                clientAuthenticationPlugin:
                                  type: string
                              type: object
                            oauth2Config:
                              description: Wins over genericAuth.
                              properties:
                                audience:
                                  type: string
                                issuerUrl:
                                  type: string
                                keySecretKey:
                                  type: string
                                keySecretName:
                                  type: string
                                scope:
                                  type: string
                              type: object
                          type: object
                        authSecret:
                          description: >-
                            A Secret with the keys clientAuthenticationPlugin and
                            clientAuthenticationParameters.
                          type: string
                        cleanupAuthConfig:
                          description: Wins over authConfig when the subscription is removed.
                          properties:
                            genericAuth:
                              properties:
                                clientAuthenticationParameters:
                                  type: string
                                clientAuthenticationPlugin:
                                  type: string
                              type: object
                            oauth2Config:
                              description: Wins over genericAuth.
                              properties:
                                audience:
                                  type: string
                                issuerUrl:
                                  type: string
                                keySecretKey:
                                  type: string
                                keySecretName:
                                  type: string
                                scope:
                                  type: string
                              type: object
                          type: object
                        pulsarConfig:
                          description: A ConfigMap with the keys brokerServiceURL and webServiceURL.
                          type: string
                        tlsConfig:
                          description: Wins over tlsSecret, even when it is not enabled.
                          properties:
                            allowInsecure:
                              type: boolean
                            certSecretKey:
                              type: string
                            certSecretName:
                              description: The Secret with the certificate to trust.
                              type: string
                            enabled:
                              type: boolean
                            hostnameVerification:
                              type: boolean
                          type: object
                        tlsSecret:
                          description: >-
                            A Secret with the keys tlsTrustCertsFilePath, tlsAllowInsecureConnection and
                            tlsHostnameVerificationEnable.
                          type: string
                      type: object
                    pulsarPackageService:
                      description: How to reach another Pulsar, for downloads only.
                      properties:
                        authConfig:
                          description: Wins over authSecret.
                          properties:
                            genericAuth:
                              properties:
                                clientAuthenticationParameters:
                                  type: string
                                clientAuthenticationPlugin:
                                  type: string
                              type: object
                            oauth2Config:
                              description: Wins over genericAuth.
                              properties:
                                audience:
                                  type: string
                                issuerUrl:
                                  type: string
                                keySecretKey:
                                  type: string
                                keySecretName:
                                  type: string
                                scope:
                                  type: string
                              type: object
                          type: object
                        authSecret:
                          description: >-
                            A Secret with the keys clientAuthenticationPlugin and
                            clientAuthenticationParameters.
                          type: string
                        cleanupAuthConfig:
                          description: Wins over authConfig when the subscription is removed.
                          properties:
                            genericAuth:
                              properties:
                                clientAuthenticationParameters:
                                  type: string
                                clientAuthenticationPlugin:
                                  type: string
                              type: object
                            oauth2Config:
                              description: Wins over genericAuth.
                              properties:
                                audience:
                                  type: string
                                issuerUrl:
                                  type: string
                                keySecretKey:
                                  type: string
                                keySecretName:
                                  type: string
                                scope:
                                  type: string
                              type: object
                          type: object
                        pulsarConfig:
                          description: A ConfigMap with the keys brokerServiceURL and webServiceURL.
                          type: string
                        tlsConfig:
                          description: Wins over tlsSecret, even when it is not enabled.
                          properties:
                            allowInsecure:
                              type: boolean
                            certSecretKey:
                              type: string
                            certSecretName:
                              description: The Secret with the certificate to trust.
                              type: string
                            enabled:
                              type: boolean
                            hostnameVerification:
                              type: boolean
                          type: object
                        tlsSecret:
                          description: >-
                            A Secret with the keys tlsTrustCertsFilePath, tlsAllowInsecureConnection and
                            tlsHostnameVerificationEnable.
                          type: string
                      type: object
                    python:
                      properties:
                        log:
                          properties:
                            format:
                              enum:
                              - json
                              - text
                              type: string
                            javaLog4JConfigFileType:
                              enum:
                              - yaml
                              - xml
                              - ini
                              type: string
                            level:
                              enum:
                              - "off"
                              - trace
                              - debug
                              - info
                              - warn
                              - error
                              - fatal
                              - all
                              - panic
                              type: string
                            logConfig:
                              description: A key of a ConfigMap that replaces the generated configuration.
                              properties:
                                key:
                                  type: string
                                name:
                                  type: string
                              type: object
                            rotatePolicy:
                              description: Also writes the log to files, of which five are kept.
                              enum:
                              - TimedPolicyWithDaily
                              - TimedPolicyWithWeekly
                              - TimedPolicyWithMonthly
                              - SizedPolicyWith10MB
                              - SizedPolicyWith50MB
                              - SizedPolicyWith100MB
                              type: string
                          type: object
                        py:
                          description: The path of the file or package in the container.
                          type: string
                        pyLocation:
                          description: Where to download it from at each start.
                          type: string
                      type: object
                    replicas:
                      description: Defaults to minReplicas.
                      format: int32
                      minimum: 0
                      type: integer
                    resources:
                      description: The container's resources. Memory is required.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    retainKeyOrdering:
                      type: boolean
                    retainOrdering:
                      type: boolean
                    runtimeFlags:
                      type: string
                    secretsMap:
                      additionalProperties:
                        properties:
                          key:
                            type: string
                          path:
                            description: The Secret's name.
                            type: string
                        type: object
                      description: Keys of Secrets, by the name under which the instance asks for them.
                      type: object
                    showPreciseParallelism:
                      description: Tells each instance the number of replicas, so that scaling restarts them all.
                      type: boolean
                    sinkConfig:
                      description: A connector that takes the place of a Function's input or output.
                      properties:
                        className:
                          type: string
                        configs:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        sinkType:
                          type: string
                        typeClassName:
                          type: string
                      type: object
                    skipToLatest:
                      type: boolean
                    sourceConfig:
                      description: A connector that takes the place of a Function's input or output.
                      properties:
                        batchSourceConfig:
                          properties:
                            discoveryTriggererClassName:
                              type: string
                            discoveryTriggererConfig:
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                          type: object
                        className:
                          type: string
                        configs:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        sourceType:
                          type: string
                        typeClassName:
                          type: string
                      type: object
                    statefulConfig:
                      properties:
                        pulsar:
                          properties:
                            javaProvider:
                              properties:
                                className:
                                  type: string
                                config:
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                              type: object
                            serviceUrl:
                              description: The address of BookKeeper's table service.
                              type: string
                          type: object
                      type: object
                    subscriptionName:
                      description: Defaults to tenant/namespace/name.
                      type: string
                    subscriptionPosition:
                      description: Where a new subscription starts.
                      enum:
                      - latest
                      - earliest
                      type: string
                    tenant:
                      description: The Pulsar tenant. Defaults to public.
                      type: string
                    timeout:
                      description: Milliseconds until a message that is not acknowledged is delivered again.
                      format: int32
                      type: integer
                    volumeClaimTemplates:
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                    volumeMounts:
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                    windowConfig:
                      properties:
                        actualWindowFunctionClassName:
                          description: Always replaced by className.
                          type: string
                        lateDataTopic:
                          type: string
                        maxLagMs:
                          format: int64
                          type: integer
                        processingGuarantees:
                          enum:
                          - ATLEAST_ONCE
                          - ATMOST_ONCE
                          type: string
                        slidingIntervalCount:
                          description: Defaults to windowLengthCount.
                          format: int32
                          type: integer
                        slidingIntervalDurationMs:
                          description: Defaults to windowLengthDurationMs.
                          format: int64
                          type: integer
                        timestampExtractorClassName:
                          type: string
                        watermarkEmitIntervalMs:
                          format: int64
                          type: integer
                        windowLengthCount:
                          format: int32
                          type: integer
                        windowLengthDurationMs:
                          format: int64
                          type: integer
                      type: object
                  type: object
                type: array
              sinks:
                description: Each becomes a Sink named <mesh>-<name>.
                items:
                  properties:
                    autoAck:
                      description: Defaults to true.
                      type: boolean
                    autoscaling:
                      description: >-
                        Has KEDA set the replicas by the backlog of the subscription, in place of
                        minReplicas and maxReplicas.
                      properties:
                        cooldownSeconds:
                          description: >-
                            How long a replica must have been needless before it is removed. Defaults to
                            300.
                          format: uint32
                          maximum: 3600
                          minimum: 0
                          type: integer
                        max:
                          description: The most replicas.
                          format: uint32
                          maximum: 10000
                          minimum: 1
                          type: integer
                        min:
                          description: The fewest replicas. Defaults to 0.
                          format: uint32
                          maximum: 10000
                          minimum: 0
                          type: integer
                        targetSeconds:
                          description: >-
                            Replicas are added until they would finish the backlog in this time. Defaults
                            to 30.
                          format: uint32
                          maximum: 3600
                          minimum: 1
                          type: integer
                      required:
                      - max
                      type: object
                    className:
                      description: The class of the function or connector.
                      type: string
                    cleanupImage:
                      type: string
                    cleanupSubscription:
                      description: >-
                        Removes the subscription, or a batch source's intermediate topic, when the
                        object is deleted.
                      type: boolean
                    clusterName:
                      description: The Pulsar cluster. Defaults to kubernetes.
                      type: string
                    deadLetterTopic:
                      type: string
                    downloaderImage:
                      type: string
                    filebeatImage:
                      type: string
                    genericRuntime:
                      properties:
                        functionFile:
                          description: The path of the function in the container.
                          type: string
                        functionFileLocation:
                          description: Where to download it from at each start.
                          type: string
                        language:
                          type: string
                      type: object
                    golang:
                      properties:
                        go:
                          description: The path of the program in the container.
                          type: string
                        goLocation:
                          description: Where to download it from at each start.
                          type: string
                        log:
                          properties:
                            format:
                              enum:
                              - json
                              - text
                              type: string
                            javaLog4JConfigFileType:
                              enum:
                              - yaml
                              - xml
                              - ini
                              type: string
                            level:
                              enum:
                              - "off"
                              - trace
                              - debug
                              - info
                              - warn
                              - error
                              - fatal
                              - all
                              - panic
                              type: string
                            logConfig:
                              description: A key of a ConfigMap that replaces the generated configuration.
                              properties:
                                key:
                                  type: string
                                name:
                                  type: string
                              type: object
                            rotatePolicy:
                              description: Also writes the log to files, of which five are kept.
                              enum:
                              - TimedPolicyWithDaily
                              - TimedPolicyWithWeekly
                              - TimedPolicyWithMonthly
                              - SizedPolicyWith10MB
                              - SizedPolicyWith50MB
                              - SizedPolicyWith100MB
                              type: string
                          type: object
                      type: object
                    image:
                      type: string
                    imageHasGet:
                      description: Whether the image has wget.
                      type: boolean
                    imageHasPulsarctl:
                      description: Whether the image has pulsarctl, which is then used in place of pulsar-admin.
                      type: boolean
                    imagePullPolicy:
                      type: string
                    input:
                      description: The topics to read.
                      properties:
                        customSchemaSources:
                          additionalProperties:
                            type: string
                          description: Schema types, by topic.
                          type: object
                        customSerdeSources:
                          additionalProperties:
                            type: string
                          description: SerDe classes, by topic.
                          type: object
                        sourceSpecs:
                          additionalProperties:
                            properties:
                              consumerProperties:
                                additionalProperties:
                                  type: string
                                type: object
                              cryptoConfig:
                                properties:
                                  consumerCryptoFailureAction:
                                    type: string
                                  cryptoKeyReaderClassName:
                                    type: string
                                  cryptoKeyReaderConfig:
                                    additionalProperties:
                                      type: string
                                    type: object
                                  cryptoSecrets:
                                    items:
                                      properties:
                                        asVolume:
                                          description: The directory in which the key appears.
                                          type: string
                                        secretKey:
                                          type: string
                                        secretName:
                                          type: string
                                      type: object
                                    type: array
                                  encryptionKeys:
                                    items:
                                      type: string
                                    type: array
                                  producerCryptoFailureAction:
                                    type: string
                                type: object
                              isRegexPattern:
                                type: boolean
                              receiverQueueSize:
                                format: int32
                                type: integer
                              schemaProperties:
                                additionalProperties:
                                  type: string
                                type: object
                              schemaType:
                                type: string
                              serdeClassname:
                                type: string
                            type: object
                          description: Consumer settings, by topic.
                          type: object
                        topicPattern:
                          type: string
                        topics:
                          items:
                            type: string
                          type: array
                        typeClassName:
                          description: Defaults to [B, a byte array.
                          type: string
                      type: object
                    java:
                      properties:
                        entryClass:
                          type: string
                        extraDependenciesDir:
                          type: string
                        instancePath:
                          type: string
                        jar:
                          description: The path of the JAR or NAR in the container.
                          type: string
                        jarLocation:
                          description: Where to download it from at each start.
                          type: string
                        javaOpts:
                          description: >-
                            Options for the JVM. Each is split into words as a shell would, but nothing in
                            it is run.
                          items:
                            type: string
                          type: array
                        log:
                          properties:
                            format:
                              enum:
                              - json
                              - text
                              type: string
                            javaLog4JConfigFileType:
                              enum:
                              - yaml
                              - xml
                              - ini
                              type: string
                            level:
                              enum:
                              - "off"
                              - trace
                              - debug
                              - info
                              - warn
                              - error
                              - fatal
                              - all
                              - panic
                              type: string
                            logConfig:
                              description: A key of a ConfigMap that replaces the generated configuration.
                              properties:
                                key:
                                  type: string
                                name:
                                  type: string
                              type: object
                            rotatePolicy:
                              description: Also writes the log to files, of which five are kept.
                              enum:
                              - TimedPolicyWithDaily
                              - TimedPolicyWithWeekly
                              - TimedPolicyWithMonthly
                              - SizedPolicyWith10MB
                              - SizedPolicyWith50MB
                              - SizedPolicyWith100MB
                              type: string
                          type: object
                      type: object
                    logTopic:
                      description: Where the instance's log goes, besides the console.
                      type: string
                    logTopicAgent:
                      description: >-
                        What sends the log. Defaults to runtime for a Function, and to sidecar for a
                        connector.
                      enum:
                      - runtime
                      - sidecar
                      type: string
                    maxMessageRetry:
                      format: int32
                      type: integer
                    maxReplicas:
                      description: The autoscaler's upper bound. There is a HorizontalPodAutoscaler when it is set.
                      format: int32
                      type: integer
                    minReplicas:
                      default: 1
                      description: The autoscaler's lower bound. Defaults to 1.
                      format: int32
                      minimum: 0
                      type: integer
                    name:
                      description: The name in Pulsar. Defaults to the object's name.
                      type: string
                    namespace:
                      description: The Pulsar namespace. Defaults to default.
                      type: string
                    negativeAckRedeliveryDelayMs:
                      format: int32
                      type: integer
                    pod:
                      properties:
                        affinity:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        annotations:
                          additionalProperties:
                            type: string
                          type: object
                        autoScalingBehavior:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        autoScalingMetrics:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        builtinAutoscaler:
                          description: >-
                            Rules such as AverageUtilizationCPUPercent80, in percent of the limit. They win
                            over autoScalingMetrics.
                          items:
                            type: string
                          type: array
                        disableDefaultAffinity:
                          description: Leaves out the preference for one pod on each node.
                          type: boolean
                        env:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        imagePullSecrets:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        initContainers:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        labels:
                          additionalProperties:
                            type: string
                          type: object
                        liveness:
                          description: Probes the instance's metrics port, if periodSeconds is set.
                          properties:
                            failureThreshold:
                              format: int32
                              type: integer
                            initialDelaySeconds:
                              format: int32
                              type: integer
                            periodSeconds:
                              format: int32
                              type: integer
                            successThreshold:
                              format: int32
                              type: integer
                          type: object
                        nodeSelector:
                          additionalProperties:
                            type: string
                          type: object
                        securityContext:
                          description: "Replaces the default: user 10000, group 10001 and the runtime's seccomp profile."
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        serviceAccountName:
                          type: string
                        sidecars:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        startupProbe:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        terminationGracePeriodSeconds:
                          format: int64
                          type: integer
                        tolerations:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        volumes:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        vpa:
                          description: Asks for a VerticalPodAutoscaler.
                          properties:
                            resourcePolicy:
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            updatePolicy:
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                          type: object
                      type: object
                    processingGuarantee:
                      description: Defaults to atleast_once.
                      enum:
                      - atleast_once
                      - atmost_once
                      - effectively_once
                      - manual
                      type: string
                    pulsar:
                      description: How to reach Pulsar.
                      properties:
                        authConfig:
                          description: Wins over authSecret.
                          properties:
                            genericAuth:
                              properties:
                                clientAuthenticationParameters:
                                  type: string
                                clientAuthenticationPlugin:
                                  type: string
                              type: object
                            oauth2Config:
                              description: Wins over genericAuth.
                              properties:
                                audience:
                                  type: string
                                issuerUrl:
                                  type: string
                                keySecretKey:
                                  type: string
                                keySecretName:
                                  type: string
                                scope:
                                  type: string
                              type: object
                          type: object
                        authSecret:
                          description: >-
                            A Secret with the keys clientAuthenticationPlugin and
                            clientAuthenticationParameters.
                          type: string
                        cleanupAuthConfig:
                          description: Wins over authConfig when the subscription is removed.
                          properties:
                            genericAuth:
                              properties:
                                clientAuthenticationParameters:
                                  type: string
                                clientAuthenticationPlugin:
                                  type: string
                              type: object
                            oauth2Config:
                              description: Wins over genericAuth.
                              properties:
                                audience:
                                  type: string
                                issuerUrl:
                                  type: string
                                keySecretKey:
                                  type: string
                                keySecretName:
                                  type: string
                                scope:
                                  type: string
                              type: object
                          type: object
                        pulsarConfig:
                          description: A ConfigMap with the keys brokerServiceURL and webServiceURL.
                          type: string
                        tlsConfig:
                          description: Wins over tlsSecret, even when it is not enabled.
                          properties:
                            allowInsecure:
                              type: boolean
                            certSecretKey:
                              type: string
                            certSecretName:
                              description: The Secret with the certificate to trust.
                              type: string
                            enabled:
                              type: boolean
                            hostnameVerification:
                              type: boolean
                          type: object
                        tlsSecret:
                          description: >-
                            A Secret with the keys tlsTrustCertsFilePath, tlsAllowInsecureConnection and
                            tlsHostnameVerificationEnable.
                          type: string
                      type: object
                    pulsarPackageService:
                      description: How to reach another Pulsar, for downloads only.
                      properties:
                        authConfig:
                          description: Wins over authSecret.
                          properties:
                            genericAuth:
                              properties:
                                clientAuthenticationParameters:
                                  type: string
                                clientAuthenticationPlugin:
                                  type: string
                              type: object
                            oauth2Config:
                              description: Wins over genericAuth.
                              properties:
                                audience:
                                  type: string
                                issuerUrl:
                                  type: string
                                keySecretKey:
                                  type: string
                                keySecretName:
                                  type: string
                                scope:
                                  type: string
                              type: object
                          type: object
                        authSecret:
                          description: >-
                            A Secret with the keys clientAuthenticationPlugin and
                            clientAuthenticationParameters.
                          type: string
                        cleanupAuthConfig:
                          description: Wins over authConfig when the subscription is removed.
                          properties:
                            genericAuth:
                              properties:
                                clientAuthenticationParameters:
                                  type: string
                                clientAuthenticationPlugin:
                                  type: string
                              type: object
                            oauth2Config:
                              description: Wins over genericAuth.
                              properties:
                                audience:
                                  type: string
                                issuerUrl:
                                  type: string
                                keySecretKey:
                                  type: string
                                keySecretName:
                                  type: string
                                scope:
                                  type: string
                              type: object
                          type: object
                        pulsarConfig:
                          description: A ConfigMap with the keys brokerServiceURL and webServiceURL.
                          type: string
                        tlsConfig:
                          description: Wins over tlsSecret, even when it is not enabled.
                          properties:
                            allowInsecure:
                              type: boolean
                            certSecretKey:
                              type: string
                            certSecretName:
                              description: The Secret with the certificate to trust.
                              type: string
                            enabled:
                              type: boolean
                            hostnameVerification:
                              type: boolean
                          type: object
                        tlsSecret:
                          description: >-
                            A Secret with the keys tlsTrustCertsFilePath, tlsAllowInsecureConnection and
                            tlsHostnameVerificationEnable.
                          type: string
                      type: object
                    python:
                      properties:
                        log:
                          properties:
                            format:
                              enum:
                              - json
                              - text
                              type: string
                            javaLog4JConfigFileType:
                              enum:
                              - yaml
                              - xml
                              - ini
                              type: string
                            level:
                              enum:
                              - "off"
                              - trace
                              - debug
                              - info
                              - warn
                              - error
                              - fatal
                              - all
                              - panic
                              type: string
                            logConfig:
                              description: A key of a ConfigMap that replaces the generated configuration.
                              properties:
                                key:
                                  type: string
                                name:
                                  type: string
                              type: object
                            rotatePolicy:
                              description: Also writes the log to files, of which five are kept.
                              enum:
                              - TimedPolicyWithDaily
                              - TimedPolicyWithWeekly
                              - TimedPolicyWithMonthly
                              - SizedPolicyWith10MB
                              - SizedPolicyWith50MB
                              - SizedPolicyWith100MB
                              type: string
                          type: object
                        py:
                          description: The path of the file or package in the container.
                          type: string
                        pyLocation:
                          description: Where to download it from at each start.
                          type: string
                      type: object
                    replicas:
                      description: Defaults to minReplicas.
                      format: int32
                      minimum: 0
                      type: integer
                    resources:
                      description: The container's resources. Memory is required.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    retainKeyOrdering:
                      type: boolean
                    retainOrdering:
                      type: boolean
                    runtimeFlags:
                      type: string
                    secretsMap:
                      additionalProperties:
                        properties:
                          key:
                            type: string
                          path:
                            description: The Secret's name.
                            type: string
                        type: object
                      description: Keys of Secrets, by the name under which the instance asks for them.
                      type: object
                    showPreciseParallelism:
                      description: Tells each instance the number of replicas, so that scaling restarts them all.
                      type: boolean
                    sinkConfig:
                      description: The sink's configuration.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    sinkType:
                      type: string
                    statefulConfig:
                      properties:
                        pulsar:
                          properties:
                            javaProvider:
                              properties:
                                className:
                                  type: string
                                config:
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                              type: object
                            serviceUrl:
                              description: The address of BookKeeper's table service.
                              type: string
                          type: object
                      type: object
                    subscriptionName:
                      description: Defaults to tenant/namespace/name.
                      type: string
                    subscriptionPosition:
                      description: Where a new subscription starts.
                      enum:
                      - latest
                      - earliest
                      type: string
                    tenant:
                      description: The Pulsar tenant. Defaults to public.
                      type: string
                    timeout:
                      description: Milliseconds until a message that is not acknowledged is delivered again.
                      format: int32
                      type: integer
                    volumeMounts:
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                  type: object
                type: array
              sources:
                description: Each becomes a Source named <mesh>-<name>.
                items:
                  properties:
                    batchSourceConfig:
                      properties:
                        discoveryTriggererClassName:
                          type: string
                        discoveryTriggererConfig:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                    className:
                      description: The class of the function or connector.
                      type: string
                    cleanupImage:
                      type: string
                    cleanupSubscription:
                      description: >-
                        Removes the subscription, or a batch source's intermediate topic, when the
                        object is deleted.
                      type: boolean
                    clusterName:
                      description: The Pulsar cluster. Defaults to kubernetes.
                      type: string
                    downloaderImage:
                      type: string
                    filebeatImage:
                      type: string
                    forwardSourceMessageProperty:
                      description: Defaults to true.
                      type: boolean
                    genericRuntime:
                      properties:
                        functionFile:
                          description: The path of the function in the container.
                          type: string
                        functionFileLocation:
                          description: Where to download it from at each start.
                          type: string
                        language:
                          type: string
                      type: object
                    golang:
                      properties:
                        go:
                          description: The path of the program in the container.
                          type: string
                        goLocation:
                          description: Where to download it from at each start.
                          type: string
                        log:
                          properties:
                            format:
                              enum:
                              - json
                              - text
                              type: string
                            javaLog4JConfigFileType:
                              enum:
                              - yaml
                              - xml
                              - ini
                              type: string
                            level:
                              enum:
                              - "off"
                              - trace
                              - debug
                              - info
                              - warn
                              - error
                              - fatal
                              - all
                              - panic
                              type: string
                            logConfig:
                              description: A key of a ConfigMap that replaces the generated configuration.
                              properties:
                                key:
                                  type: string
                                name:
                                  type: string
                              type: object
                            rotatePolicy:
                              description: Also writes the log to files, of which five are kept.
                              enum:
                              - TimedPolicyWithDaily
                              - TimedPolicyWithWeekly
                              - TimedPolicyWithMonthly
                              - SizedPolicyWith10MB
                              - SizedPolicyWith50MB
                              - SizedPolicyWith100MB
                              type: string
                          type: object
                      type: object
                    image:
                      type: string
                    imageHasGet:
                      description: Whether the image has wget.
                      type: boolean
                    imageHasPulsarctl:
                      description: Whether the image has pulsarctl, which is then used in place of pulsar-admin.
                      type: boolean
                    imagePullPolicy:
                      type: string
                    java:
                      properties:
                        entryClass:
                          type: string
                        extraDependenciesDir:
                          type: string
                        instancePath:
                          type: string
                        jar:
                          description: The path of the JAR or NAR in the container.
                          type: string
                        jarLocation:
                          description: Where to download it from at each start.
                          type: string
                        javaOpts:
                          description: >-
                            Options for the JVM. Each is split into words as a shell would, but nothing in
                            it is run.
                          items:
                            type: string
                          type: array
                        log:
                          properties:
                            format:
                              enum:
                              - json
                              - text
                              type: string
                            javaLog4JConfigFileType:
                              enum:
                              - yaml
                              - xml
                              - ini
                              type: string
                            level:
                              enum:
                              - "off"
                              - trace
                              - debug
                              - info
                              - warn
                              - error
                              - fatal
                              - all
                              - panic
                              type: string
                            logConfig:
                              description: A key of a ConfigMap that replaces the generated configuration.
                              properties:
                                key:
                                  type: string
                                name:
                                  type: string
                              type: object
                            rotatePolicy:
                              description: Also writes the log to files, of which five are kept.
                              enum:
                              - TimedPolicyWithDaily
                              - TimedPolicyWithWeekly
                              - TimedPolicyWithMonthly
                              - SizedPolicyWith10MB
                              - SizedPolicyWith50MB
                              - SizedPolicyWith100MB
                              type: string
                          type: object
                      type: object
                    logTopic:
                      description: Where the instance's log goes, besides the console.
                      type: string
                    logTopicAgent:
                      description: >-
                        What sends the log. Defaults to runtime for a Function, and to sidecar for a
                        connector.
                      enum:
                      - runtime
                      - sidecar
                      type: string
                    maxReplicas:
                      description: The autoscaler's upper bound. There is a HorizontalPodAutoscaler when it is set.
                      format: int32
                      type: integer
                    minReplicas:
                      default: 1
                      description: The autoscaler's lower bound. Defaults to 1.
                      format: int32
                      minimum: 0
                      type: integer
                    name:
                      description: The name in Pulsar. Defaults to the object's name.
                      type: string
                    namespace:
                      description: The Pulsar namespace. Defaults to default.
                      type: string
                    output:
                      description: The topic to write.
                      properties:
                        customSchemaSinks:
                          additionalProperties:
                            type: string
                          description: JSON with schemaProperties and consumerProperties, by topic.
                          type: object
                        producerConf:
                          properties:
                            batchBuilder:
                              type: string
                            compressionType:
                              description: Defaults to LZ4.
                              enum:
                              - NONE
                              - LZ4
                              - ZLIB
                              - ZSTD
                              - SNAPPY
                              type: string
                            cryptoConfig:
                              properties:
                                consumerCryptoFailureAction:
                                  type: string
                                cryptoKeyReaderClassName:
                                  type: string
                                cryptoKeyReaderConfig:
                                  additionalProperties:
                                    type: string
                                  type: object
                                cryptoSecrets:
                                  items:
                                    properties:
                                      asVolume:
                                        description: The directory in which the key appears.
                                        type: string
                                      secretKey:
                                        type: string
                                      secretName:
                                        type: string
                                    type: object
                                  type: array
                                encryptionKeys:
                                  items:
                                    type: string
                                  type: array
                                producerCryptoFailureAction:
                                  type: string
                              type: object
                            maxPendingMessages:
                              format: int32
                              type: integer
                            maxPendingMessagesAcrossPartitions:
                              format: int32
                              type: integer
                            useThreadLocalProducers:
                              type: boolean
                          type: object
                        sinkSchemaType:
                          type: string
                        sinkSerdeClassName:
                          type: string
                        topic:
                          type: string
                        typeClassName:
                          description: Defaults to [B, a byte array.
                          type: string
                      type: object
                    pod:
                      properties:
                        affinity:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        annotations:
                          additionalProperties:
                            type: string
                          type: object
                        autoScalingBehavior:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        autoScalingMetrics:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        builtinAutoscaler:
                          description: >-
                            Rules such as AverageUtilizationCPUPercent80, in percent of the limit. They win
                            over autoScalingMetrics.
                          items:
                            type: string
                          type: array
                        disableDefaultAffinity:
                          description: Leaves out the preference for one pod on each node.
                          type: boolean
                        env:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        imagePullSecrets:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        initContainers:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        labels:
                          additionalProperties:
                            type: string
                          type: object
                        liveness:
                          description: Probes the instance's metrics port, if periodSeconds is set.
                          properties:
                            failureThreshold:
                              format: int32
                              type: integer
                            initialDelaySeconds:
                              format: int32
                              type: integer
                            periodSeconds:
                              format: int32
                              type: integer
                            successThreshold:
                              format: int32
                              type: integer
                          type: object
                        nodeSelector:
                          additionalProperties:
                            type: string
                          type: object
                        securityContext:
                          description: "Replaces the default: user 10000, group 10001 and the runtime's seccomp profile."
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        serviceAccountName:
                          type: string
                        sidecars:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        startupProbe:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        terminationGracePeriodSeconds:
                          format: int64
                          type: integer
                        tolerations:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        volumes:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        vpa:
                          description: Asks for a VerticalPodAutoscaler.
                          properties:
                            resourcePolicy:
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            updatePolicy:
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                          type: object
                      type: object
                    processingGuarantee:
                      description: Defaults to atleast_once.
                      enum:
                      - atleast_once
                      - atmost_once
                      - effectively_once
                      - manual
                      type: string
                    pulsar:
                      description: How to reach Pulsar.
                      properties:
                        authConfig:
                          description: Wins over authSecret.
                          properties:
                            genericAuth:
                              properties:
                                clientAuthenticationParameters:
                                  type: string
                                clientAuthenticationPlugin:
                                  type: string
                              type: object
                            oauth2Config:
                              description: Wins over genericAuth.
                              properties:
                                audience:
                                  type: string
                                issuerUrl:
                                  type: string
                                keySecretKey:
                                  type: string
                                keySecretName:
                                  type: string
                                scope:
                                  type: string
                              type: object
                          type: object
                        authSecret:
                          description: >-
                            A Secret with the keys clientAuthenticationPlugin and
                            clientAuthenticationParameters.
                          type: string
                        cleanupAuthConfig:
                          description: Wins over authConfig when the subscription is removed.
                          properties:
                            genericAuth:
                              properties:
                                clientAuthenticationParameters:
                                  type: string
                                clientAuthenticationPlugin:
                                  type: string
                              type: object
                            oauth2Config:
                              description: Wins over genericAuth.
                              properties:
                                audience:
                                  type: string
                                issuerUrl:
                                  type: string
                                keySecretKey:
                                  type: string
                                keySecretName:
                                  type: string
                                scope:
                                  type: string
                              type: object
                          type: object
                        pulsarConfig:
                          description: A ConfigMap with the keys brokerServiceURL and webServiceURL.
                          type: string
                        tlsConfig:
                          description: Wins over tlsSecret, even when it is not enabled.
                          properties:
                            allowInsecure:
                              type: boolean
                            certSecretKey:
                              type: string
                            certSecretName:
                              description: The Secret with the certificate to trust.
                              type: string
                            enabled:
                              type: boolean
                            hostnameVerification:
                              type: boolean
                          type: object
                        tlsSecret:
                          description: >-
                            A Secret with the keys tlsTrustCertsFilePath, tlsAllowInsecureConnection and
                            tlsHostnameVerificationEnable.
                          type: string
                      type: object
                    pulsarPackageService:
                      description: How to reach another Pulsar, for downloads only.
                      properties:
                        authConfig:
                          description: Wins over authSecret.
                          properties:
                            genericAuth:
                              properties:
                                clientAuthenticationParameters:
                                  type: string
                                clientAuthenticationPlugin:
                                  type: string
                              type: object
                            oauth2Config:
                              description: Wins over genericAuth.
                              properties:
                                audience:
                                  type: string
                                issuerUrl:
                                  type: string
                                keySecretKey:
                                  type: string
                                keySecretName:
                                  type: string
                                scope:
                                  type: string
                              type: object
                          type: object
                        authSecret:
                          description: >-
                            A Secret with the keys clientAuthenticationPlugin and
                            clientAuthenticationParameters.
                          type: string
                        cleanupAuthConfig:
                          description: Wins over authConfig when the subscription is removed.
                          properties:
                            genericAuth:
                              properties:
                                clientAuthenticationParameters:
                                  type: string
                                clientAuthenticationPlugin:
                                  type: string
                              type: object
                            oauth2Config:
                              description: Wins over genericAuth.
                              properties:
                                audience:
                                  type: string
                                issuerUrl:
                                  type: string
                                keySecretKey:
                                  type: string
                                keySecretName:
                                  type: string
                                scope:
                                  type: string
                              type: object
                          type: object
                        pulsarConfig:
                          description: A ConfigMap with the keys brokerServiceURL and webServiceURL.
                          type: string
                        tlsConfig:
                          description: Wins over tlsSecret, even when it is not enabled.
                          properties:
                            allowInsecure:
                              type: boolean
                            certSecretKey:
                              type: string
                            certSecretName:
                              description: The Secret with the certificate to trust.
                              type: string
                            enabled:
                              type: boolean
                            hostnameVerification:
                              type: boolean
                          type: object
                        tlsSecret:
                          description: >-
                            A Secret with the keys tlsTrustCertsFilePath, tlsAllowInsecureConnection and
                            tlsHostnameVerificationEnable.
                          type: string
                      type: object
                    python:
                      properties:
                        log:
                          properties:
                            format:
                              enum:
                              - json
                              - text
                              type: string
                            javaLog4JConfigFileType:
                              enum:
                              - yaml
                              - xml
                              - ini
                              type: string
                            level:
                              enum:
                              - "off"
                              - trace
                              - debug
                              - info
                              - warn
                              - error
                              - fatal
                              - all
                              - panic
                              type: string
                            logConfig:
                              description: A key of a ConfigMap that replaces the generated configuration.
                              properties:
                                key:
                                  type: string
                                name:
                                  type: string
                              type: object
                            rotatePolicy:
                              description: Also writes the log to files, of which five are kept.
                              enum:
                              - TimedPolicyWithDaily
                              - TimedPolicyWithWeekly
                              - TimedPolicyWithMonthly
                              - SizedPolicyWith10MB
                              - SizedPolicyWith50MB
                              - SizedPolicyWith100MB
                              type: string
                          type: object
                        py:
                          description: The path of the file or package in the container.
                          type: string
                        pyLocation:
                          description: Where to download it from at each start.
                          type: string
                      type: object
                    replicas:
                      description: Defaults to minReplicas.
                      format: int32
                      minimum: 0
                      type: integer
                    resources:
                      description: The container's resources. Memory is required.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    runtimeFlags:
                      type: string
                    secretsMap:
                      additionalProperties:
                        properties:
                          key:
                            type: string
                          path:
                            description: The Secret's name.
                            type: string
                        type: object
                      description: Keys of Secrets, by the name under which the instance asks for them.
                      type: object
                    showPreciseParallelism:
                      description: Tells each instance the number of replicas, so that scaling restarts them all.
                      type: boolean
                    sourceConfig:
                      description: The source's configuration.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    sourceType:
                      type: string
                    statefulConfig:
                      properties:
                        pulsar:
                          properties:
                            javaProvider:
                              properties:
                                className:
                                  type: string
                                config:
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                              type: object
                            serviceUrl:
                              description: The address of BookKeeper's table service.
                              type: string
                          type: object
                      type: object
                    tenant:
                      description: The Pulsar tenant. Defaults to public.
                      type: string
                    volumeMounts:
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                  type: object
                type: array
            type: object
          status:
            default:
              observedGeneration: -1
            description: What the controller last observed.
            properties:
              condition:
                description: >-
                  Whether every entry has its StatefulSet and Service. Unlike Ready, it does not
                  wait for pods.
                properties:
                  action:
                    description: Create, Update, Delete, Wait or NoAction.
                    type: string
                  condition:
                    type: string
                  message:
                    type: string
                  reason:
                    type: string
                  status:
                    description: Whether a condition holds.
                    enum:
                    - "True"
                    - "False"
                    - Unknown
                    type: string
                type: object
              conditions:
                description: Ready, and the conditions that it sums up.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      type: string
                    message:
                      description: The cause, and what to do about it.
                      type: string
                    reason:
                      description: A fixed name for the cause.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What the condition is about.
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
              functionConditions:
                additionalProperties:
                  description: The state of one child, in upstream's form.
                  properties:
                    action:
                      description: Create, Update, Delete, Wait or NoAction.
                      type: string
                    condition:
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      description: Whether a condition holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                  type: object
                type: object
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              sinkConditions:
                additionalProperties:
                  description: The state of one child, in upstream's form.
                  properties:
                    action:
                      description: Create, Update, Delete, Wait or NoAction.
                      type: string
                    condition:
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      description: Whether a condition holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                  type: object
                type: object
              sourceConditions:
                additionalProperties:
                  description: The state of one child, in upstream's form.
                  properties:
                    action:
                      description: Create, Update, Delete, Wait or NoAction.
                      type: string
                    condition:
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      description: Whether a condition holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                  type: object
                type: object
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: functions.compute.functionmesh.io
spec:
  group: compute.functionmesh.io
  names:
    kind: Function
    plural: functions
    singular: function
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.replicas
      name: Replicas
      type: integer
    - jsonPath: .status.readyReplicas
      name: Running
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions.Ready.status
      name: Ready
      type: string
    - jsonPath: .status.conditions.Ready.reason
      name: Reason
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A Pulsar function.
        properties:
          spec:
            properties:
              autoAck:
                description: Defaults to true.
                type: boolean
              autoscaling:
                description: >-
                  Has KEDA set the replicas by the backlog of the subscription, in place of
                  minReplicas and maxReplicas.
                properties:
                  cooldownSeconds:
                    description: >-
                      How long a replica must have been needless before it is removed. Defaults to
                      300.
                    format: uint32
                    maximum: 3600
                    minimum: 0
                    type: integer
                  max:
                    description: The most replicas.
                    format: uint32
                    maximum: 10000
                    minimum: 1
                    type: integer
                  min:
                    description: The fewest replicas. Defaults to 0.
                    format: uint32
                    maximum: 10000
                    minimum: 0
                    type: integer
                  targetSeconds:
                    description: >-
                      Replicas are added until they would finish the backlog in this time. Defaults
                      to 30.
                    format: uint32
                    maximum: 3600
                    minimum: 1
                    type: integer
                required:
                - max
                type: object
              className:
                description: The class of the function or connector.
                type: string
              cleanupImage:
                type: string
              cleanupSubscription:
                description: >-
                  Removes the subscription, or a batch source's intermediate topic, when the
                  object is deleted.
                type: boolean
              clusterName:
                description: The Pulsar cluster. Defaults to kubernetes.
                type: string
              deadLetterTopic:
                type: string
              downloaderImage:
                type: string
              filebeatImage:
                type: string
              forwardSourceMessageProperty:
                description: Defaults to true.
                type: boolean
              funcConfig:
                description: What the function reads as its user configuration.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              genericRuntime:
                properties:
                  functionFile:
                    description: The path of the function in the container.
                    type: string
                  functionFileLocation:
                    description: Where to download it from at each start.
                    type: string
                  language:
                    type: string
                type: object
              golang:
                properties:
                  go:
                    description: The path of the program in the container.
                    type: string
                  goLocation:
                    description: Where to download it from at each start.
                    type: string
                  log:
                    properties:
                      format:
                        enum:
                        - json
                        - text
                        type: string
                      javaLog4JConfigFileType:
                        enum:
                        - yaml
                        - xml
                        - ini
                        type: string
                      level:
                        enum:
                        - "off"
                        - trace
                        - debug
                        - info
                        - warn
                        - error
                        - fatal
                        - all
                        - panic
                        type: string
                      logConfig:
                        description: A key of a ConfigMap that replaces the generated configuration.
                        properties:
                          key:
                            type: string
                          name:
                            type: string
                        type: object
                      rotatePolicy:
                        description: Also writes the log to files, of which five are kept.
                        enum:
                        - TimedPolicyWithDaily
                        - TimedPolicyWithWeekly
                        - TimedPolicyWithMonthly
                        - SizedPolicyWith10MB
                        - SizedPolicyWith50MB
                        - SizedPolicyWith100MB
                        type: string
                    type: object
                type: object
              image:
                type: string
              imageHasGet:
                description: Whether the image has wget.
                type: boolean
              imageHasPulsarctl:
                description: Whether the image has pulsarctl, which is then used in place of pulsar-admin.
                type: boolean
              imagePullPolicy:
                type: string
              input:
                description: The topics to read.
                properties:
                  customSchemaSources:
                    additionalProperties:
                      type: string
                    description: Schema types, by topic.
                    type: object
                  customSerdeSources:
                    additionalProperties:
                      type: string
                    description: SerDe classes, by topic.
                    type: object
                  sourceSpecs:
                    additionalProperties:
                      properties:
                        consumerProperties:
                          additionalProperties:
                            type: string
                          type: object
                        cryptoConfig:
                          properties:
                            consumerCryptoFailureAction:
                              type: string
                            cryptoKeyReaderClassName:
                              type: string
                            cryptoKeyReaderConfig:
                              additionalProperties:
                                type: string
                              type: object
                            cryptoSecrets:
                              items:
                                properties:
                                  asVolume:
                                    description: The directory in which the key appears.
                                    type: string
                                  secretKey:
                                    type: string
                                  secretName:
                                    type: string
                                type: object
                              type: array
                            encryptionKeys:
                              items:
                                type: string
                              type: array
                            producerCryptoFailureAction:
                              type: string
                          type: object
                        isRegexPattern:
                          type: boolean
                        receiverQueueSize:
                          format: int32
                          type: integer
                        schemaProperties:
                          additionalProperties:
                            type: string
                          type: object
                        schemaType:
                          type: string
                        serdeClassname:
                          type: string
                      type: object
                    description: Consumer settings, by topic.
                    type: object
                  topicPattern:
                    type: string
                  topics:
                    items:
                      type: string
                    type: array
                  typeClassName:
                    description: Defaults to [B, a byte array.
                    type: string
                type: object
              java:
                properties:
                  entryClass:
                    type: string
                  extraDependenciesDir:
                    type: string
                  instancePath:
                    type: string
                  jar:
                    description: The path of the JAR or NAR in the container.
                    type: string
                  jarLocation:
                    description: Where to download it from at each start.
                    type: string
                  javaOpts:
                    description: >-
                      Options for the JVM. Each is split into words as a shell would, but nothing in
                      it is run.
                    items:
                      type: string
                    type: array
                  log:
                    properties:
                      format:
                        enum:
                        - json
                        - text
                        type: string
                      javaLog4JConfigFileType:
                        enum:
                        - yaml
                        - xml
                        - ini
                        type: string
                      level:
                        enum:
                        - "off"
                        - trace
                        - debug
                        - info
                        - warn
                        - error
                        - fatal
                        - all
                        - panic
                        type: string
                      logConfig:
                        description: A key of a ConfigMap that replaces the generated configuration.
                        properties:
                          key:
                            type: string
                          name:
                            type: string
                        type: object
                      rotatePolicy:
                        description: Also writes the log to files, of which five are kept.
                        enum:
                        - TimedPolicyWithDaily
                        - TimedPolicyWithWeekly
                        - TimedPolicyWithMonthly
                        - SizedPolicyWith10MB
                        - SizedPolicyWith50MB
                        - SizedPolicyWith100MB
                        type: string
                    type: object
                type: object
              logTopic:
                description: Where the instance's log goes, besides the console.
                type: string
              logTopicAgent:
                description: >-
                  What sends the log. Defaults to runtime for a Function, and to sidecar for a
                  connector.
                enum:
                - runtime
                - sidecar
                type: string
              maxMessageRetry:
                format: int32
                type: integer
              maxPendingAsyncRequests:
                description: Defaults to 1000.
                format: int32
                type: integer
              maxReplicas:
                description: The autoscaler's upper bound. There is a HorizontalPodAutoscaler when it is set.
                format: int32
                type: integer
              minReplicas:
                default: 1
                description: The autoscaler's lower bound. Defaults to 1.
                format: int32
                minimum: 0
                type: integer
              name:
                description: The name in Pulsar. Defaults to the object's name.
                type: string
              namespace:
                description: The Pulsar namespace. Defaults to default.
                type: string
              output:
                description: The topic to write.
                properties:
                  customSchemaSinks:
                    additionalProperties:
                      type: string
                    description: JSON with schemaProperties and consumerProperties, by topic.
                    type: object
                  producerConf:
                    properties:
                      batchBuilder:
                        type: string
                      compressionType:
                        description: Defaults to LZ4.
                        enum:
                        - NONE
                        - LZ4
                        - ZLIB
                        - ZSTD
                        - SNAPPY
                        type: string
                      cryptoConfig:
                        properties:
                          consumerCryptoFailureAction:
                            type: string
                          cryptoKeyReaderClassName:
                            type: string
                          cryptoKeyReaderConfig:
                            additionalProperties:
                              type: string
                            type: object
                          cryptoSecrets:
                            items:
                              properties:
                                asVolume:
                                  description: The directory in which the key appears.
                                  type: string
                                secretKey:
                                  type: string
                                secretName:
                                  type: string
                              type: object
                            type: array
                          encryptionKeys:
                            items:
                              type: string
                            type: array
                          producerCryptoFailureAction:
                            type: string
                        type: object
                      maxPendingMessages:
                        format: int32
                        type: integer
                      maxPendingMessagesAcrossPartitions:
                        format: int32
                        type: integer
                      useThreadLocalProducers:
                        type: boolean
                    type: object
                  sinkSchemaType:
                    type: string
                  sinkSerdeClassName:
                    type: string
                  topic:
                    type: string
                  typeClassName:
                    description: Defaults to [B, a byte array.
                    type: string
                type: object
              persistentVolumeClaimRetentionPolicy:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              pod:
                properties:
                  affinity:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  annotations:
                    additionalProperties:
                      type: string
                    type: object
                  autoScalingBehavior:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  autoScalingMetrics:
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  builtinAutoscaler:
                    description: >-
                      Rules such as AverageUtilizationCPUPercent80, in percent of the limit. They win
                      over autoScalingMetrics.
                    items:
                      type: string
                    type: array
                  disableDefaultAffinity:
                    description: Leaves out the preference for one pod on each node.
                    type: boolean
                  env:
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  imagePullSecrets:
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  initContainers:
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  labels:
                    additionalProperties:
                      type: string
                    type: object
                  liveness:
                    description: Probes the instance's metrics port, if periodSeconds is set.
                    properties:
                      failureThreshold:
                        format: int32
                        type: integer
                      initialDelaySeconds:
                        format: int32
                        type: integer
                      periodSeconds:
                        format: int32
                        type: integer
                      successThreshold:
                        format: int32
                        type: integer
                    type: object
                  nodeSelector:
                    additionalProperties:
                      type: string
                    type: object
                  securityContext:
                    description: "Replaces the default: user 10000, group 10001 and the runtime's seccomp profile."
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  serviceAccountName:
                    type: string
                  sidecars:
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  startupProbe:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  terminationGracePeriodSeconds:
                    format: int64
                    type: integer
                  tolerations:
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  volumes:
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  vpa:
                    description: Asks for a VerticalPodAutoscaler.
                    properties:
                      resourcePolicy:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      updatePolicy:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                type: object
              processingGuarantee:
                description: Defaults to atleast_once.
                enum:
                - atleast_once
                - atmost_once
                - effectively_once
                - manual
                type: string
              pulsar:
                description: How to reach Pulsar.
                properties:
                  authConfig:
                    description: Wins over authSecret.
                    properties:
                      genericAuth:
                        properties:
                          clientAuthenticationParameters:
                            type: string
                          clientAuthenticationPlugin:
                            type: string
                        type: object
                      oauth2Config:
                        description: Wins over genericAuth.
                        properties:
                          audience:
                            type: string
                          issuerUrl:
                            type: string
                          keySecretKey:
                            type: string
                          keySecretName:
                            type: string
                          scope:
                            type: string
                        type: object
                    type: object
                  authSecret:
                    description: >-
                      A Secret with the keys clientAuthenticationPlugin and
                      clientAuthenticationParameters.
                    type: string
                  cleanupAuthConfig:
                    description: Wins over authConfig when the subscription is removed.
                    properties:
                      genericAuth:
                        properties:
                          clientAuthenticationParameters:
                            type: string
                          clientAuthenticationPlugin:
                            type: string
                        type: object
                      oauth2Config:
                        description: Wins over genericAuth.
                        properties:
                          audience:
                            type: string
                          issuerUrl:
                            type: string
                          keySecretKey:
                            type: string
                          keySecretName:
                            type: string
                          scope:
                            type: string
                        type: object
                    type: object
                  pulsarConfig:
                    description: A ConfigMap with the keys brokerServiceURL and webServiceURL.
                    type: string
                  tlsConfig:
                    description: Wins over tlsSecret, even when it is not enabled.
                    properties:
                      allowInsecure:
                        type: boolean
                      certSecretKey:
                        type: string
                      certSecretName:
                        description: The Secret with the certificate to trust.
                        type: string
                      enabled:
                        type: boolean
                      hostnameVerification:
                        type: boolean
                    type: object
                  tlsSecret:
                    description: >-
                      A Secret with the keys tlsTrustCertsFilePath, tlsAllowInsecureConnection and
                      tlsHostnameVerificationEnable.
                    type: string
                type: object
              pulsarPackageService:
                description: How to reach another Pulsar, for downloads only.
                properties:
                  authConfig:
                    description: Wins over authSecret.
                    properties:
                      genericAuth:
                        properties:
                          clientAuthenticationParameters:
                            type: string
                          clientAuthenticationPlugin:
                            type: string
                        type: object
                      oauth2Config:
                        description: Wins over genericAuth.
                        properties:
                          audience:
                            type: string
                          issuerUrl:
                            type: string
                          keySecretKey:
                            type: string
                          keySecretName:
                            type: string
                          scope:
                            type: string
                        type: object
                    type: object
                  authSecret:
                    description: >-
                      A Secret with the keys clientAuthenticationPlugin and
                      clientAuthenticationParameters.
                    type: string
                  cleanupAuthConfig:
                    description: Wins over authConfig when the subscription is removed.
                    properties:
                      genericAuth:
                        properties:
                          clientAuthenticationParameters:
                            type: string
                          clientAuthenticationPlugin:
                            type: string
                        type: object
                      oauth2Config:
                        description: Wins over genericAuth.
                        properties:
                          audience:
                            type: string
                          issuerUrl:
                            type: string
                          keySecretKey:
                            type: string
                          keySecretName:
                            type: string
                          scope:
                            type: string
                        type: object
                    type: object
                  pulsarConfig:
                    description: A ConfigMap with the keys brokerServiceURL and webServiceURL.
                    type: string
                  tlsConfig:
                    description: Wins over tlsSecret, even when it is not enabled.
                    properties:
                      allowInsecure:
                        type: boolean
                      certSecretKey:
                        type: string
                      certSecretName:
                        description: The Secret with the certificate to trust.
                        type: string
                      enabled:
                        type: boolean
                      hostnameVerification:
                        type: boolean
                    type: object
                  tlsSecret:
                    description: >-
                      A Secret with the keys tlsTrustCertsFilePath, tlsAllowInsecureConnection and
                      tlsHostnameVerificationEnable.
                    type: string
                type: object
              python:
                properties:
                  log:
                    properties:
                      format:
                        enum:
                        - json
                        - text
                        type: string
                      javaLog4JConfigFileType:
                        enum:
                        - yaml
                        - xml
                        - ini
                        type: string
                      level:
                        enum:
                        - "off"
                        - trace
                        - debug
                        - info
                        - warn
                        - error
                        - fatal
                        - all
                        - panic
                        type: string
                      logConfig:
                        description: A key of a ConfigMap that replaces the generated configuration.
                        properties:
                          key:
                            type: string
                          name:
                            type: string
                        type: object
                      rotatePolicy:
                        description: Also writes the log to files, of which five are kept.
                        enum:
                        - TimedPolicyWithDaily
                        - TimedPolicyWithWeekly
                        - TimedPolicyWithMonthly
                        - SizedPolicyWith10MB
                        - SizedPolicyWith50MB
                        - SizedPolicyWith100MB
                        type: string
                    type: object
                  py:
                    description: The path of the file or package in the container.
                    type: string
                  pyLocation:
                    description: Where to download it from at each start.
                    type: string
                type: object
              replicas:
                description: Defaults to minReplicas.
                format: int32
                minimum: 0
                type: integer
              resources:
                description: The container's resources. Memory is required.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              retainKeyOrdering:
                type: boolean
              retainOrdering:
                type: boolean
              runtimeFlags:
                type: string
              secretsMap:
                additionalProperties:
                  properties:
                    key:
                      type: string
                    path:
                      description: The Secret's name.
                      type: string
                  type: object
                description: Keys of Secrets, by the name under which the instance asks for them.
                type: object
              showPreciseParallelism:
                description: Tells each instance the number of replicas, so that scaling restarts them all.
                type: boolean
              sinkConfig:
                description: A connector that takes the place of a Function's input or output.
                properties:
                  className:
                    type: string
                  configs:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  sinkType:
                    type: string
                  typeClassName:
                    type: string
                type: object
              skipToLatest:
                type: boolean
              sourceConfig:
                description: A connector that takes the place of a Function's input or output.
                properties:
                  batchSourceConfig:
                    properties:
                      discoveryTriggererClassName:
                        type: string
                      discoveryTriggererConfig:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                  className:
                    type: string
                  configs:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  sourceType:
                    type: string
                  typeClassName:
                    type: string
                type: object
              statefulConfig:
                properties:
                  pulsar:
                    properties:
                      javaProvider:
                        properties:
                          className:
                            type: string
                          config:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        type: object
                      serviceUrl:
                        description: The address of BookKeeper's table service.
                        type: string
                    type: object
                type: object
              subscriptionName:
                description: Defaults to tenant/namespace/name.
                type: string
              subscriptionPosition:
                description: Where a new subscription starts.
                enum:
                - latest
                - earliest
                type: string
              tenant:
                description: The Pulsar tenant. Defaults to public.
                type: string
              timeout:
                description: Milliseconds until a message that is not acknowledged is delivered again.
                format: int32
                type: integer
              volumeClaimTemplates:
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              volumeMounts:
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              windowConfig:
                properties:
                  actualWindowFunctionClassName:
                    description: Always replaced by className.
                    type: string
                  lateDataTopic:
                    type: string
                  maxLagMs:
                    format: int64
                    type: integer
                  processingGuarantees:
                    enum:
                    - ATLEAST_ONCE
                    - ATMOST_ONCE
                    type: string
                  slidingIntervalCount:
                    description: Defaults to windowLengthCount.
                    format: int32
                    type: integer
                  slidingIntervalDurationMs:
                    description: Defaults to windowLengthDurationMs.
                    format: int64
                    type: integer
                  timestampExtractorClassName:
                    type: string
                  watermarkEmitIntervalMs:
                    format: int64
                    type: integer
                  windowLengthCount:
                    format: int32
                    type: integer
                  windowLengthDurationMs:
                    format: int64
                    type: integer
                type: object
            type: object
            x-kubernetes-validations:
            - message: set one of java, python, golang and genericRuntime
              rule: "[has(self.java), has(self.python), has(self.golang)].exists_one(set, set) || (has(self.genericRuntime) && !has(self.java) && !has(self.python) && !has(self.golang))"
            - message: pulsar.pulsarConfig is required
              rule: has(self.pulsar) && has(self.pulsar.pulsarConfig)
            - message: minReplicas exceeds maxReplicas
              rule: "!has(self.maxReplicas) || self.minReplicas <= self.maxReplicas"
            - message: set only one of maxReplicas and pod.vpa
              rule: "!(has(self.maxReplicas) && has(self.pod) && has(self.pod.vpa))"
            - message: replicas must be 0, or between minReplicas and maxReplicas
              optionalOldSelf: true
              rule: >-
                oldSelf.hasValue() || !has(self.replicas) || self.replicas == 0 ||
                (self.replicas >= self.minReplicas && (!has(self.maxReplicas) || self.replicas <=
                self.maxReplicas))
          status:
            default:
              observedGeneration: -1
            description: What the controller last observed.
            properties:
              appliedGeneration:
                description: The last generation for which every child was written.
                format: int64
                type: integer
              conditions:
                additionalProperties:
                  description: The state of one child, in upstream's form.
                  properties:
                    action:
                      description: Create, Update, Delete, Wait or NoAction.
                      type: string
                    condition:
                      type: string
                    lastTransitionTime:
                      description: When `status` last changed.
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      description: Whether a condition holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What the condition is about.
                      type: string
                  type: object
                description: Ready, which follows the pods, and the state of each child by its kind.
                type: object
              globalBackendConfigRevision:
                type: string
              ignoredFields:
                description: The fields that are set but have no effect.
                items:
                  type: string
                type: array
              namespacedBackendConfigRevision:
                type: string
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              pendingChange:
                description: The paths in the StatefulSet that a paused rollout would change.
                type: string
              readyReplicas:
                description: The pods that are ready.
                format: int64
                type: integer
              replicas:
                description: The StatefulSet's desired number of pods.
                format: int64
                type: integer
              selector:
                description: Selects the pods.
                type: string
            type: object
        type: object
        x-kubernetes-validations:
        - message: the name must be at most 43 characters
          optionalOldSelf: true
          rule: oldSelf.hasValue() || self.metadata.name.size() <= 43
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sources.compute.functionmesh.io
spec:
  group: compute.functionmesh.io
  names:
    kind: Source
    plural: sources
    singular: source
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.replicas
      name: Replicas
      type: integer
    - jsonPath: .status.readyReplicas
      name: Running
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions.Ready.status
      name: Ready
      type: string
    - jsonPath: .status.conditions.Ready.reason
      name: Reason
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A Pulsar source.
        properties:
          spec:
            properties:
              batchSourceConfig:
                properties:
                  discoveryTriggererClassName:
                    type: string
                  discoveryTriggererConfig:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              className:
                description: The class of the function or connector.
                type: string
              cleanupImage:
                type: string
              cleanupSubscription:
                description: >-
                  Removes the subscription, or a batch source's intermediate topic, when the
                  object is deleted.
                type: boolean
              clusterName:
                description: The Pulsar cluster. Defaults to kubernetes.
                type: string
              downloaderImage:
                type: string
              filebeatImage:
                type: string
              forwardSourceMessageProperty:
                description: Defaults to true.
                type: boolean
              genericRuntime:
                properties:
                  functionFile:
                    description: The path of the function in the container.
                    type: string
                  functionFileLocation:
                    description: Where to download it from at each start.
                    type: string
                  language:
                    type: string
                type: object
              golang:
                properties:
                  go:
                    description: The path of the program in the container.
                    type: string
                  goLocation:
                    description: Where to download it from at each start.
                    type: string
                  log:
                    properties:
                      format:
                        enum:
                        - json
                        - text
                        type: string
                      javaLog4JConfigFileType:
                        enum:
                        - yaml
                        - xml
                        - ini
                        type: string
                      level:
                        enum:
                        - "off"
                        - trace
                        - debug
                        - info
                        - warn
                        - error
                        - fatal
                        - all
                        - panic
                        type: string
                      logConfig:
                        description: A key of a ConfigMap that replaces the generated configuration.
                        properties:
                          key:
                            type: string
                          name:
                            type: string
                        type: object
                      rotatePolicy:
                        description: Also writes the log to files, of which five are kept.
                        enum:
                        - TimedPolicyWithDaily
                        - TimedPolicyWithWeekly
                        - TimedPolicyWithMonthly
                        - SizedPolicyWith10MB
                        - SizedPolicyWith50MB
                        - SizedPolicyWith100MB
                        type: string
                    type: object
                type: object
              image:
                type: string
              imageHasGet:
                description: Whether the image has wget.
                type: boolean
              imageHasPulsarctl:
                description: Whether the image has pulsarctl, which is then used in place of pulsar-admin.
                type: boolean
              imagePullPolicy:
                type: string
              java:
                properties:
                  entryClass:
                    type: string
                  extraDependenciesDir:
                    type: string
                  instancePath:
                    type: string
                  jar:
                    description: The path of the JAR or NAR in the container.
                    type: string
                  jarLocation:
                    description: Where to download it from at each start.
                    type: string
                  javaOpts:
                    description: >-
                      Options for the JVM. Each is split into words as a shell would, but nothing in
                      it is run.
                    items:
                      type: string
                    type: array
                  log:
                    properties:
                      format:
                        enum:
                        - json
                        - text
                        type: string
                      javaLog4JConfigFileType:
                        enum:
                        - yaml
                        - xml
                        - ini
                        type: string
                      level:
                        enum:
                        - "off"
                        - trace
                        - debug
                        - info
                        - warn
                        - error
                        - fatal
                        - all
                        - panic
                        type: string
                      logConfig:
                        description: A key of a ConfigMap that replaces the generated configuration.
                        properties:
                          key:
                            type: string
                          name:
                            type: string
                        type: object
                      rotatePolicy:
                        description: Also writes the log to files, of which five are kept.
                        enum:
                        - TimedPolicyWithDaily
                        - TimedPolicyWithWeekly
                        - TimedPolicyWithMonthly
                        - SizedPolicyWith10MB
                        - SizedPolicyWith50MB
                        - SizedPolicyWith100MB
                        type: string
                    type: object
                type: object
              logTopic:
                description: Where the instance's log goes, besides the console.
                type: string
              logTopicAgent:
                description: >-
                  What sends the log. Defaults to runtime for a Function, and to sidecar for a
                  connector.
                enum:
                - runtime
                - sidecar
                type: string
              maxReplicas:
                description: The autoscaler's upper bound. There is a HorizontalPodAutoscaler when it is set.
                format: int32
                type: integer
              minReplicas:
                default: 1
                description: The autoscaler's lower bound. Defaults to 1.
                format: int32
                minimum: 0
                type: integer
              name:
                description: The name in Pulsar. Defaults to the object's name.
                type: string
              namespace:
                description: The Pulsar namespace. Defaults to default.
                type: string
              output:
                description: The topic to write.
                properties:
                  customSchemaSinks:
                    additionalProperties:
                      type: string
                    description: JSON with schemaProperties and consumerProperties, by topic.
                    type: object
                  producerConf:
                    properties:
                      batchBuilder:
                        type: string
                      compressionType:
                        description: Defaults to LZ4.
                        enum:
                        - NONE
                        - LZ4
                        - ZLIB
                        - ZSTD
                        - SNAPPY
                        type: string
                      cryptoConfig:
                        properties:
                          consumerCryptoFailureAction:
                            type: string
                          cryptoKeyReaderClassName:
                            type: string
                          cryptoKeyReaderConfig:
                            additionalProperties:
                              type: string
                            type: object
                          cryptoSecrets:
                            items:
                              properties:
                                asVolume:
                                  description: The directory in which the key appears.
                                  type: string
                                secretKey:
                                  type: string
                                secretName:
                                  type: string
                              type: object
                            type: array
                          encryptionKeys:
                            items:
                              type: string
                            type: array
                          producerCryptoFailureAction:
                            type: string
                        type: object
                      maxPendingMessages:
                        format: int32
                        type: integer
                      maxPendingMessagesAcrossPartitions:
                        format: int32
                        type: integer
                      useThreadLocalProducers:
                        type: boolean
                    type: object
                  sinkSchemaType:
                    type: string
                  sinkSerdeClassName:
                    type: string
                  topic:
                    type: string
                  typeClassName:
                    description: Defaults to [B, a byte array.
                    type: string
                type: object
              pod:
                properties:
                  affinity:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  annotations:
                    additionalProperties:
                      type: string
                    type: object
                  autoScalingBehavior:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  autoScalingMetrics:
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  builtinAutoscaler:
                    description: >-
                      Rules such as AverageUtilizationCPUPercent80, in percent of the limit. They win
                      over autoScalingMetrics.
                    items:
                      type: string
                    type: array
                  disableDefaultAffinity:
                    description: Leaves out the preference for one pod on each node.
                    type: boolean
                  env:
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  imagePullSecrets:
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  initContainers:
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  labels:
                    additionalProperties:
                      type: string
                    type: object
                  liveness:
                    description: Probes the instance's metrics port, if periodSeconds is set.
                    properties:
                      failureThreshold:
                        format: int32
                        type: integer
                      initialDelaySeconds:
                        format: int32
                        type: integer
                      periodSeconds:
                        format: int32
                        type: integer
                      successThreshold:
                        format: int32
                        type: integer
                    type: object
                  nodeSelector:
                    additionalProperties:
                      type: string
                    type: object
                  securityContext:
                    description: "Replaces the default: user 10000, group 10001 and the runtime's seccomp profile."
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  serviceAccountName:
                    type: string
                  sidecars:
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  startupProbe:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  terminationGracePeriodSeconds:
                    format: int64
                    type: integer
                  tolerations:
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  volumes:
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  vpa:
                    description: Asks for a VerticalPodAutoscaler.
                    properties:
                      resourcePolicy:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      updatePolicy:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                type: object
              processingGuarantee:
                description: Defaults to atleast_once.
                enum:
                - atleast_once
                - atmost_once
                - effectively_once
                - manual
                type: string
              pulsar:
                description: How to reach Pulsar.
                properties:
                  authConfig:
                    description: Wins over authSecret.
                    properties:
                      genericAuth:
                        properties:
                          clientAuthenticationParameters:
                            type: string
                          clientAuthenticationPlugin:
                            type: string
                        type: object
                      oauth2Config:
                        description: Wins over genericAuth.
                        properties:
                          audience:
                            type: string
                          issuerUrl:
                            type: string
                          keySecretKey:
                            type: string
                          keySecretName:
                            type: string
                          scope:
                            type: string
                        type: object
                    type: object
                  authSecret:
                    description: >-
                      A Secret with the keys clientAuthenticationPlugin and
                      clientAuthenticationParameters.
                    type: string
                  cleanupAuthConfig:
                    description: Wins over authConfig when the subscription is removed.
                    properties:
                      genericAuth:
                        properties:
                          clientAuthenticationParameters:
                            type: string
                          clientAuthenticationPlugin:
                            type: string
                        type: object
                      oauth2Config:
                        description: Wins over genericAuth.
                        properties:
                          audience:
                            type: string
                          issuerUrl:
                            type: string
                          keySecretKey:
                            type: string
                          keySecretName:
                            type: string
                          scope:
                            type: string
                        type: object
                    type: object
                  pulsarConfig:
                    description: A ConfigMap with the keys brokerServiceURL and webServiceURL.
                    type: string
                  tlsConfig:
                    description: Wins over tlsSecret, even when it is not enabled.
                    properties:
                      allowInsecure:
                        type: boolean
                      certSecretKey:
                        type: string
                      certSecretName:
                        description: The Secret with the certificate to trust.
                        type: string
                      enabled:
                        type: boolean
                      hostnameVerification:
                        type: boolean
                    type: object
                  tlsSecret:
                    description: >-
                      A Secret with the keys tlsTrustCertsFilePath, tlsAllowInsecureConnection and
                      tlsHostnameVerificationEnable.
                    type: string
                type: object
              pulsarPackageService:
                description: How to reach another Pulsar, for downloads only.
                properties:
                  authConfig:
                    description: Wins over authSecret.
                    properties:
                      genericAuth:
                        properties:
                          clientAuthenticationParameters:
                            type: string
                          clientAuthenticationPlugin:
                            type: string
                        type: object
                      oauth2Config:
                        description: Wins over genericAuth.
                        properties:
                          audience:
                            type: string
                          issuerUrl:
                            type: string
                          keySecretKey:
                            type: string
                          keySecretName:
                            type: string
                          scope:
                            type: string
                        type: object
                    type: object
                  authSecret:
                    description: >-
                      A Secret with the keys clientAuthenticationPlugin and
                      clientAuthenticationParameters.
                    type: string
                  cleanupAuthConfig:
                    description: Wins over authConfig when the subscription is removed.
                    properties:
                      genericAuth:
                        properties:
                          clientAuthenticationParameters:
                            type: string
                          clientAuthenticationPlugin:
                            type: string
                        type: object
                      oauth2Config:
                        description: Wins over genericAuth.
                        properties:
                          audience:
                            type: string
                          issuerUrl:
                            type: string
                          keySecretKey:
                            type: string
                          keySecretName:
                            type: string
                          scope:
                            type: string
                        type: object
                    type: object
                  pulsarConfig:
                    description: A ConfigMap with the keys brokerServiceURL and webServiceURL.
                    type: string
                  tlsConfig:
                    description: Wins over tlsSecret, even when it is not enabled.
                    properties:
                      allowInsecure:
                        type: boolean
                      certSecretKey:
                        type: string
                      certSecretName:
                        description: The Secret with the certificate to trust.
                        type: string
                      enabled:
                        type: boolean
                      hostnameVerification:
                        type: boolean
                    type: object
                  tlsSecret:
                    description: >-
                      A Secret with the keys tlsTrustCertsFilePath, tlsAllowInsecureConnection and
                      tlsHostnameVerificationEnable.
                    type: string
                type: object
              python:
                properties:
                  log:
                    properties:
                      format:
                        enum:
                        - json
                        - text
                        type: string
                      javaLog4JConfigFileType:
                        enum:
                        - yaml
                        - xml
                        - ini
                        type: string
                      level:
                        enum:
                        - "off"
                        - trace
                        - debug
                        - info
                        - warn
                        - error
                        - fatal
                        - all
                        - panic
                        type: string
                      logConfig:
                        description: A key of a ConfigMap that replaces the generated configuration.
                        properties:
                          key:
                            type: string
                          name:
                            type: string
                        type: object
                      rotatePolicy:
                        description: Also writes the log to files, of which five are kept.
                        enum:
                        - TimedPolicyWithDaily
                        - TimedPolicyWithWeekly
                        - TimedPolicyWithMonthly
                        - SizedPolicyWith10MB
                        - SizedPolicyWith50MB
                        - SizedPolicyWith100MB
                        type: string
                    type: object
                  py:
                    description: The path of the file or package in the container.
                    type: string
                  pyLocation:
                    description: Where to download it from at each start.
                    type: string
                type: object
              replicas:
                description: Defaults to minReplicas.
                format: int32
                minimum: 0
                type: integer
              resources:
                description: The container's resources. Memory is required.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              runtimeFlags:
                type: string
              secretsMap:
                additionalProperties:
                  properties:
                    key:
                      type: string
                    path:
                      description: The Secret's name.
                      type: string
                  type: object
                description: Keys of Secrets, by the name under which the instance asks for them.
                type: object
              showPreciseParallelism:
                description: Tells each instance the number of replicas, so that scaling restarts them all.
                type: boolean
              sourceConfig:
                description: The source's configuration.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              sourceType:
                type: string
              statefulConfig:
                properties:
                  pulsar:
                    properties:
                      javaProvider:
                        properties:
                          className:
                            type: string
                          config:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        type: object
                      serviceUrl:
                        description: The address of BookKeeper's table service.
                        type: string
                    type: object
                type: object
              tenant:
                description: The Pulsar tenant. Defaults to public.
                type: string
              volumeMounts:
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
            type: object
            x-kubernetes-validations:
            - message: java is required
              rule: has(self.java)
            - message: pulsar.pulsarConfig is required
              rule: has(self.pulsar) && has(self.pulsar.pulsarConfig)
            - message: minReplicas exceeds maxReplicas
              rule: "!has(self.maxReplicas) || self.minReplicas <= self.maxReplicas"
            - message: set only one of maxReplicas and pod.vpa
              rule: "!(has(self.maxReplicas) && has(self.pod) && has(self.pod.vpa))"
            - message: replicas must be 0, or between minReplicas and maxReplicas
              optionalOldSelf: true
              rule: >-
                oldSelf.hasValue() || !has(self.replicas) || self.replicas == 0 ||
                (self.replicas >= self.minReplicas && (!has(self.maxReplicas) || self.replicas <=
                self.maxReplicas))
          status:
            default:
              observedGeneration: -1
            description: What the controller last observed.
            properties:
              appliedGeneration:
                description: The last generation for which every child was written.
                format: int64
                type: integer
              conditions:
                additionalProperties:
                  description: The state of one child, in upstream's form.
                  properties:
                    action:
                      description: Create, Update, Delete, Wait or NoAction.
                      type: string
                    condition:
                      type: string
                    lastTransitionTime:
                      description: When `status` last changed.
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      description: Whether a condition holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What the condition is about.
                      type: string
                  type: object
                description: Ready, which follows the pods, and the state of each child by its kind.
                type: object
              globalBackendConfigRevision:
                type: string
              ignoredFields:
                description: The fields that are set but have no effect.
                items:
                  type: string
                type: array
              namespacedBackendConfigRevision:
                type: string
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              pendingChange:
                description: The paths in the StatefulSet that a paused rollout would change.
                type: string
              readyReplicas:
                description: The pods that are ready.
                format: int64
                type: integer
              replicas:
                description: The StatefulSet's desired number of pods.
                format: int64
                type: integer
              selector:
                description: Selects the pods.
                type: string
            type: object
        type: object
        x-kubernetes-validations:
        - message: the name must be at most 43 characters
          optionalOldSelf: true
          rule: oldSelf.hasValue() || self.metadata.name.size() <= 43
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sinks.compute.functionmesh.io
spec:
  group: compute.functionmesh.io
  names:
    kind: Sink
    plural: sinks
    singular: sink
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.replicas
      name: Replicas
      type: integer
    - jsonPath: .status.readyReplicas
      name: Running
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions.Ready.status
      name: Ready
      type: string
    - jsonPath: .status.conditions.Ready.reason
      name: Reason
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A Pulsar sink.
        properties:
          spec:
            properties:
              autoAck:
                description: Defaults to true.
                type: boolean
              autoscaling:
                description: >-
                  Has KEDA set the replicas by the backlog of the subscription, in place of
                  minReplicas and maxReplicas.
                properties:
                  cooldownSeconds:
                    description: >-
                      How long a replica must have been needless before it is removed. Defaults to
                      300.
                    format: uint32
                    maximum: 3600
                    minimum: 0
                    type: integer
                  max:
                    description: The most replicas.
                    format: uint32
                    maximum: 10000
                    minimum: 1
                    type: integer
                  min:
                    description: The fewest replicas. Defaults to 0.
                    format: uint32
                    maximum: 10000
                    minimum: 0
                    type: integer
                  targetSeconds:
                    description: >-
                      Replicas are added until they would finish the backlog in this time. Defaults
                      to 30.
                    format: uint32
                    maximum: 3600
                    minimum: 1
                    type: integer
                required:
                - max
                type: object
              className:
                description: The class of the function or connector.
                type: string
              cleanupImage:
                type: string
              cleanupSubscription:
                description: >-
                  Removes the subscription, or a batch source's intermediate topic, when the
                  object is deleted.
                type: boolean
              clusterName:
                description: The Pulsar cluster. Defaults to kubernetes.
                type: string
              deadLetterTopic:
                type: string
              downloaderImage:
                type: string
              filebeatImage:
                type: string
              genericRuntime:
                properties:
                  functionFile:
                    description: The path of the function in the container.
                    type: string
                  functionFileLocation:
                    description: Where to download it from at each start.
                    type: string
                  language:
                    type: string
                type: object
              golang:
                properties:
                  go:
                    description: The path of the program in the container.
                    type: string
                  goLocation:
                    description: Where to download it from at each start.
                    type: string
                  log:
                    properties:
                      format:
                        enum:
                        - json
                        - text
                        type: string
                      javaLog4JConfigFileType:
                        enum:
                        - yaml
                        - xml
                        - ini
                        type: string
                      level:
                        enum:
                        - "off"
                        - trace
                        - debug
                        - info
                        - warn
                        - error
                        - fatal
                        - all
                        - panic
                        type: string
                      logConfig:
                        description: A key of a ConfigMap that replaces the generated configuration.
                        properties:
                          key:
                            type: string
                          name:
                            type: string
                        type: object
                      rotatePolicy:
                        description: Also writes the log to files, of which five are kept.
                        enum:
                        - TimedPolicyWithDaily
                        - TimedPolicyWithWeekly
                        - TimedPolicyWithMonthly
                        - SizedPolicyWith10MB
                        - SizedPolicyWith50MB
                        - SizedPolicyWith100MB
                        type: string
                    type: object
                type: object
              image:
                type: string
              imageHasGet:
                description: Whether the image has wget.
                type: boolean
              imageHasPulsarctl:
                description: Whether the image has pulsarctl, which is then used in place of pulsar-admin.
                type: boolean
              imagePullPolicy:
                type: string
              input:
                description: The topics to read.
                properties:
                  customSchemaSources:
                    additionalProperties:
                      type: string
                    description: Schema types, by topic.
                    type: object
                  customSerdeSources:
                    additionalProperties:
                      type: string
                    description: SerDe classes, by topic.
                    type: object
                  sourceSpecs:
                    additionalProperties:
                      properties:
                        consumerProperties:
                          additionalProperties:
                            type: string
                          type: object
                        cryptoConfig:
                          properties:
                            consumerCryptoFailureAction:
                              type: string
                            cryptoKeyReaderClassName:
                              type: string
                            cryptoKeyReaderConfig:
                              additionalProperties:
                                type: string
                              type: object
                            cryptoSecrets:
                              items:
                                properties:
                                  asVolume:
                                    description: The directory in which the key appears.
                                    type: string
                                  secretKey:
                                    type: string
                                  secretName:
                                    type: string
                                type: object
                              type: array
                            encryptionKeys:
                              items:
                                type: string
                              type: array
                            producerCryptoFailureAction:
                              type: string
                          type: object
                        isRegexPattern:
                          type: boolean
                        receiverQueueSize:
                          format: int32
                          type: integer
                        schemaProperties:
                          additionalProperties:
                            type: string
                          type: object
                        schemaType:
                          type: string
                        serdeClassname:
                          type: string
                      type: object
                    description: Consumer settings, by topic.
                    type: object
                  topicPattern:
                    type: string
                  topics:
                    items:
                      type: string
                    type: array
                  typeClassName:
                    description: Defaults to [B, a byte array.
                    type: string
                type: object
              java:
                properties:
                  entryClass:
                    type: string
                  extraDependenciesDir:
                    type: string
                  instancePath:
                    type: string
                  jar:
                    description: The path of the JAR or NAR in the container.
                    type: string
                  jarLocation:
                    description: Where to download it from at each start.
                    type: string
                  javaOpts:
                    description: >-
                      Options for the JVM. Each is split into words as a shell would, but nothing in
                      it is run.
                    items:
                      type: string
                    type: array
                  log:
                    properties:
                      format:
                        enum:
                        - json
                        - text
                        type: string
                      javaLog4JConfigFileType:
                        enum:
                        - yaml
                        - xml
                        - ini
                        type: string
                      level:
                        enum:
                        - "off"
                        - trace
                        - debug
                        - info
                        - warn
                        - error
                        - fatal
                        - all
                        - panic
                        type: string
                      logConfig:
                        description: A key of a ConfigMap that replaces the generated configuration.
                        properties:
                          key:
                            type: string
                          name:
                            type: string
                        type: object
                      rotatePolicy:
                        description: Also writes the log to files, of which five are kept.
                        enum:
                        - TimedPolicyWithDaily
                        - TimedPolicyWithWeekly
                        - TimedPolicyWithMonthly
                        - SizedPolicyWith10MB
                        - SizedPolicyWith50MB
                        - SizedPolicyWith100MB
                        type: string
                    type: object
                type: object
              logTopic:
                description: Where the instance's log goes, besides the console.
                type: string
              logTopicAgent:
                description: >-
                  What sends the log. Defaults to runtime for a Function, and to sidecar for a
                  connector.
                enum:
                - runtime
                - sidecar
                type: string
              maxMessageRetry:
                format: int32
                type: integer
              maxReplicas:
                description: The autoscaler's upper bound. There is a HorizontalPodAutoscaler when it is set.
                format: int32
                type: integer
              minReplicas:
                default: 1
                description: The autoscaler's lower bound. Defaults to 1.
                format: int32
                minimum: 0
                type: integer
              name:
                description: The name in Pulsar. Defaults to the object's name.
                type: string
              namespace:
                description: The Pulsar namespace. Defaults to default.
                type: string
              negativeAckRedeliveryDelayMs:
                format: int32
                type: integer
              pod:
                properties:
                  affinity:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  annotations:
                    additionalProperties:
                      type: string
                    type: object
                  autoScalingBehavior:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  autoScalingMetrics:
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  builtinAutoscaler:
                    description: >-
                      Rules such as AverageUtilizationCPUPercent80, in percent of the limit. They win
                      over autoScalingMetrics.
                    items:
                      type: string
                    type: array
                  disableDefaultAffinity:
                    description: Leaves out the preference for one pod on each node.
                    type: boolean
                  env:
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  imagePullSecrets:
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  initContainers:
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  labels:
                    additionalProperties:
                      type: string
                    type: object
                  liveness:
                    description: Probes the instance's metrics port, if periodSeconds is set.
                    properties:
                      failureThreshold:
                        format: int32
                        type: integer
                      initialDelaySeconds:
                        format: int32
                        type: integer
                      periodSeconds:
                        format: int32
                        type: integer
                      successThreshold:
                        format: int32
                        type: integer
                    type: object
                  nodeSelector:
                    additionalProperties:
                      type: string
                    type: object
                  securityContext:
                    description: "Replaces the default: user 10000, group 10001 and the runtime's seccomp profile."
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  serviceAccountName:
                    type: string
                  sidecars:
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  startupProbe:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  terminationGracePeriodSeconds:
                    format: int64
                    type: integer
                  tolerations:
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  volumes:
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  vpa:
                    description: Asks for a VerticalPodAutoscaler.
                    properties:
                      resourcePolicy:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      updatePolicy:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                type: object
              processingGuarantee:
                description: Defaults to atleast_once.
                enum:
                - atleast_once
                - atmost_once
                - effectively_once
                - manual
                type: string
              pulsar:
                description: How to reach Pulsar.
                properties:
                  authConfig:
                    description: Wins over authSecret.
                    properties:
                      genericAuth:
                        properties:
                          clientAuthenticationParameters:
                            type: string
                          clientAuthenticationPlugin:
                            type: string
                        type: object
                      oauth2Config:
                        description: Wins over genericAuth.
                        properties:
                          audience:
                            type: string
                          issuerUrl:
                            type: string
                          keySecretKey:
                            type: string
                          keySecretName:
                            type: string
                          scope:
                            type: string
                        type: object
                    type: object
                  authSecret:
                    description: >-
                      A Secret with the keys clientAuthenticationPlugin and
                      clientAuthenticationParameters.
                    type: string
                  cleanupAuthConfig:
                    description: Wins over authConfig when the subscription is removed.
                    properties:
                      genericAuth:
                        properties:
                          clientAuthenticationParameters:
                            type: string
                          clientAuthenticationPlugin:
                            type: string
                        type: object
                      oauth2Config:
                        description: Wins over genericAuth.
                        properties:
                          audience:
                            type: string
                          issuerUrl:
                            type: string
                          keySecretKey:
                            type: string
                          keySecretName:
                            type: string
                          scope:
                            type: string
                        type: object
                    type: object
                  pulsarConfig:
                    description: A ConfigMap with the keys brokerServiceURL and webServiceURL.
                    type: string
                  tlsConfig:
                    description: Wins over tlsSecret, even when it is not enabled.
                    properties:
                      allowInsecure:
                        type: boolean
                      certSecretKey:
                        type: string
                      certSecretName:
                        description: The Secret with the certificate to trust.
                        type: string
                      enabled:
                        type: boolean
                      hostnameVerification:
                        type: boolean
                    type: object
                  tlsSecret:
                    description: >-
                      A Secret with the keys tlsTrustCertsFilePath, tlsAllowInsecureConnection and
                      tlsHostnameVerificationEnable.
                    type: string
                type: object
              pulsarPackageService:
                description: How to reach another Pulsar, for downloads only.
                properties:
                  authConfig:
                    description: Wins over authSecret.
                    properties:
                      genericAuth:
                        properties:
                          clientAuthenticationParameters:
                            type: string
                          clientAuthenticationPlugin:
                            type: string
                        type: object
                      oauth2Config:
                        description: Wins over genericAuth.
                        properties:
                          audience:
                            type: string
                          issuerUrl:
                            type: string
                          keySecretKey:
                            type: string
                          keySecretName:
                            type: string
                          scope:
                            type: string
                        type: object
                    type: object
                  authSecret:
                    description: >-
                      A Secret with the keys clientAuthenticationPlugin and
                      clientAuthenticationParameters.
                    type: string
                  cleanupAuthConfig:
                    description: Wins over authConfig when the subscription is removed.
                    properties:
                      genericAuth:
                        properties:
                          clientAuthenticationParameters:
                            type: string
                          clientAuthenticationPlugin:
                            type: string
                        type: object
                      oauth2Config:
                        description: Wins over genericAuth.
                        properties:
                          audience:
                            type: string
                          issuerUrl:
                            type: string
                          keySecretKey:
                            type: string
                          keySecretName:
                            type: string
                          scope:
                            type: string
                        type: object
                    type: object
                  pulsarConfig:
                    description: A ConfigMap with the keys brokerServiceURL and webServiceURL.
                    type: string
                  tlsConfig:
                    description: Wins over tlsSecret, even when it is not enabled.
                    properties:
                      allowInsecure:
                        type: boolean
                      certSecretKey:
                        type: string
                      certSecretName:
                        description: The Secret with the certificate to trust.
                        type: string
                      enabled:
                        type: boolean
                      hostnameVerification:
                        type: boolean
                    type: object
                  tlsSecret:
                    description: >-
                      A Secret with the keys tlsTrustCertsFilePath, tlsAllowInsecureConnection and
                      tlsHostnameVerificationEnable.
                    type: string
                type: object
              python:
                properties:
                  log:
                    properties:
                      format:
                        enum:
                        - json
                        - text
                        type: string
                      javaLog4JConfigFileType:
                        enum:
                        - yaml
                        - xml
                        - ini
                        type: string
                      level:
                        enum:
                        - "off"
                        - trace
                        - debug
                        - info
                        - warn
                        - error
                        - fatal
                        - all
                        - panic
                        type: string
                      logConfig:
                        description: A key of a ConfigMap that replaces the generated configuration.
                        properties:
                          key:
                            type: string
                          name:
                            type: string
                        type: object
                      rotatePolicy:
                        description: Also writes the log to files, of which five are kept.
                        enum:
                        - TimedPolicyWithDaily
                        - TimedPolicyWithWeekly
                        - TimedPolicyWithMonthly
                        - SizedPolicyWith10MB
                        - SizedPolicyWith50MB
                        - SizedPolicyWith100MB
                        type: string
                    type: object
                  py:
                    description: The path of the file or package in the container.
                    type: string
                  pyLocation:
                    description: Where to download it from at each start.
                    type: string
                type: object
              replicas:
                description: Defaults to minReplicas.
                format: int32
                minimum: 0
                type: integer
              resources:
                description: The container's resources. Memory is required.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              retainKeyOrdering:
                type: boolean
              retainOrdering:
                type: boolean
              runtimeFlags:
                type: string
              secretsMap:
                additionalProperties:
                  properties:
                    key:
                      type: string
                    path:
                      description: The Secret's name.
                      type: string
                  type: object
                description: Keys of Secrets, by the name under which the instance asks for them.
                type: object
              showPreciseParallelism:
                description: Tells each instance the number of replicas, so that scaling restarts them all.
                type: boolean
              sinkConfig:
                description: The sink's configuration.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              sinkType:
                type: string
              statefulConfig:
                properties:
                  pulsar:
                    properties:
                      javaProvider:
                        properties:
                          className:
                            type: string
                          config:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        type: object
                      serviceUrl:
                        description: The address of BookKeeper's table service.
                        type: string
                    type: object
                type: object
              subscriptionName:
                description: Defaults to tenant/namespace/name.
                type: string
              subscriptionPosition:
                description: Where a new subscription starts.
                enum:
                - latest
                - earliest
                type: string
              tenant:
                description: The Pulsar tenant. Defaults to public.
                type: string
              timeout:
                description: Milliseconds until a message that is not acknowledged is delivered again.
                format: int32
                type: integer
              volumeMounts:
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
            type: object
            x-kubernetes-validations:
            - message: java is required
              rule: has(self.java)
            - message: pulsar.pulsarConfig is required
              rule: has(self.pulsar) && has(self.pulsar.pulsarConfig)
            - message: minReplicas exceeds maxReplicas
              rule: "!has(self.maxReplicas) || self.minReplicas <= self.maxReplicas"
            - message: set only one of maxReplicas and pod.vpa
              rule: "!(has(self.maxReplicas) && has(self.pod) && has(self.pod.vpa))"
            - message: replicas must be 0, or between minReplicas and maxReplicas
              optionalOldSelf: true
              rule: >-
                oldSelf.hasValue() || !has(self.replicas) || self.replicas == 0 ||
                (self.replicas >= self.minReplicas && (!has(self.maxReplicas) || self.replicas <=
                self.maxReplicas))
          status:
            default:
              observedGeneration: -1
            description: What the controller last observed.
            properties:
              appliedGeneration:
                description: The last generation for which every child was written.
                format: int64
                type: integer
              conditions:
                additionalProperties:
                  description: The state of one child, in upstream's form.
                  properties:
                    action:
                      description: Create, Update, Delete, Wait or NoAction.
                      type: string
                    condition:
                      type: string
                    lastTransitionTime:
                      description: When `status` last changed.
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      description: Whether a condition holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What the condition is about.
                      type: string
                  type: object
                description: Ready, which follows the pods, and the state of each child by its kind.
                type: object
              globalBackendConfigRevision:
                type: string
              ignoredFields:
                description: The fields that are set but have no effect.
                items:
                  type: string
                type: array
              namespacedBackendConfigRevision:
                type: string
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              pendingChange:
                description: The paths in the StatefulSet that a paused rollout would change.
                type: string
              readyReplicas:
                description: The pods that are ready.
                format: int64
                type: integer
              replicas:
                description: The StatefulSet's desired number of pods.
                format: int64
                type: integer
              selector:
                description: Selects the pods.
                type: string
            type: object
        type: object
        x-kubernetes-validations:
        - message: the name must be at most 43 characters
          optionalOldSelf: true
          rule: oldSelf.hasValue() || self.metadata.name.size() <= 43
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: backendconfigs.compute.functionmesh.io
spec:
  group: compute.functionmesh.io
  names:
    kind: BackendConfig
    plural: backendconfigs
    singular: backendconfig
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Defaults for the pods of functions, sources and sinks.
        properties:
          spec:
            properties:
              autoUpdate:
                description: >-
                  Applies an edit at once, and not when a component is next reconciled for
                  another reason.
                type: boolean
              env:
                additionalProperties:
                  type: string
                description: Variables for every container, unless it sets them itself.
                type: object
              name:
                type: string
              pod:
                description: Settings for every pod. A component's own win.
                properties:
                  affinity:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  annotations:
                    additionalProperties:
                      type: string
                    type: object
                  autoScalingBehavior:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  autoScalingMetrics:
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  builtinAutoscaler:
                    description: >-
                      Rules such as AverageUtilizationCPUPercent80, in percent of the limit. They win
                      over autoScalingMetrics.
                    items:
                      type: string
                    type: array
                  disableDefaultAffinity:
                    description: Leaves out the preference for one pod on each node.
                    type: boolean
                  env:
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  imagePullSecrets:
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  initContainers:
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  labels:
                    additionalProperties:
                      type: string
                    type: object
                  liveness:
                    description: Probes the instance's metrics port, if periodSeconds is set.
                    properties:
                      failureThreshold:
                        format: int32
                        type: integer
                      initialDelaySeconds:
                        format: int32
                        type: integer
                      periodSeconds:
                        format: int32
                        type: integer
                      successThreshold:
                        format: int32
                        type: integer
                    type: object
                  nodeSelector:
                    additionalProperties:
                      type: string
                    type: object
                  securityContext:
                    description: "Replaces the default: user 10000, group 10001 and the runtime's seccomp profile."
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  serviceAccountName:
                    type: string
                  sidecars:
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  startupProbe:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  terminationGracePeriodSeconds:
                    format: int64
                    type: integer
                  tolerations:
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  volumes:
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  vpa:
                    description: Asks for a VerticalPodAutoscaler.
                    properties:
                      resourcePolicy:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      updatePolicy:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                type: object
            type: object
          status:
            default:
              observedGeneration: -1
            description: What the controller last observed.
            properties:
              conditions:
                description: Ready, and the conditions that it sums up.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      type: string
                    message:
                      description: The cause, and what to do about it.
                      type: string
                    reason:
                      description: A fixed name for the cause.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What the condition is about.
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
              ignoredFields:
                description: The fields that are set but have no effect.
                items:
                  type: string
                type: array
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              revision:
                description: >-
                  The resource version at which the spec was first seen. Components name it in
                  their status.
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
