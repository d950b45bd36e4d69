{{/* For a controller that resolves sinks: the variables for the values under `sinks`. */}}
{{- define "weir.sinkEnv" -}}
{{- with .Values.sinks.clusterDomain }}
- {name: CLUSTER_DOMAIN, value: {{ quote . }}}
{{- end }}
- {name: WEIR_DENY_CROSS_NAMESPACE_SINKS, value: {{ quote .Values.sinks.denyCrossNamespace }}}
{{- with .Values.sinks.allowedHosts }}
- {name: WEIR_ALLOWED_SINK_HOSTS, value: {{ join "," . | quote }}}
{{- end }}
{{- end }}

{{/* Access to every kind whose own install declares it addressable. Services belong in the chart's main role. */}}
{{- define "weir.sinkRole" }}
{{- $everywhere := not .Values.sinks.denyCrossNamespace }}
{{ include "weir.clusterRole" (dict "root" . "suffix" "-sinks" "aggregates" "duck.knative.dev/addressable" "everywhere" $everywhere) }}
{{- if and .Values.namespaces $everywhere }}
{{- $rules := `- {apiGroups: [""], resources: [services], verbs: [list, watch]}` }}
{{ include "weir.clusterRole" (dict "root" . "suffix" "-services" "rules" $rules "everywhere" true) }}
{{- end }}
{{- end }}
