{{- define "containersource.leaseRules" -}}
{{- $buckets := int .Values.knativeLeases.buckets -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get{{ if .Values.knativeLeases.hold }}, patch{{ end }}]
  resourceNames:
    {{- range until $buckets }}
    {{- $bucket := printf "%02d-of-%02d" . $buckets }}
    - controller.knative.dev.eventing.pkg.reconciler.containersource.reconciler.{{ $bucket }}
    - eventing-webhook.sinkbindings.{{ $bucket }}
    {{- end }}
{{- end }}

{{- /* Not a Role, because Knative's namespace need not exist. */}}
{{ include "weir.clusterRole" (dict "root" . "suffix" "-knative" "rules" (include "containersource.leaseRules" .) "everywhere" true) }}
