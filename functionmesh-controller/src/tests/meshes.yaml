# Upstream's conditions say whether a child is written, and not whether it works.
advisory: [StatefulSet, Service]
templates:
  mesh:
    apiVersion: compute.functionmesh.io/v1alpha1
    kind: FunctionMesh
    spec:
      functions:
        - &entry
          name: f
          image: idle
          className: Main
          java: {jar: /a.jar}
          input: {topics: [in]}
          pulsar: {pulsarConfig: pulsar}
          resources: {requests: {memory: 1M}}

rows:
  - name: an entry becomes a child, which makes the mesh ready and goes with the entry
    steps:
      - do: [apply mesh m]
        writes:
          - create Function m-f: {metadata: {ownerReferences: [{kind: FunctionMesh, name: m}]}, spec: {image: idle}}
          - create StatefulSet m-f-function
          - create Service m-f-function-headless
          - status Function m-f
          - status FunctionMesh m: {functionConditions: {f: True}}
          - event ComponentsChanged FunctionMesh m
      - do:
          - patch StatefulSet m-f-function:
              status: {observedGeneration: 1, replicas: 1, readyReplicas: 1, updatedReplicas: 1, availableReplicas: 1}
        writes:
          - status Function m-f
          - status FunctionMesh m: {conditions: {Ready: True}}
      - do:
          - apply mesh m: {spec: {functions: []}}
        writes:
          - delete Function m-f
          - status FunctionMesh m: {functionConditions: {f: null}}
          - event ComponentsChanged FunctionMesh m

  - name: a bad entry says why, and holds up no other
    given:
      - apply mesh a-b: {spec: {functions: [{<<: *entry, name: c}]}}
      - apply mesh a:
          spec: {functions: [{<<: *entry, name: twice}, {<<: *entry, name: old}, {<<: *entry, name: spoilt}]}
    steps:
      - do:
          - apply mesh a:
              spec:
                functions:
                  - {<<: *entry, name: ""}
                  - {<<: *entry, name: twice, image: first}
                  - {<<: *entry, name: twice, image: second}
                  - {<<: *entry, name: b-c, image: thief}
                  - {<<: *entry, name: xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx}
                  - {<<: *entry, name: spoilt, pulsar: null}
                  - {<<: *entry, name: refused, replicas: 1, minReplicas: 2}
                  - {<<: *entry, name: zzz}
        refuse:
          - create Function a-refused: {code: 422, message: replicas must be between minReplicas and maxReplicas}
        writes:
          - delete Function a-old
          - create Function a-zzz
          - create StatefulSet a-zzz-function
          - create Service a-zzz-function-headless
          - status Function a-zzz
          - event ComponentsChanged FunctionMesh a: {type: Normal}
          - event ApplyFailed FunctionMesh a
          - status FunctionMesh a:
              condition: {status: "False", action: Wait}
              conditions: {Ready: False}
              functionConditions:
                zzz: True
                twice: {status: "False", action: Update, reason: InvalidSpec, message: "*2 entries have it*"}
                b-c: {status: "False", action: Create, reason: NameConflict, message: "*a-b-c exists*"}
                xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx:
                  {status: "False", action: Create, reason: InvalidSpec, message: "*at most 43*"}
                spoilt: {status: "False", action: Update, reason: InvalidSpec, message: "*pulsarConfig: is required*"}
                refused: {status: "False", action: Create, reason: ApplyFailed, message: "*between minReplicas and*"}
      - do:
          - apply mesh a: {spec: {functions: [{<<: *entry, name: ""}]}}
        writes:
          - delete Function a-twice
          - delete Function a-spoilt
          - delete Function a-zzz
          - event ComponentsChanged FunctionMesh a
          - event InvalidSpec FunctionMesh a
          - status FunctionMesh a: {conditions: {Ready: "False/InvalidSpec/*name: is required*"}}

  - name: an unmanaged child is left alone
    given: [apply mesh m]
    steps:
      - do:
          - patch Function m-f:
              metadata: {annotations: {compute.functionmesh.io/managed: "false"}}
              spec: {image: mine, cleanupSubscription: true}
        writes: []
        unobserved: [Function m-f]
      - do:
          - apply mesh m: {spec: {functions: [{<<: *entry, image: theirs}]}}
        writes:
          - status FunctionMesh m
        unobserved: [Function m-f]
      - do:
          - apply mesh m: {spec: {functions: []}}
        writes:
          - status FunctionMesh m
        unobserved: [Function m-f]

  - name: a mesh that is being deleted makes nothing
    given:
      - apply mesh m: {metadata: {finalizers: [foregroundDeletion]}}
    steps:
      - do: [delete FunctionMesh m]
        writes: []
      - do: [delete Function m-f]
        writes: []
