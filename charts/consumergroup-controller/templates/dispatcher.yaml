{{- define "consumergroup.dispatcherRules" -}}
# It reports in an annotation, to which a policy confines it. The controller grants it the Secrets of each Consumer.
- {apiGroups: [internal.kafka.eventing.knative.dev], resources: [consumers], verbs: [list, watch, patch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- if .Values.rbac.oidc }}
- {apiGroups: [""], resources: [serviceaccounts/token], verbs: [create]}
{{- end }}
{{- end }}

{{- define "consumergroup.reportPolicy" -}}
rules:
  - {apiGroups: [internal.kafka.eventing.knative.dev], apiVersions: ["*"], resources: [consumers], operations: [UPDATE]}
validations:
  - message: a dispatcher may change only its report
    expression: >-
      [object.?spec, object.metadata.?labels, object.metadata.?finalizers, object.metadata.?ownerReferences] ==
      [oldObject.?spec, oldObject.metadata.?labels, oldObject.metadata.?finalizers, oldObject.metadata.?ownerReferences] &&
      [object, oldObject].all(one, one.metadata.?annotations.orValue({}).all(key, key == 'weir.dev/report' ||
      object.metadata.?annotations[?key] == oldObject.metadata.?annotations[?key]))
  - message: a dispatcher may report only on the Consumers of its own pod
    expression: >-
      request.userInfo.?extra[?'authentication.kubernetes.io/pod-name'].orValue([]).all(pod,
      pod == object.metadata.?labels[?'weir.dev/dispatcher'].orValue(''))
{{- end }}

{{- /* The common templates serve the dispatchers as if they were a chart of their own. */}}
{{- $values := merge (dict) (deepCopy .Values) }}
{{- range $key, $value := .Values.dispatcher }}
{{- $_ := set $values $key $value }}
{{- end }}
{{- $_ := set $values "image" (include "weir.furtherImage" (dict "root" . "program" "consumergroup-dispatcher" "own" .Values.dispatcher.image) | fromYaml) }}
{{- $root := set (include "weir.worker" (dict "root" . "name" "consumergroup-dispatcher") | fromYaml) "Values" $values }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "weir.metadata" (dict "root" $root "extra" $values.serviceAccount) }}
{{ include "weir.clusterRole" (dict "root" $root "rules" (include "consumergroup.dispatcherRules" .)) }}
{{ include "weir.finalizerRole" (dict "root" $root "kinds" (dict "internal.kafka.eventing.knative.dev" (list "consumers"))) }}
{{ include "consumergroup.sharedSecretRoles" (dict "root" $root "always" true) }}
{{- $reports := include "consumergroup.reportPolicy" . | fromYaml }}
{{ include "weir.policy" (dict "root" $root "suffix" "-reports" "own" true "rules" (toYaml $reports.rules) "validations" $reports.validations) }}
{{- if .Values.rbac.oidc }}
{{ include "weir.oidcPolicy" $root }}
{{- end }}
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
            - {name: WEIR_BUFFER_MIB, value: {{ quote $values.bufferMiB }}}
            # glibc would give each thread of each Kafka client a heap.
            - {name: MALLOC_ARENA_MAX, value: "2"}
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
