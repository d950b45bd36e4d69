{{/* What a release needs when the value `namespaces` limits it. Without that value, most of these render nothing. */}}

{{- define "weir.namespacesEnv" -}}
- {name: WEIR_NAMESPACE_CACHE_MIB, value: {{ .Values.namespaceCacheMiB | required "namespaceCacheMiB is not set: upgrade with --reset-then-reuse-values" | quote }}}
{{- with .Values.namespaces }}
- {name: WEIR_NAMESPACES, value: {{ join "," . | quote }}}
{{- end }}
{{- end }}

{{/* For a webhook or an admission policy. */}}
{{- define "weir.namespaceSelector" -}}
{{- with .Values.namespaces -}}
namespaceSelector:
  matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
{{- end }}
{{- end }}

{{/* Lets the account read one kind in a namespace that it may not serve. Takes `root`, `namespace`, `resource` and optionally `group` and `verbs`.
With `always`, also in a release that serves all, for an account that has no such right across the cluster. */}}
{{- define "weir.reader" }}
{{- if or .always .root.Values.namespaces }}
{{- $name := printf "%s-%s" (include "weir.clusterName" .root) .resource }}
{{- $metadata := dict "name" $name "namespace" .namespace "labels" (include "weir.labels" .root | fromYaml) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ toJson $metadata }}
rules:
  - {apiGroups: [{{ .group | default "" | quote }}], resources: [{{ .resource }}], verbs: {{ .verbs | default (list "list" "watch") | toJson }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
{{ include "weir.subjects" .root }}
{{- end }}
{{- end }}

{{/*
Lets the account finish the deletion of its objects. Takes `root`, and `kinds`: lists of resources by API group.

A namespace that is deleted loses its RoleBindings first, and would wait for our finalizers for ever. So this role is
cluster-wide, and an admission policy confines its writes to the release's namespaces.
*/}}
{{- define "weir.finalizerRole" }}
{{- with .root.Values.namespaces }}
{{- $rules := list (dict "apiGroups" (list "") "resources" (list "namespaces") "resourceNames" . "verbs" (list "get")) }}
{{- range $group, $resources := $.kinds }}
{{- $rules = append $rules (dict "apiGroups" (list $group) "resources" $resources "verbs" (list "get" "list" "watch" "patch")) }}
{{- end }}
{{- $named := dict "root" $.root "suffix" "-finalizers" }}
{{ include "weir.clusterRole" (merge (dict "rules" (toYaml $rules) "everywhere" true) $named) }}
{{- $updates := list }}
{{- range $group, $resources := $.kinds }}
{{- $updates = append $updates (dict "apiGroups" (list $group) "apiVersions" (list "*") "resources" $resources "operations" (list "UPDATE")) }}
{{- end }}
{{- $served := dict "expression" (printf "request.namespace in %s" (toJson .)) "message" "this release does not serve the namespace" }}
{{ include "weir.policy" (merge (dict "own" true "rules" (toYaml $updates) "validations" (list $served)) $named) }}
{{- end }}
{{- end }}
