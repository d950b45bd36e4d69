{{- define "consumergroup.dispatcherRules" -}}
# It reports in an annotation.
- {apiGroups: [internal.kafka.eventing.knative.dev], resources: [consumers], verbs: [list, watch, patch]}
- {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- if .Values.rbac.oidc }}
- {apiGroups: [""], resources: [serviceaccounts/token], verbs: [create]}
{{- end }}
{{- end }}

{{- /* The common templates serve the dispatchers as if they were a chart of their own. */}}
{{- $values := merge (dict) (deepCopy .Values) }}
{{- range $key, $value := .Values.dispatcher }}
{{- $_ := set $values $key $value }}
{{- end }}
{{- $_ := set $values "image" (mergeOverwrite (deepCopy .Values.image) .Values.dispatcher.image) }}
{{- $root := set (include "weir.worker" (dict "root" . "name" "consumergroup-dispatcher") | fromYaml) "Values" $values }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "weir.metadata" (dict "root" $root "extra" $values.serviceAccount) }}
{{ include "weir.clusterRole" (dict "root" $root "rules" (include "consumergroup.dispatcherRules" .)) }}
{{ include "weir.finalizerRole" (dict "root" $root "kinds" (dict "internal.kafka.eventing.knative.dev" (list "consumers"))) }}
{{ include "consumergroup.sharedSecretRoles" $root }}
{{ include "weir.role" (dict "root" $root "suffix" "-trust" "rules" `- {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}`) }}
{{ include "weir.metrics" $root }}
{{ include "weir.networkPolicy" (dict "root" $root) }}
{{- range .Values.pools }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "consumergroup.statefulSet" (list $ .) }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "weir.labels" $root | nindent 4 }}
spec:
  # There are no replicas here, because the controller sets them.
  serviceName: {{ include "weir.name" $root }}-metrics
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "weir.selectorLabels" $root | nindent 6 }}
      weir.dev/pool: {{ . }}
  template:
    metadata:
      labels: {{- merge (dict "weir.dev/pool" .) (include "weir.labels" $root | fromYaml) $values.podLabels | toYaml | nindent 8 }}
      {{- with $values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "weir.name" $root }}
      terminationGracePeriodSeconds: {{ add $values.drainSeconds 5 }}
      {{- include "weir.podSettings" $root | nindent 6 }}
      containers:
        - name: dispatcher
          {{- include "weir.containerSettings" $root | nindent 10 }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}}
            - {name: POD_UID, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.uid}}}
            - {name: SYSTEM_NAMESPACE, value: {{ quote $.Release.Namespace }}}
            - {name: WEIR_DRAIN_SECONDS, value: {{ quote $values.drainSeconds }}}
            - {name: WEIR_LOG_LEVEL, value: {{ $values.log.level }}}
            - {name: WEIR_LOG_FORMAT, value: {{ $values.log.format }}}
            - {name: WEIR_BUFFER_MIB, value: {{ $values.bufferMiB | default 64 | quote }}}
            # glibc would give each thread of each Kafka client a heap, and merge its fast bins anew for each
            # request's large block. Its cache for each thread stays small: a larger one goes on filling as groups come and go.
            - {name: MALLOC_ARENA_MAX, value: "2"}
            - {name: GLIBC_TUNABLES, value: "glibc.malloc.tcache_count=8:glibc.malloc.mxfast=0"}
            {{- include "weir.namespacesEnv" $root | nindent 12 }}
            {{- include "consumergroup.kafkaEnv" $root | nindent 12 }}
            {{- with $values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 9090}
          {{- include "weir.probes" . | nindent 10 }}
          resources: {{- toYaml $values.resources | nindent 12 }}
{{- end }}
