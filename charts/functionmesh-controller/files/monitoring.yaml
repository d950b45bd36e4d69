# charts/common/files/monitoring.yaml explains the format.

backlog: true

alerts:
  - alert: WeirCleanupFailed
    counter: weir_functionmesh_cleanups_total{$controller, result="gave_up"}
    by: result
    summary: A deleted component may have left its subscription in Pulsar.
  - alert: WeirPulsarFallingBehind
    expr: max by (exported_namespace, kind, name) (weir_backlog_seconds{$controller}) > 300
    for: 15m
    summary: "{{ $labels.kind }} {{ $labels.exported_namespace }}/{{ $labels.name }} has a message that has waited for more than five minutes."

rows:
  - title: Components
    panels:
      - title: Components that are not ready
        queries:
          "{{kind}}": max by (kind) (sum by (kind, pod) (weir_objects{$controller, kind=~"Function|Source|Sink", ready!="True"}))
      - title: Clean-ups of subscriptions
        queries:
          "{{result}}": sum by (result) (increase(weir_functionmesh_cleanups_total{$controller}[$__rate_interval]))
