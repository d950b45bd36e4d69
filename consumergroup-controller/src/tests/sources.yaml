flags: [--cluster-domain=cluster.local, --min-dispatchers=1]
templates:
  source:
    apiVersion: sources.knative.dev/v1
    kind: KafkaSource
    spec: {bootstrapServers: ["kafka.example:9092"], topics: [t], sink: {uri: "http://sink.example"}}
  service: {apiVersion: v1, kind: Service}
  pool:
    apiVersion: apps/v1
    kind: StatefulSet
    metadata: {namespace: system, name: kafka-source-dispatcher}
    spec: {replicas: 1}
  node: {apiVersion: v1, kind: Node, metadata: {namespace: "", name: node}}
  dispatcher:
    apiVersion: v1
    kind: Pod
    metadata: {namespace: system, name: kafka-source-dispatcher-0, labels: {weir.dev/pool: source}}
    spec: {nodeName: node}
    status: {conditions: [{type: Ready, status: "True"}]}

rows:
  - name: a source gets a group and a Consumer, which a pause removes
    given: &pool [apply node, apply dispatcher, apply pool]
    steps:
      - do: [apply source s]
        writes:
          - update KafkaSource s: {metadata: {finalizers: [kafkasources.sources.knative.dev]}}
          - update KafkaSource s: {spec: {consumerGroup: "*"}}
          - create ConsumerGroup *: {/spec/template/spec: {topics: [t], subscriber: {uri: "http://sink.example"}}}
          - event ConsumerGroupCreated KafkaSource s
          - update ConsumerGroup *
          - create Consumer *
          - update Consumer *
          - status Consumer *
          - status ConsumerGroup *
          - status KafkaSource s: {sinkUri: "http://sink.example", conditions: {Ready: Unknown/Joining}}
      - do:
          - patch KafkaSource s: {metadata: {annotations: {weir.dev/paused: "true"}}}
        writes:
          - update ConsumerGroup *: {metadata: {annotations: {weir.dev/paused: "true"}}}
          - event ConsumerGroupUpdated KafkaSource s
          - delete Consumer *
          - update Consumer *: null
          - status ConsumerGroup *
          - status KafkaSource s: {conditions: {Ready: True/Paused}}

  - name: a bad client property is named
    given: *pool
    steps:
      - do:
          - apply source s: {metadata: {annotations: {weir.dev/client-properties: ssl.ca.location=/}}}
        writes:
          - update KafkaSource s
          - status KafkaSource s: {conditions: {Ready: False/InvalidSpec/*ssl.ca.location*, Stalled: True}}
          - event InvalidSpec KafkaSource s

  - name: dead letters do not go to the input
    given: *pool
    steps:
      - do:
          - apply source s:
              metadata: {annotations: {weir.dev/dead-letter-topic: t}}
        writes:
          - update KafkaSource s
          - status KafkaSource s: {conditions: {Ready: False/InvalidSpec/*among the topics that are read*, Stalled: True}}
          - event InvalidSpec KafkaSource s

  - name: dead letters have one place
    given: *pool
    steps:
      - do:
          - apply source s:
              metadata: {annotations: {weir.dev/dead-letter-topic: d}}
              spec: {delivery: {deadLetterSink: {uri: "http://dead.example"}}}
        writes:
          - update KafkaSource s
          - status KafkaSource s: {conditions: {Ready: False/InvalidSpec/*deadLetterSink*, Stalled: True}}
          - event InvalidSpec KafkaSource s

  - name: subject tokens are no key on Kafka
    given: *pool
    steps:
      - do:
          - apply source s:
              metadata: {annotations: {weir.dev/ordering: key, weir.dev/order-by: "tokens:2"}}
        writes:
          - update KafkaSource s
          - status KafkaSource s: {conditions: {Ready: False/InvalidSpec/*order-by*, Stalled: True}}
          - event InvalidSpec KafkaSource s

  - name: a skip in another topic is named
    given: *pool
    steps:
      - do:
          - apply source s:
              metadata: {annotations: {weir.dev/skip: "u:0=1"}}
        writes:
          - update KafkaSource s
          - status KafkaSource s: {conditions: {Ready: False/InvalidSpec/*weir.dev/skip*, Stalled: True}}
          - event InvalidSpec KafkaSource s

  - name: a misspelt option is named
    given: *pool
    steps:
      - do:
          - apply source s:
              metadata: {annotations: {weir.dev/dead-leter-topic: dead, weir.dev/max-rate: "5"}}
              spec: {sink: {uri: null, ref: {apiVersion: v1, kind: Service, name: sink}}}
        writes:
          - update KafkaSource s
          - update KafkaSource s
          - create ConsumerGroup *
          - event ConsumerGroupCreated KafkaSource s
          - update ConsumerGroup *
          - status ConsumerGroup *
          - event PropagateSubscriberURI ConsumerGroup *
          - status KafkaSource s: {conditions: {OptionsApplied: "False/Ignored/*effect: weir.dev/dead-leter-topic"}}

  - name: a pattern in place of a topic is named
    given: *pool
    steps:
      - do:
          - apply source s: {spec: {topics: ["^.*"]}}
        writes:
          - update KafkaSource s
          - status KafkaSource s: {conditions: {Ready: False/InvalidSpec/*spec.topics*, Stalled: True}}
          - event InvalidSpec KafkaSource s

  - name: a missing sink is named, and needs no edit
    given: *pool
    steps:
      - do:
          - apply source s: {spec: {sink: {uri: null, ref: {apiVersion: v1, kind: Service, name: sink}}}}
        writes:
          - update KafkaSource s
          - update KafkaSource s
          - create ConsumerGroup *
          - event ConsumerGroupCreated KafkaSource s
          - update ConsumerGroup *
          - status ConsumerGroup *
          - event PropagateSubscriberURI ConsumerGroup *
          - status KafkaSource s: {conditions: {Ready: False/PropagateSubscriberURI/*does not exist*, Stalled: null}}
      - do: [apply service sink]
        writes:
          - create Consumer *
          - update Consumer *
          - status Consumer *
          - status ConsumerGroup *
          - status KafkaSource s: {sinkUri: "http://sink.ns.svc.cluster.local"}
