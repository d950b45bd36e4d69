{{- /* No Secret for whoever may not read it. */}}
{{- $fields := list "sasl.?user" "sasl.?password" "sasl.?type" "sasl.?tokenProvider" "sasl.?roleARN" "tls.?cert" "tls.?key" "tls.?caCert" }}
{{- $secrets := list }}
{{- range $fields }}
{{- $secrets = append $secrets (printf "@.?spec.?net.?%s.?secretKeyRef.?name.orValue('')" .) }}
{{- end }}
{{- $deadLetters := ".?metadata.?annotations[?'weir.dev/dead-letter-topic']" }}
{{- $sinkSecret := ".?metadata.?annotations[?'weir.dev/sink-secret']" }}
{{- $connection := list "@.?spec.?net" "@.?spec.?bootstrapServers" "@.?spec.?topics" (print "@" $deadLetters) }}
{{- include "weir.secretPolicy" (dict "root" . "suffix" "-source-secrets" "group" "sources.knative.dev" "resource" "kafkasources" "connection" $connection "secrets" $secrets) }}
{{- /* The sink's login has policies of its own, so that an object without one can still be pointed at another sink.
They cover the input too, as that decides whose events are sent with the login. */}}
{{- $connection = concat $connection (list "@.?spec.?sink" "@.?spec.?ceOverrides" (print "@" $sinkSecret)) }}
{{- $secrets = list (printf "@%s.orValue('').trim()" $sinkSecret) }}
{{- include "weir.secretPolicy" (dict "root" . "suffix" "-source-sink-secret" "group" "sources.knative.dev" "resource" "kafkasources" "connection" $connection "secrets" $secrets) }}

{{- range $kind, $spec := dict "group" "@.?spec.?template.?spec" "consumer" "@.?spec" }}
{{- /* The controller refuses a Secret of another namespace unless the admin shares it. */}}
{{- $reference := printf "%s.?auth.?SecretSpec.?ref" $spec }}
{{- $secrets := list (printf "%s.?namespace.orValue('') in ['', request.namespace] ? %s.?name.orValue('') : ''" $reference $reference) }}
{{- range $fields }}
{{- $secrets = append $secrets (printf "%s.?auth.?NetSpec.?%s.?secretKeyRef.?name.orValue('')" $spec .) }}
{{- end }}
{{- $connection := list (print $spec ".?auth") (print $spec ".?configs") (print $spec ".?topics") }}
{{- $sink := list (print $spec ".?subscriber") (print $spec ".?ceOverrides") (print $spec ".?reply") }}
{{- $logins := list }}
{{- /* A Consumer also gets the annotations of its group's template. */}}
{{- range ternary (list "@" "@.?spec.?template") (list "@") (eq $kind "group") }}
{{- $connection = append $connection (print . $deadLetters) }}
{{- $sink = append $sink (print . $sinkSecret) }}
{{- $logins = append $logins (printf "%s%s.orValue('').trim()" . $sinkSecret) }}
{{- end }}
{{- $resource := ternary "consumergroups" "consumers" (eq $kind "group") }}
{{- include "weir.secretPolicy" (dict "root" $ "suffix" (printf "-%s-secrets" $kind) "group" "internal.kafka.eventing.knative.dev" "resource" $resource "connection" $connection "secrets" $secrets) }}
{{- include "weir.secretPolicy" (dict "root" $ "suffix" (printf "-%s-sink-secret" $kind) "group" "internal.kafka.eventing.knative.dev" "resource" $resource "connection" (concat $connection $sink) "secrets" $logins) }}
{{- end }}

{{- define "consumergroup.grantPolicy" -}}
rules:
  - {apiGroups: [rbac.authorization.k8s.io], apiVersions: ["*"], resources: [roles, rolebindings], operations: [CREATE, UPDATE, DELETE]}
validations:
  - message: the controller writes only the Roles and RoleBindings of Consumers
    expression: request.name.startsWith('weir-dispatcher-')
  - message: the controller grants only the right to read Secrets by name
    expression: >-
      object == null || request.kind.kind != 'Role' || dyn(object).rules.all(rule, rule.resources == ['secrets'] &&
      rule.verbs == ['list', 'watch'] && size(rule.?resourceNames.orValue([])) > 0)
  - message: the controller binds only its own Roles, and only to the dispatchers
    expression: >-
      object == null || request.kind.kind != 'RoleBinding' || (dyn(object).roleRef.kind == 'Role' &&
      dyn(object).roleRef.name == request.name && dyn(object).subjects.all(subject, subject.kind == 'ServiceAccount' &&
      subject.name == '{{ include "consumergroup.dispatcherAccount" . }}' && subject.namespace == '{{ .Release.Namespace }}'))
{{- end }}
{{- $grants := include "consumergroup.grantPolicy" . | fromYaml }}
{{- include "weir.policy" (dict "root" . "suffix" "-grants" "own" true "rules" (toYaml $grants.rules) "validations" $grants.validations) }}

{{- if .Values.rbac.oidc }}
{{- include "weir.oidcPolicy" . }}
{{- end }}

{{- if .Values.rbac.keda }}
{{- include "weir.kedaPolicy" (dict "root" . "kinds" (list "ConsumerGroup")) }}
{{- end }}
