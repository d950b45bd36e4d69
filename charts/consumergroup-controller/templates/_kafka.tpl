{{/* The admin's limits on connections, which the controller and the dispatchers both apply. */}}
{{- define "consumergroup.kafkaEnv" -}}
- {name: WEIR_ALLOWED_BROKER_HOSTS, value: {{ join "," .Values.kafka.allowedHosts | quote }}}
- {name: WEIR_SHARED_SECRET_NAMESPACES, value: {{ join "," .Values.kafka.sharedSecretNamespaces | quote }}}
- {name: WEIR_MSK_NAMESPACES, value: {{ join "," .Values.kafka.mskNamespaces | quote }}}
{{ include "weir.networkEnv" . }}
{{- with include "weir.allowedByNamespace" .Values.kafka.allowedTopics }}
- {name: WEIR_ALLOWED_TOPICS, value: {{ quote . }}}
{{- end }}
{{- end }}

{{/* Shared Secrets may be outside the namespaces that the release serves. Takes `root`, and `always` as weir.reader does. */}}
{{- define "consumergroup.sharedSecretRoles" }}
{{- range .root.Values.kafka.sharedSecretNamespaces | uniq }}
{{ include "weir.reader" (dict "root" $.root "namespace" . "resource" "secrets" "always" $.always) }}
{{- end }}
{{- end }}

{{- define "consumergroup.dispatcherAccount" -}}
{{ include "weir.name" (include "weir.worker" (dict "root" . "name" "consumergroup-dispatcher") | fromYaml) }}
{{- end }}

{{/*
The StatefulSet of a pool. Takes a list of the chart's context and the pool.
By default the names are Knative's, so stored placements stay valid after a takeover.
*/}}
{{- define "consumergroup.statefulSet" -}}
{{ (first .).Values.poolPrefix | default "kafka" }}-{{ last . | replace "trigger" "broker" }}-dispatcher
{{- end }}
