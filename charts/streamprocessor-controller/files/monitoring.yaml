# charts/common/files/monitoring.yaml explains the format. templates/workload-metrics.yaml has the jobs and their labels.

backlog: true

alerts:
  - alert: WeirStreamEventsSkipped
    counter: weir_stream_gaps_total{$served, job="weir-engine"}
    by: exported_namespace, name, cause
    severity: critical
    summary: Kafka has lost records of StreamProcessor {{ $labels.exported_namespace }}/{{ $labels.name }} ({{ $labels.cause }}).
  - alert: WeirStreamDeadLetters
    counter: weir_stream_discarded_total{$served, job="weir-engine"}
    by: exported_namespace, name, reason
    summary: StreamProcessor {{ $labels.exported_namespace }}/{{ $labels.name }} has set events aside ({{ $labels.reason }}).
  - alert: WeirStreamKeysStalled
    expr: sum by (exported_namespace, name) (weir_stream_stalled_keys{$served, job="weir-engine"}) > 0
    for: 10m
    summary: The function of StreamProcessor {{ $labels.exported_namespace }}/{{ $labels.name }} fails or hangs for some keys.
  - alert: WeirStreamFallingBehind
    expr: max by (exported_namespace, name) (weir_backlog_scalable_seconds{$controller} > 300 or weir_backlog_delay_seconds{$controller} > 300)
    for: 15m
    summary: StreamProcessor {{ $labels.exported_namespace }}/{{ $labels.name }} is more than five minutes behind.
  - alert: WeirStreamEngineResetting
    expr: sum by (exported_namespace, name) (increase(weir_stream_resets_total{$served, job="weir-engine"}[15m])) > 5
    summary: The engines of StreamProcessor {{ $labels.exported_namespace }}/{{ $labels.name }} keep starting over.
  - alert: WeirInboundRefusing
    expr: sum by (exported_namespace, name) (rate(weir_inbound_requests_total{$served, job="weir-inbound", code="503"}[5m])) > 0
    for: 10m
    severity: critical
    summary: Inbound {{ $labels.exported_namespace }}/{{ $labels.name }} cannot take events.

rows:
  - title: StreamProcessors
    panels:
      - title: Outcomes
        unit: eps
        queries:
          processed: sum(rate(weir_stream_processed_total{$served, job="weir-engine"}[$__rate_interval]))
          forwarded: sum(rate(weir_stream_forwarded_total{$served, job="weir-engine"}[$__rate_interval]))
          retries: sum(rate(weir_stream_retries_total{$served, job="weir-engine"}[$__rate_interval]))
          duplicates: sum(rate(weir_stream_duplicates_total{$served, job="weir-engine"}[$__rate_interval]))
          unbound members: sum(rate(weir_stream_unbound_members_total{$served, job="weir-engine"}[$__rate_interval]))
          "dead letters, {{reason}}": sum by (reason) (rate(weir_stream_discarded_total{$served, job="weir-engine"}[$__rate_interval]))
      - title: Processed, top ten
        unit: eps
        queries:
          "{{exported_namespace}}/{{name}}": topk(10, sum by (exported_namespace, name) (rate(weir_stream_processed_total{$served, job="weir-engine"}[$__rate_interval])))
      - title: Time of a call and of a commit, 99th percentile
        unit: s
        queries:
          call: histogram_quantile(0.99, sum by (le) (rate(weir_stream_call_duration_seconds_bucket{$served, job="weir-engine"}[$__rate_interval])))
          commit: histogram_quantile(0.99, sum by (le) (rate(weir_stream_commit_duration_seconds_bucket{$served, job="weir-engine"}[$__rate_interval])))
      - title: Held, top ten
        queries:
          "{{exported_namespace}}/{{name}} events": topk(10, sum by (exported_namespace, name) (weir_stream_waiting_events{$served, job="weir-engine"}))
          "{{exported_namespace}}/{{name}} stalled keys": topk(10, sum by (exported_namespace, name) (weir_stream_stalled_keys{$served, job="weir-engine"}))
      - title: Events remembered by a replica, top ten
        queries:
          "{{exported_namespace}}/{{name}}": topk(10, max by (exported_namespace, name) (weir_stream_remembered_events{$served, job="weir-engine"}))
      - title: Recovery
        queries:
          gaps: sum(increase(weir_stream_gaps_total{$served, job="weir-engine"}[$__rate_interval]))
          records in gaps: sum(increase(weir_stream_gap_records_total{$served, job="weir-engine"}[$__rate_interval]))
          resets: sum(increase(weir_stream_resets_total{$served, job="weir-engine"}[$__rate_interval]))
          records restored: sum(increase(weir_stream_restored_records_total{$served, job="weir-engine"}[$__rate_interval]))
  - title: Inbounds
    panels:
      - title: Requests
        unit: reqps
        queries:
          "{{code}}": sum by (code) (rate(weir_inbound_requests_total{$served, job="weir-inbound"}[$__rate_interval]))
      - title: Stored, top ten
        unit: eps
        queries:
          "{{exported_namespace}}/{{name}}": topk(10, sum by (exported_namespace, name) (rate(weir_inbound_events_total{$served, job="weir-inbound"}[$__rate_interval])))
      - title: Time to answer
        unit: s
        queries:
          99th percentile: histogram_quantile(0.99, sum by (le) (rate(weir_inbound_request_duration_seconds_bucket{$served, job="weir-inbound"}[$__rate_interval])))
