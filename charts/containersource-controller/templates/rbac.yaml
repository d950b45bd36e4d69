{{- define "containersource.clusterRules" -}}
- {apiGroups: [sources.knative.dev], resources: [containersources], verbs: [list, watch]}
- {apiGroups: [sources.knative.dev], resources: [sinkbindings], verbs: [get, list, watch, create, patch]}
- {apiGroups: [sources.knative.dev], resources: [containersources/status, sinkbindings/status], verbs: [patch]}
# Lets a source's children hold up its foreground deletion.
- {apiGroups: [sources.knative.dev], resources: [containersources/finalizers], verbs: [update]}
- {apiGroups: [""], resources: [events], verbs: [create]}
# The Deployments of sources.
- {apiGroups: [apps], resources: [deployments], verbs: [get, create]}
# Subjects and sinks.
- {apiGroups: [apps], resources: [deployments, daemonsets, statefulsets, replicasets], verbs: [list, watch, patch]}
- {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
- {apiGroups: [""], resources: [services], verbs: [list, watch]}
# Trust bundles.
- {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
{{- /* policies.yaml confines the writes of these two. */}}
{{- if .Values.rbac.trustBundles }}
- {apiGroups: [""], resources: [configmaps], verbs: [create, patch, delete]}
{{- end }}
{{- if .Values.rbac.oidc }}
- {apiGroups: [""], resources: [serviceaccounts], verbs: [get, list, watch, create, patch]}
- {apiGroups: [""], resources: [serviceaccounts/token], verbs: [create]}
- {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, patch, delete]}
{{- end }}
{{- end }}

{{- define "containersource.clusterScopedRules" -}}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  resourceNames: [{{ include "weir.clusterName" . }}]
  verbs: [list, watch, patch]
{{- if eq .Values.selectionMode "inclusion" }}
- {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
- {apiGroups: [""], resources: [namespaces], resourceNames: {{ .Values.namespaces | default list | toJson }}, verbs: [patch]}
{{- end }}
{{- end }}

{{- define "containersource.webhookRules" -}}
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ include "weir.name" . }}-webhook], verbs: [list, watch, patch]}
{{- end }}

{{- $clusterScoped := include "containersource.clusterScopedRules" . }}
{{ include "weir.clusterRole" (dict "root" . "rules" (include "containersource.clusterRules" .) "clusterScoped" $clusterScoped) }}
{{ include "weir.finalizerRole" (dict "root" . "kinds" (dict "sources.knative.dev" (list "sinkbindings"))) }}
{{ include "weir.reader" (dict "root" . "namespace" (.Values.knativeNamespace | default .Release.Namespace) "resource" "configmaps" "verbs" (list "get" "list" "watch")) }}
{{ include "weir.clusterRole" (dict "root" . "suffix" "-subjects" "aggregates" "duck.knative.dev/podspecable") }}
{{ include "weir.sinkRole" . }}
{{ include "weir.role" (dict "root" . "suffix" "-webhook" "rules" (include "containersource.webhookRules" .)) }}
{{ include "weir.userRoles" (dict "root" . "group" "sources.knative.dev" "resources" (list "containersources" "sinkbindings")) }}
