{{/* The admin's part of the engine's or the Inbound's container, as a variable's value. Takes `root`, `program` and `own`. */}}
{{- define "streamprocessor.container" -}}
{{- $values := .root.Values }}
{{- $image := include "weir.furtherImage" (dict "root" .root "program" .program "own" .own.image) | fromYaml }}
{{- $logs := list (dict "name" "WEIR_LOG_LEVEL" "value" $values.log.level) (dict "name" "WEIR_LOG_FORMAT" "value" $values.log.format) }}
{{- $container := pick .own "resources" "securityContext" }}
{{- $_ := set $container "image" (printf "%s:%v" $image.repository $image.tag) }}
{{- $_ := set $container "imagePullPolicy" $image.pullPolicy }}
{{- $_ := set $container "env" (concat (.own.extraEnv | default list) $logs) }}
{{- /* A $(VARIABLE) in it is for that container's pod to expand, not the controller's. */}}
{{- toJson $container | replace "$" "$$" | quote }}
{{- end }}

{{- define "streamprocessor.env" -}}
{{- $engine := deepCopy .Values.engine }}
{{- $named := merge dict (dig "resources" "requests" dict $engine) (dig "resources" "limits" dict $engine) }}
{{- if not (hasKey $named "memory") }}
{{- $_ := merge $engine (fromYaml "resources: {requests: {memory: 128Mi}, limits: {memory: 512Mi}}") }}
{{- end }}
{{- if not (hasKey $named "ephemeral-storage") }}
{{- $_ := merge $engine (fromYaml "resources: {requests: {ephemeral-storage: 2Gi}}") }}
{{- end }}
- {name: KAFKA_BROKERS, value: {{ join "," .Values.kafka.brokers | quote }}}
- {name: WEIR_KAFKA_SECRET, value: {{ quote .Values.kafka.secretName }}}
- {name: WEIR_WORKLOAD_SECRET, value: {{ quote .Values.kafka.workloadSecretName }}}
{{- with .Values.kafka.caSecretName }}
- {name: WEIR_KAFKA_CA_SECRET, value: {{ quote . }}}
{{- end }}
- {name: WEIR_DELETION_TIMEOUT_SECONDS, value: {{ quote .Values.kafka.deletionTimeoutSeconds }}}
- {name: WEIR_SIGNAL_URL, value: {{ include "weir.signalUrl" . | quote }}}
- {name: WEIR_PARTITIONS, value: {{ quote .Values.topics.partitions }}}
{{- with .Values.topics.replicationFactor }}
- {name: WEIR_REPLICATION_FACTOR, value: {{ quote . }}}
{{- end }}
- {name: WEIR_TOPIC_CHECK_SECONDS, value: {{ quote .Values.topics.checkSeconds }}}
- {name: WEIR_ALLOWED_TOPICS, value: {{ include "weir.allowedByNamespace" .Values.topics.allowed | quote }}}
- {name: WEIR_ADOPTED_TOPICS, value: {{ include "weir.allowedByNamespace" .Values.topics.adopted | quote }}}
- {name: WEIR_PREFIX_TOPICS_BY_NAMESPACE, value: {{ quote .Values.topics.prefixByNamespace }}}
- {name: WEIR_ENGINE_CONTAINER, value: {{ include "streamprocessor.container" (dict "root" . "program" "streamprocessor-engine" "own" $engine) }}}
- {name: WEIR_INBOUND_CONTAINER, value: {{ include "streamprocessor.container" (dict "root" . "program" "streamprocessor-inbound" "own" .Values.inbound) }}}
- {name: WEIR_ENGINE_POD, value: {{ pick $engine "podLabels" "podAnnotations" | toJson | replace "$" "$$" | quote }}}
- {name: WEIR_INBOUND_POD, value: {{ pick .Values.inbound "podLabels" "podAnnotations" | toJson | replace "$" "$$" | quote }}}
{{- with .Values.workloadImagePullSecrets }}
- {name: WEIR_WORKLOAD_PULL_SECRETS, value: {{ join "," . | quote }}}
{{- end }}
{{- with .Values.clusterDomain }}
- {name: CLUSTER_DOMAIN, value: {{ quote . }}}
{{- end }}
# The Kafka client has several threads, and glibc would give each of them a heap of its own.
- {name: MALLOC_ARENA_MAX, value: "1"}
{{- end }}

{{- $login := and .Values.kafka.secretName "kafka.secretName" }}
{{- include "weir.requireRules" (dict "login" $login "value" "topics.allowed" "rules" .Values.topics.allowed "all" "*" "with" " --set topics.prefixByNamespace=true") }}
{{- include "weir.controller" (dict "root" . "env" (include "streamprocessor.env" .)) }}
