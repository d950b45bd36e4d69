{{- /* RBAC cannot limit a create to a name, or any write to a label. */}}
{{- define "containersource.secretPolicy" -}}
rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [CREATE, UPDATE, DELETE]}
validations:
  # Kubernetes would put a ServiceAccount's token into a Secret of another type.
  - message: the controller writes only opaque Secrets
    expression: object == null || object.?type.orValue('Opaque') == 'Opaque'
  - message: the controller writes only the Secret of its webhook, and those that it made for OIDC tokens
    expression: >-
      request.namespace == '{{ .Release.Namespace }}' && request.name == '{{ include "weir.name" . }}-webhook' ||
      [object, oldObject].all(one, one == null || one.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'SinkBinding'))
{{- end }}
{{- $secrets := include "containersource.secretPolicy" . | fromYaml }}
{{- include "weir.policy" (dict "root" . "suffix" "-secrets" "own" true "rules" (toYaml $secrets.rules) "validations" $secrets.validations) }}

{{- if .Values.rbac.oidc }}
{{- include "weir.oidcPolicy" . }}
{{- end }}

{{- if .Values.rbac.trustBundles }}
{{- $rules := `- {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE, DELETE]}` }}
{{- $isCopy := "one.metadata.?ownerReferences.orValue([]).exists(owner, owner.apiVersion.contains('.knative.dev/'))" }}
{{- $expression := printf "request.name.endsWith('kne-bundle') && [object, oldObject].all(one, one == null || %s)" $isCopy }}
{{- $validation := dict "expression" $expression "message" "the controller writes only copies of trust bundles" }}
{{- include "weir.policy" (dict "root" . "suffix" "-bundles" "own" true "rules" $rules "validations" (list $validation)) }}
{{- end }}
