{{/* The metrics Service, and its optional ServiceMonitor. */}}
{{- define "weir.metrics" }}
{{- $component := dict "app.kubernetes.io/component" "metrics" }}
---
apiVersion: v1
kind: Service
{{ include "weir.metadata" (dict "root" . "suffix" "-metrics" "extra" (dict "labels" $component)) }}
spec:
  selector: {{- include "weir.selectorLabels" . | nindent 4 }}
  # A replica that is not ready is the one whose metrics are wanted.
  publishNotReadyAddresses: true
  ports:
    - {name: metrics, port: 9090, targetPort: metrics}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "weir.metadata" (dict "root" . "extra" .Values.serviceMonitor) }}
spec:
  selector:
    matchLabels: {{- merge (include "weir.selectorLabels" . | fromYaml) $component | toYaml | nindent 6 }}
  endpoints:
    - port: metrics
      {{- with .Values.serviceMonitor.interval }}
      interval: {{ . }}
      {{- end }}
{{- end }}
{{- end }}
