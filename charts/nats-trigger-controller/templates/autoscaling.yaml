{{- with .Values.autoscaling }}
{{- if .enabled }}
{{- if not (kindIs "invalid" $.Values.replicas) }}
{{- fail "set either replicas or autoscaling.enabled" }}
{{- end }}
{{- if gt (int .min) (int .max) }}
{{- fail "autoscaling.min exceeds autoscaling.max" }}
{{- end }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
{{ include "weir.metadata" (dict "root" $) }}
spec:
  scaleTargetRef: {name: {{ include "weir.name" $ }}}
  minReplicaCount: {{ int .min }}
  maxReplicaCount: {{ int .max }}
  triggers:
    - type: metrics-api
      metadata:
        url: {{ include "weir.signalUrl" $ }}/scale
        valueLocation: scalableEvents
        targetValue: {{ int .targetEvents | quote }}
        # Only the leader answers.
        aggregateFromKubeServiceEndpoints: "true"
        aggregationType: max
{{- end }}
{{- end }}
