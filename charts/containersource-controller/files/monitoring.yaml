# charts/common/files/monitoring.yaml explains the format.

alerts:
  - alert: WeirWebhookUpkeepFailed
    counter: weir_reconcile_errors_total{$controller, queue=~"webhook-.*"}
    by: queue, reason
    summary: The task {{ $labels.queue }} failed with {{ $labels.reason }}, so Jobs may start unbound.

rows:
  - title: Webhooks
    panels:
      - title: Admission requests
        unit: reqps
        queries:
          "{{path}} {{result}}": sum by (path, result) (rate(weir_admission_requests_total{$controller}[$__rate_interval]))
