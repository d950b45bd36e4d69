flags: [--cluster-domain=cluster.local]
templates:
  binding:
    apiVersion: sources.knative.dev/v1
    kind: SinkBinding
    spec:
      sink: {uri: "http://sink.example"}
      subject: {apiVersion: apps/v1, kind: Deployment, name: w}
  deployment:
    apiVersion: apps/v1
    kind: Deployment
    metadata: {labels: {app: a}}
    spec: {template: {spec: {containers: [{name: main, image: idle}]}}}
  service: {apiVersion: v1, kind: Service}

rows:
  - name: our finalizer goes wherever it stands, and the subject is unbound
    given: [apply deployment w]
    steps:
      - do:
          - apply binding b: {metadata: {finalizers: [example.com/first]}}
        writes:
          - update SinkBinding b: {metadata: {finalizers: [example.com/first, sinkbindings.sources.knative.dev]}}
          - update Deployment w:
              /spec/template/spec/containers/0/env: {K_SINK: {value: "http://sink.example"}}
          - status SinkBinding b: {conditions: {Ready: True}}
      - do: [delete SinkBinding b]
        writes:
          - update Deployment w: &unbound
              /spec/template/spec/containers/0/env: null
          - update SinkBinding b: {metadata: {finalizers: [example.com/first]}}

  - name: a workload that is no longer a subject is unbound, and one that still is stays as it is
    given:
      - apply deployment relabelled
      - apply deployment dropped
      - apply deployment w
      - apply binding b: {spec: {subject: {name: null, selector: {matchLabels: {app: a}}}}}
    steps:
      - do:
          - patch Deployment relabelled: {metadata: {labels: {app: other}}}
        writes:
          - update Deployment relabelled: *unbound
      - do: [apply binding b]
        writes:
          - update Deployment dropped: *unbound
          - status SinkBinding b: {conditions: {Ready: True}}

  - name: a missing subject and a missing sink are both reported, and block no deletion
    steps:
      - do:
          - apply binding b: &to-service
              spec: {sink: {uri: null, ref: {apiVersion: v1, kind: Service, name: sink}}}
        writes:
          - update SinkBinding b
          - status SinkBinding b:
              conditions: {SinkBindingAvailable: False/SubjectMissing, SinkProvided: False/NoAddressable}
          - event NoAddressable SinkBinding b
      - do:
          - patch SinkBinding b: {spec: {subject: {kind: Nonsense}}}
        writes:
          - status SinkBinding b:
              conditions: {SinkBindingAvailable: False/SubjectUnavailable, SinkProvided: False/NoAddressable}
          - event SubjectUnavailable SinkBinding b
      - do: [delete SinkBinding b]
        writes:
          - update SinkBinding b: null

  - name: a sink that loses its address leaves the workload as it is
    given:
      - apply service sink
      - apply deployment w
      - apply binding b: *to-service
    steps:
      - do: [delete Service sink]
        writes:
          - status SinkBinding b:
              sinkUri: "http://sink.ns.svc.cluster.local"
              conditions: {SinkProvided: False/NoAddressable}
          - event NoAddressable SinkBinding b

  - name: of two bindings the first wins, and hands over in one write
    given: [apply deployment w, apply binding z-first]
    steps:
      - do:
          - apply binding a-second: {spec: {sink: {uri: "http://second"}}}
        writes:
          - update SinkBinding a-second
          - status SinkBinding a-second: {conditions: {Ready: False/BindingConflict/*SinkBinding z-first*}}
          - event BindingConflict SinkBinding a-second
      - do: [delete SinkBinding z-first]
        writes:
          - update Deployment w:
              /spec/template/spec/containers/0/env: {K_SINK: {value: "http://second"}}
          - update SinkBinding z-first: null
          - status SinkBinding a-second: {conditions: {Ready: True}}

  - name: a workload that refuses to change is reported, and blocks no deletion
    given: [apply deployment w, apply binding b]
    steps:
      - do:
          - patch SinkBinding b: {spec: {sink: {uri: "http://new"}}}
        refuse: &frozen
          - update Deployment w: {code: 422, message: frozen}
        writes:
          - status SinkBinding b: {conditions: {Ready: False/BindingFailed/*frozen*}}
          - event BindingFailed SinkBinding b
      - do: [delete SinkBinding b]
        refuse: *frozen
        writes:
          - event UnbindingFailed SinkBinding b
          - update SinkBinding b: null

  - name: a sink that the admin does not allow binds nothing
    flags: [--allowed-sink-hosts=other.example]
    given: [apply deployment w]
    steps:
      - do: [apply binding b]
        writes:
          - update SinkBinding b
          - status SinkBinding b: {sinkUri: null, conditions: {Ready: False/SinkNotAllowed}}
          - event SinkNotAllowed SinkBinding b
