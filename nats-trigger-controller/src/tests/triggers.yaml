# Without a NATS server a trigger counts as connected and subscribed, so these rows are about what it resolves to.
flags: [--cluster-domain=cluster.local]
templates:
  trigger:
    apiVersion: kubeless.io/v1beta1
    kind: NATSTrigger
    spec: {topic: orders, functionSelector: {matchLabels: {function: f}}}
  function: {apiVersion: kubeless.io/v1beta1, kind: Function, metadata: {labels: {function: f}}}
  service: {apiVersion: v1, kind: Service, spec: {ports: [{port: 8080}]}}

rows:
  - name: a trigger follows its Function and that one's Service
    steps:
      - do: [apply trigger t]
        writes:
          - update NATSTrigger t
          - status NATSTrigger t: {conditions: {TargetsResolved: False/NoTargets}}
          - event NoTargets NATSTrigger t
      - do: [apply function f]
        writes:
          - status NATSTrigger t: {conditions: {TargetsResolved: False/NoService}}
          - event NoService NATSTrigger t
      - do: [apply service f]
        writes:
          - status NATSTrigger t: {conditions: {Ready: True}}

  - name: a trigger waits for its sink
    steps:
      - do:
          - apply trigger t: {spec: {functionSelector: null, sink: {ref: {apiVersion: v1, kind: Service, name: sink}}}}
        writes:
          - update NATSTrigger t
          - status NATSTrigger t: {conditions: {Ready: False/NoAddressable/*does not exist*}}
          - event NoAddressable NATSTrigger t
      - do: [apply service sink]
        writes:
          - status NATSTrigger t: {sinkUri: "http://sink.ns.svc.cluster.local", conditions: {Ready: True}}

  - name: a bad trigger says why
    given: [apply function f, apply service f, apply trigger t]
    steps:
      - do:
          - apply trigger t: {spec: {topic: null}}
        writes:
          - status NATSTrigger t: {conditions: {Ready: "False/InvalidSpec/spec.topic: is empty*", Stalled: True}}
          - event InvalidSpec NATSTrigger t
      - do:
          - apply trigger t: {spec: {topic: a b}}
        writes:
          - status NATSTrigger t: {conditions: {Ready: "False/InvalidSpec/spec.topic: holds whitespace*"}}
      - do:
          - apply trigger t: {spec: {topic: a..b}}
        writes:
          - status NATSTrigger t: {conditions: {Ready: "False/InvalidSpec/spec.topic: has an empty token*"}}
      - do:
          - apply trigger t: {spec: {topic: LONG_TOPIC}}
        writes:
          - status NATSTrigger t: {conditions: {Ready: "False/InvalidSpec/spec.topic: is longer*"}}
      - do:
          - apply trigger t: {spec: {functionSelector: {matchExpressions: [{key: a, operator: Near}]}}}
        writes:
          - status NATSTrigger t: {conditions: {Ready: "False/InvalidSpec/spec.functionSelector.matchExpressions[0]*"}}
      - do:
          - apply trigger t: {spec: {delivery: {timeout: 5s}}}
        writes:
          - status NATSTrigger t: {conditions: {Ready: "False/InvalidSpec/spec.delivery.timeout*"}}
      - do:
          - apply trigger t: {spec: {functionSelector: {matchExpressions: [{key: a, operator: In}]}}}
        writes:
          - status NATSTrigger t: {conditions: {Ready: "False/InvalidSpec/spec.functionSelector.matchExpressions[0]*"}}
      - do:
          - apply trigger t: {spec: {connection: {url: "http://a"}}}
        writes:
          - status NATSTrigger t: {conditions: {Ready: "False/InvalidSpec/spec.connection.url*"}}
      - do: [delete NATSTrigger t]
        writes:
          - update NATSTrigger t: null
