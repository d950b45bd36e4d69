advisory: [Autoscaled, AnnotationsHonoured, Redriven, Replayed]
templates:
  stream: {apiVersion: streaming.knative.dev/v1alpha1, kind: Stream}
  processor:
    apiVersion: streaming.knative.dev/v1alpha1
    kind: StreamProcessor
    spec: {replicas: 0, input: [{name: in}], container: {name: f, image: none}}
  deployment: {apiVersion: apps/v1, kind: Deployment, spec: {replicas: 0}}
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      labels: {stream-processor: p}
      ownerReferences:
        - {apiVersion: apps/v1, kind: ReplicaSet, name: streaming-node-deployment-p-1, uid: set, controller: true}

rows:
  - name: a processor waits for its Streams, and follows them
    steps:
      - do:
          - apply processor p: {spec: {output: [{name: out}], state: {name: total}, container: {args: [first]}}}
        writes:
          - status StreamProcessor p:
              conditions:
                Ready: False/StreamNotFound/* in *
                StreamProcessorConditionStreamsReady: False/StreamNotFound
          - event StreamNotFound StreamProcessor p
      - do: [apply stream in]
        writes:
          - status Stream in
          - status StreamProcessor p: {conditions: {Ready: False/StreamNotFound/* out *}}
      - do: [apply stream out]
        writes:
          - status Stream out
          - status StreamProcessor p: {conditions: {Ready: False/StreamNotFound/* total *}}
      - do: [apply stream total]
        writes:
          - status Stream total: {retainsState: true}
          - create Deployment streaming-node-deployment-p: {/spec/template/spec/containers/1/args: [first]}
          - event StreamProcessorReconciled StreamProcessor p: {message: "*created Deployment*"}
          - status StreamProcessor p: {conditions: {Ready: Unknown/DeploymentPending}}
      - do: &observe
          - patch Deployment streaming-node-deployment-p: {status: {observedGeneration: 1}}
        writes:
          - status StreamProcessor p:
              conditions: {Ready: True, StreamProcessorConditionStreamsReady: True, ConfigurationReady: True}
      - do:
          - apply stream out: {spec: {retention: soon}}
        writes:
          - status Stream out
          - event InvalidSpec Stream out
          - status StreamProcessor p: {conditions: {Ready: False/StreamNotReady/*spec.retention*}}
          - event StreamNotReady StreamProcessor p
      - do: [apply stream out]
        writes:
          - status Stream out
          - status StreamProcessor p: {conditions: {Ready: True}}
      - do:
          - delete Stream out
        writes:
          - status StreamProcessor p: {conditions: {Ready: False/StreamNotFound/* out *}}
          - event StreamNotFound StreamProcessor p
      - do:
          - patch StreamProcessor p: {spec: {container: {args: [second]}}}
        writes:
          - status StreamProcessor p: {conditions: {Ready: False/StreamNotFound/* out *}}

  - name: a bad spec is refused with its field
    given: [apply stream in]
    steps:
      - do:
          - apply processor p: {spec: {input: [{name: in, parameterName: "a,b"}]}}
        writes:
          - status StreamProcessor p:
              conditions: {Ready: "False/InvalidSpec/spec.input[0].parameterName*", Stalled: True}
          - event InvalidSpec StreamProcessor p
      - do:
          - apply processor p: {spec: {input: [{name: in, key: "a:b"}]}}
        writes:
          - status StreamProcessor p: {conditions: {Ready: "False/InvalidSpec/spec.input[0].key*"}}
      - do:
          - apply processor p: {spec: {input: [{name: in}, {name: in, parameterName: b}]}}
        writes:
          - status StreamProcessor p: {conditions: {Ready: False/InvalidSpec/*repeats the Stream*}}
      - do:
          - apply processor p: {spec: {input: [{name: in}, {name: b, parameterName: in}]}}
        writes:
          - status StreamProcessor p: {conditions: {Ready: False/InvalidSpec/*repeats the parameter*}}
      - do:
          - apply processor p: {spec: {state: {name: b, parameterName: in}}}
        writes:
          - status StreamProcessor p: {conditions: {Ready: False/InvalidSpec/spec.state*}}

  - name: a stranger's Deployment is left alone, also by a deletion
    given: [apply stream in, apply deployment streaming-node-deployment-p]
    steps:
      - do:
          - apply processor p: {spec: {deletionPolicy: Delete}}
        writes:
          - update StreamProcessor p
          - status StreamProcessor p: {conditions: {Ready: False/NameConflict/*streaming-node-deployment-p*}}
          - event NameConflict StreamProcessor p
      - do: [delete StreamProcessor p]
        writes:
          - update StreamProcessor p: null

  - name: an annotation without effect is named
    given: [apply stream in, apply processor p]
    steps:
      - do: *observe
        writes:
          - status StreamProcessor p: {conditions: {Ready: True}}
      - do:
          - patch StreamProcessor p: {metadata: {annotations: {weir.dev/replay: earliest, own: a}}}
        writes:
          - status StreamProcessor p:
              conditions:
                Ready: True
                AnnotationsHonoured: {status: "False", message: "*no effect: weir.dev/replay"}
      - do:
          - patch StreamProcessor p: {metadata: {annotations: {weir.dev/replay: null}}}
        writes:
          - status StreamProcessor p: {conditions: {AnnotationsHonoured: null}}

  - name: a failed rollout names the cause in the new pod, and says that the old one runs
    given:
      - apply stream in
      - apply processor p: {spec: {replicas: 1}}
      # The first pod runs, and the second is of an earlier attempt. Neither has the present template's digest.
      - apply pod a: {status: {conditions: [{type: Ready, status: "True"}]}}
      - apply pod b:
          status: {containerStatuses: [{name: f, state: {waiting: {reason: ErrImagePull, message: earlier}}}]}
    steps:
      - do:
          - patch Deployment *-p: {status: {observedGeneration: 1, replicas: 2, readyReplicas: 1, availableReplicas: 1}}
        writes:
          - status StreamProcessor p: {conditions: {Ready: False/PodsNotReady}}
      - do:
          - patch Deployment *-p:
              status: {conditions: [{type: ReplicaFailure, status: "True", message: exceeded quota}]}
        writes:
          - status StreamProcessor p:
              conditions: {Ready: False/DeploymentFailed/exceeded quota; the pods of the previous revision still run}
          - event DeploymentFailed StreamProcessor p

  - name: a pause stops the pods, also while a Stream is missing or the spec is invalid
    given:
      - apply stream in
      - apply processor p: {spec: {replicas: 2}}
    steps:
      - do:
          - patch StreamProcessor p: {metadata: {annotations: {weir.dev/paused: "true"}}}
        writes:
          - update Deployment *-p: {spec: {replicas: 0}}
          - event StreamProcessorReconciled StreamProcessor p: {message: "*: spec.replicas"}
      - do:
          - patch Deployment *-p: {status: {observedGeneration: 2}}
        writes:
          - status StreamProcessor p: {conditions: {Ready: True/Paused, DeploymentAvailable: True/Paused}}
      - do:
          - patch StreamProcessor p: {metadata: {annotations: {weir.dev/paused: "yes"}}}
        writes:
          - update Deployment *-p: {spec: {replicas: 2}}
          - event StreamProcessorReconciled StreamProcessor p
          - status StreamProcessor p: {conditions: {AnnotationsHonoured: "False/InvalidAnnotation/*paused: must be*"}}
          - event InvalidAnnotation StreamProcessor p
      - do:
          - patch StreamProcessor p: {metadata: {annotations: {weir.dev/paused: "true"}}, spec: {output: [{name: out}]}}
        writes:
          - update Deployment *-p: {spec: {replicas: 0}}
          - status StreamProcessor p: {conditions: {Ready: False/StreamNotFound}}
          - event StreamNotFound StreamProcessor p
      - do:
          - patch StreamProcessor p: {metadata: {annotations: {weir.dev/paused: null}}, spec: {output: null}}
        writes:
          - update Deployment *-p: {spec: {replicas: 2}}
          - event StreamProcessorReconciled StreamProcessor p
          - status StreamProcessor p
      - do:
          - patch StreamProcessor p: {metadata: {annotations: {weir.dev/paused: "true"}}, spec: {stateTtl: P1D}}
        writes:
          - update Deployment *-p: {spec: {replicas: 0}}
          - status StreamProcessor p: {conditions: {Ready: False/InvalidSpec/spec.stateTtl*}}
          - event InvalidSpec StreamProcessor p

  - name: a skip reaches each pod and restarts none, and a redrive waits for those of the present template
    given:
      - apply stream in
      - apply processor p: {spec: {replicas: 1}}
      - apply pod stranger: {metadata: {ownerReferences: null}}
      - patch Deployment *-p: &running
          status: {observedGeneration: 1, replicas: 1, updatedReplicas: 1, readyReplicas: 1, availableReplicas: 1}
    steps:
      - do: [apply pod a]
        writes: []
      - do:
          - patch StreamProcessor p: {metadata: {annotations: {weir.dev/skip: 00000000000000AB}}}
        refuse:
          - update Pod a: {code: 403, message: denied}
        writes:
          - status StreamProcessor p: {conditions: {Ready: True, AnnotationsHonoured: False/PodUpdateFailed/*pod a*}}
          - event PodUpdateFailed StreamProcessor p
      - do: [apply pod b]
        writes:
          - update Pod a: &skips {metadata: {annotations: {weir.dev/commands: '{"skip":["00000000000000ab"]}'}}}
          - update Pod b: *skips
          - status StreamProcessor p: {conditions: {AnnotationsHonoured: null}}
      - do:
          - delete Pod b
          - patch StreamProcessor p: {metadata: {annotations: {weir.dev/redrive-id: "1", weir.dev/redrive-rate: fast}}}
        writes:
          - status StreamProcessor p: {conditions: {Ready: True, Redriven: False/InvalidAnnotation/*redrive-rate*}}
          - event InvalidAnnotation StreamProcessor p
      - do:
          - patch StreamProcessor p: {metadata: {annotations: {weir.dev/skip: null, weir.dev/redrive-rate: "5"}}}
        writes:
          - update Pod a: {metadata: {annotations: {weir.dev/commands: '{}'}}}
          - status StreamProcessor p: {conditions: {Ready: True, Redriven: Unknown/Redriving}}
      - do:
          - patch StreamProcessor p: {status: {redrives: ["1"]}}
          - apply pod later
        writes:
          - status StreamProcessor p: {conditions: {Redriven: True}}

  - name: a replay waits for pods, outlasts its annotations, and runs once for each id
    given: [apply stream in, apply processor p]
    steps:
      - do:
          - patch StreamProcessor p: {metadata: {annotations: {weir.dev/replay-to: "other:0=1"}}}
        writes:
          - status StreamProcessor p: {replay: null, conditions: {Replayed: False/InvalidAnnotation/*other is not among*}}
          - event InvalidAnnotation StreamProcessor p
      - do:
          - patch StreamProcessor p: {metadata: {annotations: {weir.dev/replay-to: "in:10=1"}}}
        writes:
          - status StreamProcessor p: {conditions: {Replayed: False/InvalidAnnotation/*has no partition 10}}
      - do:
          - patch StreamProcessor p: {metadata: {annotations: {weir.dev/replay-to: "in:9=1", weir.dev/replay-id: a}}}
        writes:
          - status StreamProcessor p: {replay: null, conditions: {Replayed: Unknown/Replaying/*scaled up}}
      - do:
          - patch StreamProcessor p: {spec: {replicas: 1}}
        writes:
          - update Deployment *-p: {/spec/template/spec/containers/0/env: {WEIR_REPLAY: {value: "a in:9=1"}}}
          - event StreamProcessorReconciled StreamProcessor p
          - status StreamProcessor p: {replay: {id: a, to: "in:9=1"}, conditions: {Replayed: Unknown/Replaying}}
      - do:
          - patch StreamProcessor p: {metadata: {annotations: {weir.dev/replay-to: latest}}}
        writes:
          - status StreamProcessor p: {conditions: {Replayed: False/InvalidAnnotation/*choose a new id}}
          - event InvalidAnnotation StreamProcessor p
      - do:
          - patch StreamProcessor p: {metadata: {annotations: {weir.dev/replay-to: "in:9=1", weir.dev/replay-id: null}}}
        writes:
          - status StreamProcessor p: {replay: {id: a}, conditions: {Replayed: Unknown/Replaying}}
      - do:
          - patch StreamProcessor p: {metadata: {annotations: null}}
        writes: []
      - do:
          - patch StreamProcessor p: {status: {replays: [earlier, a]}}
        writes:
          - status StreamProcessor p: {replay: {id: a}, conditions: {Replayed: null}}
      - do:
          - patch StreamProcessor p: {metadata: {annotations: {weir.dev/replay-to: latest, weir.dev/replay-id: earlier}}}
        writes:
          - status StreamProcessor p: {replay: {id: a}, conditions: {Replayed: True}}

  - name: a replay that would not rebuild the state needs consent
    given:
      - apply stream in
      - apply stream total
      - apply processor p: {spec: {replicas: 1, state: {name: total}}}
      - patch Deployment *-p: *running
    steps:
      - do:
          - patch StreamProcessor p: {metadata: {annotations: {weir.dev/replay-to: latest}}}
        writes:
          - status StreamProcessor p:
              replay: null
              conditions: {Ready: True, Replayed: False/ReplayRefused/*weir.dev/replay-state=discard}
          - event ReplayRefused StreamProcessor p
      - do:
          - patch StreamProcessor p: {metadata: {annotations: {weir.dev/replay-state: discard}}}
        writes:
          - update Deployment *-p: {/spec/template/spec/containers/0/env: {WEIR_REPLAY: {value: latest latest}}}
          - event StreamProcessorReconciled StreamProcessor p
          - status StreamProcessor p: {replay: {id: latest}}
      - do:
          - patch StreamProcessor p: {metadata: {annotations: {weir.dev/replay-to: earliest, weir.dev/replay-state: null}}}
        writes:
          - update Deployment *-p: {/spec/template/spec/containers/0/env: {WEIR_REPLAY: {value: earliest earliest}}}
          - event StreamProcessorReconciled StreamProcessor p
          - status StreamProcessor p: {replay: {id: earliest}}

  - name: a replay that would count the processor's own outputs twice is refused
    given:
      - apply stream in
      - apply stream total
      - apply processor p: {spec: {replicas: 1, output: [{name: in}], state: {name: total}}}
      - patch Deployment *-p: *running
    steps:
      - do:
          - patch StreamProcessor p: {metadata: {annotations: {weir.dev/replay-to: earliest, weir.dev/replay-state: discard}}}
        writes:
          - status StreamProcessor p: {replay: null, conditions: {Replayed: False/ReplayRefused/*its own input in*}}
          - event ReplayRefused StreamProcessor p

  - name: tasks follow an input that grows to a multiple, or their own field, and never shrink
    flags: [--partitions=2]
    given:
      - apply stream in
      - apply stream total
      - apply processor p: {spec: {state: {name: total}}}
      - patch Deployment *-p: {status: {observedGeneration: 1}}
    steps:
      - do:
          - apply stream in: {spec: {partitions: 3}}
        writes:
          - status Stream in: {partitions: 2, conditions: {Ready: False/PartitionsInUse/*StreamProcessor p*such as 4}}
          - event PartitionsInUse Stream in
          - status StreamProcessor p: {partitions: 2}
          - event StreamNotReady StreamProcessor p
      - do:
          - apply stream in: {spec: {partitions: 4}}
        writes:
          - status Stream in: {partitions: 4}
          - status StreamProcessor p: {partitions: 4, inputPartitions: 4, conditions: {Ready: True}}
      - do:
          - patch StreamProcessor p: {spec: {tasks: 2}}
        writes:
          - status StreamProcessor p:
              partitions: 4
              conditions: {Ready: False/InvalidSpec/spec.tasks*cannot become fewer*, Stalled: True}
          - event InvalidSpec StreamProcessor p
      - do:
          - patch StreamProcessor p: {spec: {tasks: 12}}
        writes:
          - status StreamProcessor p: {partitions: 12, conditions: {Ready: True}}
      - do:
          - apply stream total: {spec: {partitions: 4}}
        writes:
          - status Stream total: {partitions: 2, conditions: {Ready: False/PartitionsInUse/*keeps its state there}}
          - event PartitionsInUse Stream total
          - status StreamProcessor p
          - event StreamNotReady StreamProcessor p

  - name: an upgrade adds no tasks to a processor whose input is wider
    given:
      - apply stream in: {spec: {partitions: 4}}
      - apply processor p
      - patch Deployment *-p: {status: {observedGeneration: 1}}
    steps:
      - do:
          - patch StreamProcessor p: {status: {partitions: 2, inputPartitions: null}}
        writes:
          - status StreamProcessor p: {partitions: 2, inputPartitions: 4}

  - name: tasks do not grow under an engine of an earlier release
    given:
      - apply stream in
      - apply processor p
      - patch Deployment *-p: {status: {observedGeneration: 1}}
      - apply pod old
    steps:
      - do:
          - patch StreamProcessor p: {spec: {tasks: 20}}
        writes:
          - status StreamProcessor p: {partitions: 10, conditions: {Ready: False/GrowthPending}}
          - event GrowthPending StreamProcessor p
      - do: [delete Pod old]
        writes:
          - status StreamProcessor p: {partitions: 20, conditions: {Ready: True}}

  - name: without KEDA, status says that autoscaling has no effect
    given: [apply stream in, apply processor p]
    steps:
      - do:
          - patch StreamProcessor p: {spec: {autoscaling: {max: 3}}}
        writes:
          - status StreamProcessor p: {conditions: {Autoscaled: False/KedaNotInstalled}}
