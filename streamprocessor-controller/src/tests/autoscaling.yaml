advisory: [Autoscaled]
templates:
  stream: {apiVersion: streaming.knative.dev/v1alpha1, kind: Stream, spec: {partitions: 3}}
  processor:
    apiVersion: streaming.knative.dev/v1alpha1
    kind: StreamProcessor
    spec: {replicas: 0, input: [{name: in}], container: {name: f, image: none}}
  keda: {apiVersion: keda.sh/v1alpha1, kind: ScaledObject}

rows:
  - name: a processor has a ScaledObject, within its tasks, while it has autoscaling
    given: [apply stream in, apply processor p]
    steps:
      - do:
          - patch StreamProcessor p: {spec: {autoscaling: {min: 5, max: 9, cooldownSeconds: 60}}}
        writes:
          - create ScaledObject so-*:
              spec:
                scaleTargetRef: {kind: StreamProcessor, name: p}
                minReplicaCount: 3
                maxReplicaCount: 3
                cooldownPeriod: 60
                triggers: [{metadata: {url: "*/scale/ns/StreamProcessor/p/30"}}]
          - status StreamProcessor p: {conditions: {Autoscaled: True}}
      - do:
          - patch StreamProcessor p: {spec: {autoscaling: null}}
        writes:
          - delete ScaledObject so-*
          - status StreamProcessor p: {conditions: {Autoscaled: null}}
