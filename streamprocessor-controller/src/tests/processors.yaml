advisory: [AnnotationsHonoured]
templates:
  stream: {apiVersion: streaming.knative.dev/v1alpha1, kind: Stream}
  processor:
    apiVersion: streaming.knative.dev/v1alpha1
    kind: StreamProcessor
    spec: {replicas: 0, input: [{name: in}], container: {name: f, image: none}}
  deployment: {apiVersion: apps/v1, kind: Deployment, spec: {replicas: 0}}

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
          - patch StreamProcessor p: {metadata: {annotations: {weir.dev/replay-to: earliest, own: a}}}
        writes:
          - status StreamProcessor p:
              conditions:
                Ready: True
                AnnotationsHonoured: {status: "False", message: "*no effect: weir.dev/replay-to; *"}
      - do:
          - patch StreamProcessor p: {metadata: {annotations: {weir.dev/replay-to: null}}}
        writes:
          - status StreamProcessor p: {conditions: {AnnotationsHonoured: null}}
