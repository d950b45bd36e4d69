# The alerts and panels of the charts whose monitoring.yaml has `backlog: true`, in that file's format.

alerts:
  - alert: WeirBacklogNearRetention
    expr: max by (exported_namespace, kind, name) (weir_backlog_retention_ratio{$controller}) > 0.7
    for: 2m
    severity: critical
    summary: The broker will soon delete events that {{ $labels.kind }} {{ $labels.exported_namespace }}/{{ $labels.name }} has not finished.
  - alert: WeirBacklogUnknown
    expr: max by (exported_namespace, kind, name) (weir_backlog_known{$controller}) == 0
    for: 15m
    summary: The backlog of {{ $labels.kind }} {{ $labels.exported_namespace }}/{{ $labels.name }} cannot be measured.

rows:
  - title: Backlog
    panels:
      - title: Unfinished events, top ten
        queries:
          "{{exported_namespace}}/{{name}}": topk(10, max by (exported_namespace, kind, name) (weir_backlog_events{$controller}))
      - title: Age of the oldest, top ten
        unit: s
        queries:
          "{{exported_namespace}}/{{name}}": topk(10, max by (exported_namespace, kind, name) (weir_backlog_seconds{$controller}))
      - title: Retention used, top ten
        unit: percentunit
        queries:
          "{{exported_namespace}}/{{name}}": topk(10, max by (exported_namespace, kind, name) (weir_backlog_retention_ratio{$controller}))
