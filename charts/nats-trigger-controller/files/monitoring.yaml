# charts/common/files/monitoring.yaml explains the format.

backlog: true

alerts:
  - alert: WeirNatsDisconnected
    expr: max by (pod) (weir_nats_connections{$controller, state!="connected"}) > 0
    for: 5m
    severity: critical
    summary: Pod {{ $labels.pod }} cannot reach a NATS server that triggers need.
  - alert: WeirNatsConnectionUnstable
    expr: max by (pod) (increase(weir_nats_disconnects_total{$controller}[15m])) > 5
    summary: Pod {{ $labels.pod }} keeps losing a connection to NATS.
  - alert: WeirNatsMessagesDropped
    counter: weir_nats_messages_dropped_total{$controller}
    by: exported_namespace, trigger, reason
    severity: critical
    summary: Trigger {{ $labels.exported_namespace }}/{{ $labels.trigger }} has lost messages ({{ $labels.reason }}).
  - alert: WeirNatsStreamGap
    counter: weir_nats_gaps_total{$controller}
    by: exported_namespace, trigger, cause
    severity: critical
    summary: The stream of trigger {{ $labels.exported_namespace }}/{{ $labels.trigger }} has a gap ({{ $labels.cause }}).
  - alert: WeirNatsDeliveriesFailing
    expr: sum by (exported_namespace, trigger) (rate(weir_nats_messages_failed_total{$controller}[5m])) > 0
    for: 15m
    summary: The targets of trigger {{ $labels.exported_namespace }}/{{ $labels.trigger }} keep refusing messages.
  - alert: WeirNatsTriggerStalled
    expr: >-
      sum by (exported_namespace, trigger) (weir_nats_messages_in_flight{$controller}) > 0
      and sum by (exported_namespace, trigger) (rate(weir_nats_messages_delivered_total{$controller}[5m])) == 0
    for: 10m
    summary: Trigger {{ $labels.exported_namespace }}/{{ $labels.trigger }} holds messages and delivers none.
  - alert: WeirNatsSinkUnavailable
    expr: max by (exported_namespace, trigger) (weir_nats_sink_outage{$controller}) > 0
    for: 5m
    summary: A target of trigger {{ $labels.exported_namespace }}/{{ $labels.trigger }} fails for every message.
  - alert: WeirNatsFallingBehind
    expr: max by (exported_namespace, name) (weir_backlog_scalable_seconds{$controller} > 300 or weir_backlog_delay_seconds{$controller} > 300)
    for: 15m
    summary: Trigger {{ $labels.exported_namespace }}/{{ $labels.name }} is more than five minutes behind.

rows:
  - title: Messages
    panels:
      - title: Outcomes
        unit: mps
        queries:
          received: sum(rate(weir_nats_messages_received_total{$controller}[$__rate_interval]))
          delivered: sum(rate(weir_nats_messages_delivered_total{$controller}[$__rate_interval]))
          failed: sum(rate(weir_nats_messages_failed_total{$controller}[$__rate_interval]))
          dead-lettered: sum(rate(weir_nats_messages_dead_lettered_total{$controller}[$__rate_interval]))
          retries: sum(rate(weir_nats_retries_total{$controller}[$__rate_interval]))
      - title: Delivered, top ten triggers
        unit: mps
        queries:
          "{{exported_namespace}}/{{trigger}}": topk(10, sum by (exported_namespace, trigger) (rate(weir_nats_messages_delivered_total{$controller}[$__rate_interval])))
      - title: Dropped
        unit: mps
        queries:
          "{{exported_namespace}}/{{trigger}} {{reason}}": sum by (exported_namespace, trigger, reason) (rate(weir_nats_messages_dropped_total{$controller}[$__rate_interval]))
      - title: Time to deliver
        unit: s
        queries:
          median: histogram_quantile(0.5, sum by (le) (rate(weir_nats_delivery_duration_seconds_bucket{$controller}[$__rate_interval])))
          99th percentile: histogram_quantile(0.99, sum by (le) (rate(weir_nats_delivery_duration_seconds_bucket{$controller}[$__rate_interval])))
      - title: Held, top ten triggers
        queries:
          "{{exported_namespace}}/{{trigger}} waiting": topk(10, sum by (exported_namespace, trigger) (weir_nats_messages_waiting{$controller}))
          "{{exported_namespace}}/{{trigger}} in flight": topk(10, sum by (exported_namespace, trigger) (weir_nats_messages_in_flight{$controller}))
      - title: Concurrency limit, ten lowest triggers
        queries:
          "{{exported_namespace}}/{{trigger}}": bottomk(10, max by (exported_namespace, trigger) (weir_nats_concurrency_limit{$controller}))
      - title: Buffer
        unit: bytes
        queries:
          "{{pod}}": max by (pod) (weir_nats_buffer_bytes{$controller})
      - title: Connections
        queries:
          "{{state}}": sum by (state) (weir_nats_connections{$controller})
          lost: sum(increase(weir_nats_disconnects_total{$controller}[$__rate_interval]))
