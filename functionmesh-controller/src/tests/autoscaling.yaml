advisory: [StatefulSet, Service, ScaledObject]
flags: [--signal-url=http://weir.system.svc:9090]
templates:
  function:
    apiVersion: compute.functionmesh.io/v1alpha1
    kind: Function
    spec: &consumer
      name: f
      image: idle
      replicas: 1
      className: Main
      java: {jar: /a.jar}
      input: {topics: [in]}
      pulsar: {pulsarConfig: pulsar}
      resources: {requests: {memory: 1M}}
  mesh: {apiVersion: compute.functionmesh.io/v1alpha1, kind: FunctionMesh, spec: {functions: [{<<: *consumer, autoscaling: {max: 3}}]}}
  keda: {apiVersion: keda.sh/v1alpha1, kind: ScaledObject}

rows:
  - name: a Function has a ScaledObject while it has autoscaling
    given: [apply function f]
    steps:
      - do:
          - patch Function f: {spec: {autoscaling: {max: 3, targetSeconds: 10}}}
        writes:
          - create ScaledObject so-*:
              spec:
                scaleTargetRef: {kind: Function, name: f}
                minReplicaCount: 0
                maxReplicaCount: 3
                fallback: null
                triggers: [{metadata: {url: "http://weir.system.svc:9090/scale/ns/Function/f/10", valueLocation: replicas}}]
          - status Function f: {conditions: {ScaledObject: True}}
      - do:
          - patch Function f: {spec: {autoscaling: null}}
        writes:
          - delete ScaledObject so-*
          - status Function f: {conditions: {ScaledObject: null}}

  - name: two autoscalers are refused
    given: [apply function f]
    steps:
      - do:
          - patch Function f: {spec: {maxReplicas: 2, autoscaling: {min: 4, max: 3}}}
        writes:
          - status Function f: {conditions: {Ready: "False/InvalidSpec/*combined with maxReplicas*autoscaling.min: may not*"}}
          - event InvalidSpec Function f

  - name: a mesh leaves a child at zero
    given: [apply mesh m]
    steps:
      - do:
          - patch Function m-f: {spec: {replicas: 0}}
        writes:
          - update StatefulSet m-f-function: {spec: {replicas: 0}}
          - status Function m-f: {replicas: 0}
          - event Updated Function m-f
