# charts/common/files/monitoring.yaml explains the format.

alerts:
  - alert: WeirCleanupFailed
    counter: weir_functionmesh_cleanups_total{$controller, result="gave_up"}
    by: result
    summary: A deleted component may have left its subscription in Pulsar.

rows:
  - title: Components
    panels:
      - title: Components that are not ready
        queries:
          "{{kind}}": max by (kind) (sum by (kind, pod) (weir_objects{$controller, kind=~"Function|Source|Sink", ready!="True"}))
      - title: Clean-ups of subscriptions
        queries:
          "{{result}}": sum by (result) (increase(weir_functionmesh_cleanups_total{$controller}[$__rate_interval]))
