# charts/common/files/monitoring.yaml explains the format.

workers: consumergroup-dispatcher
backlog: true

alerts:
  - alert: WeirKafkaRecordsDropped
    counter: weir_kafka_records_total{$workers, outcome="dropped"}
    by: exported_namespace, kind, name
    severity: critical
    summary: "{{ $labels.kind }} {{ $labels.exported_namespace }}/{{ $labels.name }} has given up records."
  - alert: WeirKafkaRecordsLost
    counter: weir_kafka_gaps_total{$workers}
    by: exported_namespace, kind, name
    severity: critical
    summary: Kafka no longer has records that {{ $labels.kind }} {{ $labels.exported_namespace }}/{{ $labels.name }} had yet to read.
  - alert: WeirKafkaRecordStuck
    expr: max by (exported_namespace, kind, name) (weir_kafka_oldest_unfinished_seconds{$workers}) > 300
    for: 1m
    summary: A record holds up {{ $labels.kind }} {{ $labels.exported_namespace }}/{{ $labels.name }}.
  - alert: WeirKafkaSinkUnavailable
    expr: max by (exported_namespace, kind, name) (weir_kafka_sink_outage{$workers}) == 1
    for: 5m
    summary: The sink of {{ $labels.kind }} {{ $labels.exported_namespace }}/{{ $labels.name }} fails for every record.
  - alert: WeirKafkaFallingBehind
    expr: max by (exported_namespace, kind, name) (weir_backlog_scalable_seconds{$controller} > 300 or weir_backlog_delay_seconds{$controller} > 300)
    for: 15m
    summary: "{{ $labels.kind }} {{ $labels.exported_namespace }}/{{ $labels.name }} is more than five minutes behind."
  - alert: WeirKafkaReplicasUnplaced
    expr: max by (pool) (weir_scheduler_vreplicas{$controller, state="unplaced"} and on (pod) weir_leader{$controller} == 1) > 0
    for: 10m
    summary: The pool {{ $labels.pool }} has no room for some consumers.
  - alert: WeirKafkaPolicyInvalid
    expr: max by (policy) (weir_scheduler_policy_errors{$controller} and on (pod) weir_leader{$controller} == 1) > 0
    for: 5m
    summary: The ConfigMap of the {{ $labels.policy }} has errors, and is not in force.

rows:
  - title: Records
    panels:
      - title: Outcomes
        unit: recps
        queries:
          "{{outcome}}": sum by (outcome) (rate(weir_kafka_records_total{$workers}[$__rate_interval]))
          retries: sum(rate(weir_kafka_retries_total{$workers}[$__rate_interval]))
          lost in Kafka: sum(rate(weir_kafka_lost_records_total{$workers}[$__rate_interval]))
      - title: Finished, top ten sources
        unit: recps
        queries:
          "{{exported_namespace}}/{{name}}": topk(10, sum by (exported_namespace, name) (rate(weir_kafka_records_total{$workers}[$__rate_interval])))
      - title: Time to deliver
        unit: s
        queries:
          median: histogram_quantile(0.5, sum by (le) (rate(weir_kafka_delivery_duration_seconds_bucket{$workers}[$__rate_interval])))
          99th percentile: histogram_quantile(0.99, sum by (le) (rate(weir_kafka_delivery_duration_seconds_bucket{$workers}[$__rate_interval])))
      - title: Oldest unfinished record, top ten sources
        unit: s
        queries:
          "{{exported_namespace}}/{{name}}": topk(10, max by (exported_namespace, name) (weir_kafka_oldest_unfinished_seconds{$workers}))
      - title: Held
        queries:
          in flight: sum(weir_kafka_in_flight_records{$workers})
          waiting: sum(weir_kafka_waiting_records{$workers})
          keys passed over: sum(weir_kafka_passed_over_keys{$workers})
      - title: Concurrency limit, lowest ten sources
        queries:
          "{{exported_namespace}}/{{name}}": bottomk(10, sum by (exported_namespace, name) (weir_kafka_concurrency_limit{$workers}))
      - title: Dead letters, top ten sources
        queries:
          "{{exported_namespace}}/{{name}}": topk(10, sum by (exported_namespace, name) (weir_kafka_dead_letters{$workers}))
  - title: Pools
    panels:
      - title: Virtual replicas
        queries:
          "{{pool}} {{state}}": max by (pool, state) (weir_scheduler_vreplicas{$controller} and on (pod) weir_leader{$controller} == 1)
      - title: Dispatchers
        queries:
          up: sum(up{$workers})
