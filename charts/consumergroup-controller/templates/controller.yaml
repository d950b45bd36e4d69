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
# Each Kafka client has several threads, and glibc would give each of them a heap of its own.
- {name: MALLOC_ARENA_MAX, value: "1"}
{{ include "consumergroup.kafkaEnv" . }}
{{- include "weir.sinkEnv" . }}
{{- end }}

{{- include "weir.crds" . }}
{{ include "weir.deployment" (dict "root" . "env" (include "consumergroup.env" .)) }}
{{ include "weir.metrics" . }}
