{{- /* Engines and Inbounds run in their objects' namespaces, and have no metrics Service. */}}
{{- if .Values.serviceMonitor.enabled }}
{{- range $program, $label := dict "engine" "stream-processor" "inbound" "streaming-inbound" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "weir.metadata" (dict "root" $ "suffix" (printf "-%s" $program) "extra" $.Values.serviceMonitor) }}
spec:
  namespaceSelector: {{ empty $.Values.namespaces | ternary (dict "any" true) (dict "matchNames" $.Values.namespaces) | toJson }}
  selector:
    matchExpressions: [{key: {{ $label }}, operator: Exists}]
  podMetricsEndpoints:
    - port: {{ $program }}-metrics
      {{- with $.Values.serviceMonitor.interval }}
      interval: {{ . }}
      {{- end }}
      relabelings:
        - {targetLabel: job, replacement: weir-{{ $program }}}
        - {targetLabel: name, sourceLabels: [__meta_kubernetes_pod_label_{{ replace "-" "_" $label }}]}
        # As the other data paths name an object's namespace. An alert's `namespace` is the release's.
        - {targetLabel: exported_namespace, sourceLabels: [__meta_kubernetes_namespace]}
{{- end }}
{{- end }}
