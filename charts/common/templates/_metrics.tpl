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

{{/* Where KEDA reads the controller's signals. */}}
{{- define "weir.signalUrl" -}}
http://{{ include "weir.name" . }}-metrics.{{ .Release.Namespace }}.svc:9090
{{- end }}

{{/* Confines the controller's ScaledObjects to those that scale their own owner. Takes `root` and the `kinds`. */}}
{{- define "weir.kedaPolicy" }}
{{- $rules := `- {apiGroups: [keda.sh], apiVersions: ["*"], resources: [scaledobjects], operations: [CREATE, UPDATE, DELETE]}` }}
{{- $target := "one.spec.?scaleTargetRef" }}
{{- $owned := printf "one.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind in %s && owner.kind == %s.?kind.orValue('') && owner.name == %s.?name.orValue(''))" (toJson .kinds) $target $target }}
{{- $message := printf "the controller has KEDA scale only %ss" (join "s and " .kinds) }}
{{- $validation := dict "expression" (printf "[object, oldObject].all(one, one == null || %s)" $owned) "message" $message }}
{{- include "weir.policy" (dict "root" .root "suffix" "-keda" "own" true "rules" $rules "validations" (list $validation)) }}
{{- end }}
