{{- define "consumergroup.env" -}}
- {name: WEIR_POOLS, value: {{ join "," .Values.pools | quote }}}
{{- with .Values.poolPrefix }}
- {name: WEIR_POOL_PREFIX, value: {{ quote . }}}
{{- end }}
- {name: POD_CAPACITY, value: {{ quote .Values.scheduler.podCapacity }}}
- {name: DISPATCHERS_MIN_REPLICAS, value: {{ quote .Values.scheduler.minDispatchers }}}
- {name: WEIR_MAX_DISPATCHERS, value: {{ quote .Values.scheduler.maxDispatchers }}}
- {name: AUTOSCALER_REFRESH_PERIOD, value: {{ quote .Values.scheduler.shrinkAfterSeconds }}}
- {name: WEIR_DELETION_TIMEOUT_SECONDS, value: {{ quote .Values.kafka.deletionTimeoutSeconds }}}
- {name: WEIR_DISPATCHER_ACCOUNT, value: {{ include "consumergroup.dispatcherAccount" . }}}
- {name: WEIR_SIGNAL_URL, value: {{ include "weir.signalUrl" . | quote }}}
- {name: WEIR_RBAC_OIDC, value: {{ quote .Values.rbac.oidc }}}
{{- with include "weir.allowedByNamespace" .Values.kafka.sharedTopics }}
- {name: WEIR_SHARED_TOPICS, value: {{ quote . }}}
{{- end }}
# Each Kafka client has several threads, and glibc would give each of them a heap of its own.
- {name: MALLOC_ARENA_MAX, value: "1"}
{{ include "consumergroup.kafkaEnv" . }}
{{- include "weir.sinkEnv" . }}
{{- end }}

{{- $login := and .Values.kafka.sharedSecretNamespaces "kafka.sharedSecretNamespaces" }}
{{- include "weir.requireRules" (dict "login" $login "value" "kafka.allowedTopics" "rules" .Values.kafka.allowedTopics "all" "*") }}
{{- include "weir.controller" (dict "root" . "env" (include "consumergroup.env" .)) }}
