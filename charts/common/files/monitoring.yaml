# The alerts and panels of every chart. A chart adds its own in a file of the same name and format.
#
# In a selector, $controller stands for the controller's pods, $workers for those of the program that the file's
# key `workers` names, and $processes for both. $served stands for the namespaces that the release serves.
# With `backlog: true`, a chart also gets backlog.yaml.
#
# An alert has an `expr`, or a `counter` and the labels to sum it `by`: it then fires for ten minutes after each rise.
# Its severity is warning unless it says otherwise. It needs a section in docs/alerts.md and a case in
# e2e/tests/charts/alerts.yaml. A panel's `queries` are by legend, and its `unit` is one of Grafana's.

alerts:
  - alert: WeirDown
    expr: absent(up{$controller} == 1)
    for: 5m
    severity: critical
    summary: No replica of the controller answers.
  - alert: WeirNoLeader
    expr: max(weir_leader{$controller}) == 0
    for: 5m
    severity: critical
    summary: No replica holds the Lease, so nothing is reconciled.
  - alert: WeirPodDown
    expr: max by (pod) (up{$processes}) == 0
    for: 10m
    summary: Pod {{ $labels.pod }} does not answer.
  - alert: WeirPodRestarting
    expr: max by (pod) (changes(process_start_time_seconds{$processes}[30m])) > 2
    summary: Pod {{ $labels.pod }} keeps restarting.
  - alert: WeirWatchFailing
    expr: max by (resource) (weir_watches_failing{$processes}) > 0
    for: 10m
    summary: Changes to {{ $labels.resource }} are not seen.
  - alert: WeirApiRequestsFailing
    expr: >-
      sum(rate(weir_api_requests_total{$processes, code=~"none|401|429|5.."}[5m]))
      / sum(rate(weir_api_requests_total{$processes}[5m])) > 0.1
    for: 10m
    summary: More than a tenth of the requests to the API server fail.
  - alert: WeirQueueBacklog
    expr: max by (queue) (weir_queue_depth{$controller} and on (pod) weir_leader{$controller} == 1) > 0
    for: 15m
    summary: The leader does not catch up with the queue {{ $labels.queue }}.
  - alert: WeirReconcileFailing
    expr: sum by (queue, reason) (rate(weir_reconcile_errors_total{$processes, reason=~"InternalError|DeadlineExceeded"}[5m])) > 0
    for: 15m
    summary: Passes of {{ $labels.queue }} keep failing with {{ $labels.reason }}.
  - alert: WeirObjectsNotReady
    expr: max by (kind) (sum by (kind, pod) (weir_objects{$controller, ready!="True"})) > 0
    for: 15m
    summary: Objects of the kind {{ $labels.kind }} are not ready.

rows:
  - title: Reconciliation
    panels:
      - title: Objects by Ready
        queries:
          "{{kind}} {{ready}}": max by (kind, ready) (weir_objects{$controller})
      - title: Passes
        unit: ops
        queries:
          "{{queue}}": sum by (queue) (rate(weir_reconciles_total{$controller}[$__rate_interval]))
      - title: Failed passes
        unit: ops
        queries:
          "{{queue}} {{reason}}": sum by (queue, reason) (rate(weir_reconcile_errors_total{$controller}[$__rate_interval]))
      - title: Time of a pass, 99th percentile
        unit: s
        queries:
          "{{queue}}": histogram_quantile(0.99, sum by (queue, le) (rate(weir_reconcile_duration_seconds_bucket{$controller}[$__rate_interval])))
      - title: Waiting on the leader
        queries:
          "{{queue}}": max by (queue) (weir_queue_depth{$controller} and on (pod) weir_leader{$controller} == 1)
      - title: Replicas
        queries:
          up: sum(up{$controller})
          leading: sum(weir_leader{$controller})
  - title: API server
    panels:
      - title: Requests
        unit: reqps
        queries:
          "{{verb}} {{code}}": sum by (verb, code) (rate(weir_api_requests_total{$processes}[$__rate_interval]))
      - title: Time to answer, 99th percentile
        unit: s
        queries:
          "{{verb}}": histogram_quantile(0.99, sum by (verb, le) (rate(weir_api_request_duration_seconds_bucket{$processes}[$__rate_interval])))
      - title: Failing watches and dropped Events
        queries:
          "watches of {{resource}}": max by (resource) (weir_watches_failing{$processes})
          Events dropped: sum(increase(weir_events_dropped_total{$processes}[$__rate_interval]))
  - title: Processes
    panels:
      - title: CPU cores
        queries:
          "{{pod}}": sum by (pod) (rate(process_cpu_seconds_total{$processes}[$__rate_interval]))
      - title: Resident memory
        unit: bytes
        queries:
          "{{pod}}": max by (pod) (process_resident_memory_bytes{$processes})
      - title: Open files and connections
        queries:
          "{{pod}}": max by (pod) (process_open_fds{$processes})
