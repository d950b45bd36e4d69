{{- define "functionmesh.clusterRules" -}}
- {apiGroups: [compute.functionmesh.io], resources: [functionmeshes, backendconfigs], verbs: [list, watch]}
- {apiGroups: [compute.functionmesh.io], resources: [functions, sources, sinks], verbs: [get, list, watch, create, patch, delete]}
- apiGroups: [compute.functionmesh.io]
  resources: [functionmeshes/status, functions/status, sources/status, sinks/status, backendconfigs/status]
  verbs: [patch]
# Lets children hold up their owner's foreground deletion.
- apiGroups: [compute.functionmesh.io]
  resources: [functionmeshes/finalizers, functions/finalizers, sources/finalizers, sinks/finalizers]
  verbs: [update]
- {apiGroups: [""], resources: [events], verbs: [create]}
- {apiGroups: [""], resources: [services], verbs: [get, list, watch, create, patch]}
- {apiGroups: [apps], resources: [statefulsets], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalers], verbs: [get, list, watch, create, patch, delete]}
# The reason why a component is not ready.
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
# The clean-up of subscriptions.
- {apiGroups: [batch], resources: [jobs], verbs: [list, watch, create, delete]}
# Where to ask for a component's backlog, and with which login.
- {apiGroups: [""], resources: [configmaps{{ if .Values.rbac.secrets }}, secrets{{ end }}], verbs: [list, watch]}
{{- if .Values.rbac.keda }}
- {apiGroups: [keda.sh], resources: [scaledobjects], verbs: [get, list, watch, create, patch, delete]}
{{- end }}
{{- end }}

{{ include "weir.clusterRole" (dict "root" . "rules" (include "functionmesh.clusterRules" .)) }}
{{ include "weir.finalizerRole" (dict "root" . "kinds" (dict "compute.functionmesh.io" (list "functions" "sources" "sinks"))) }}
{{- if and .Values.globalBackendConfig .Values.globalBackendConfigNamespace }}
{{ include "weir.reader" (dict "root" . "namespace" .Values.globalBackendConfigNamespace "group" "compute.functionmesh.io" "resource" "backendconfigs") }}
{{- end }}
{{- /* Not BackendConfigs: one of them may apply to every namespace. */}}
{{- $kinds := list "functionmeshes" "functions" "sources" "sinks" "functions/scale" "sources/scale" "sinks/scale" }}
{{ include "weir.userRoles" (dict "root" . "group" "compute.functionmesh.io" "resources" $kinds) }}
{{- if .Values.rbac.keda }}
{{ include "weir.kedaPolicy" (dict "root" . "kinds" (list "Function" "Sink")) }}
{{- end }}
