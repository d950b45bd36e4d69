{{- define "containersource.env" -}}
- {name: SINK_BINDING_SELECTION_MODE, value: {{ .Values.selectionMode }}}
- {name: WEIR_KNATIVE_NAMESPACE, value: {{ .Values.knativeNamespace | default .Release.Namespace | quote }}}
- {name: WEIR_HOLD_KNATIVE_LEASES, value: {{ quote .Values.knativeLeases.hold }}}
- {name: WEIR_KNATIVE_BUCKETS, value: {{ quote .Values.knativeLeases.buckets }}}
- {name: WEIR_SERVICE_ACCOUNT, value: {{ include "weir.name" . }}}
- {name: WEIR_WEBHOOK_CONFIGURATION, value: {{ include "weir.clusterName" . }}}
- {name: WEIR_WEBHOOK_SECRET, value: {{ include "weir.name" . }}-webhook}
{{- include "weir.sinkEnv" . }}
{{- end }}

{{- include "weir.controller" (dict "root" . "env" (include "containersource.env" .) "webhook" true) }}
