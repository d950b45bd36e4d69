# The benchmark fills in the broker and the input topic.
kind: io.statefun.endpoints.v2/http
spec:
  functions: bench/*
  urlPathTemplate: http://127.0.0.1:8080/
  transport: {type: io.statefun.transports.v1/async}
---
kind: io.statefun.kafka.v1/ingress
spec:
  id: bench/sales
  address: $KAFKA
  consumerGroupId: $INPUT
  startupPosition: {type: earliest}
  properties:
    - isolation.level: read_committed
  topics:
    - {topic: $INPUT, valueType: bench/event, targets: [bench/total]}
---
kind: io.statefun.kafka.v1/egress
spec:
  id: bench/totals
  address: $KAFKA
  deliverySemantic: {type: exactly-once, transactionTimeout: 5min}
  properties:
    - batch.size: "131072"
    - linger.ms: "20"
