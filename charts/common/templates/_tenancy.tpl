{{/* The limits on tenants that the charts share. docs/security.md explains them. */}}

{{/* What namespaces may use, as a variable has it. Takes lists by namespace, or a list of rules, and gives "shop=orders,shop=payments". */}}
{{- define "weir.allowedByNamespace" -}}
{{- $rules := list }}
{{- range $namespace, $names := . }}
{{- if kindIs "string" $names }}
{{- $rules = append $rules $names }}
{{- continue }}
{{- end }}
{{- range $names }}
{{- $rules = append $rules (printf "%s=%s" $namespace .) }}
{{- end }}
{{- end }}
{{- join "," $rules }}
{{- end }}

{{/*
Refuses to install a broker login that serves no namespace. Takes a dict:
  login  the name of the value that gives the login, or nothing if none is set
  value  the name of the value with the lists by namespace
  rules  its content
  all    the pattern that stands for every topic or subject
  with   optional, further flags that names by namespace need
*/}}
{{- define "weir.requireRules" }}
{{- if and .login (not .rules) }}
{{- $own := printf "--set-json '%s={\"*\":[\"{namespace}.%s\"]}'%s" .value .all (.with | default "") }}
{{- $all := printf "--set-json '%s={\"*\":[\"%s\"]}'" .value .all }}
{{- fail (printf "%s gives a login that serves no namespace until %s says which.\nFor each namespace the names that start with its own, and no others that are in use today, add\n  %s\nFor every namespace all that the login can reach, add\n  %s" .login .value $own $all) }}
{{- end }}
{{- end }}

{{/* Lets the account read the admin's login and no other Secret. Takes `root`, and the `secret`'s name or nothing. */}}
{{- define "weir.loginRole" }}
{{- with .secret }}
{{- $rules := printf `- {apiGroups: [""], resources: [secrets], resourceNames: [%q], verbs: [list, watch]}` . }}
{{ include "weir.role" (dict "root" $.root "suffix" "-secrets" "rules" $rules) }}
{{- end }}
{{- end }}

{{/* For a program that connects to what tenants name. */}}
{{- define "weir.networkEnv" -}}
- {name: WEIR_ALLOW_LOCAL_DESTINATIONS, value: {{ quote .Values.allowLocalDestinations }}}
{{- end }}

{{/*
An admission policy with its binding. Takes a dict:
  root         the chart's context
  suffix       after the release's name
  rules        its resourceRules, as YAML text
  validations  a list of dicts with an `expression` in CEL, and a `message` or a `messageExpression`
  variables    optional, a list of dicts with a `name` and an `expression`
  own          optional, true if it confines the release's account, anywhere. Otherwise it holds for everybody, in the
               namespaces that the release serves
*/}}
{{- define "weir.policy" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "weir.clusterMetadata" . }}
spec:
  matchConstraints:
    {{- if not .own }}
    {{- include "weir.namespaceSelector" .root | nindent 4 }}
    {{- end }}
    resourceRules: {{- .rules | trim | nindent 6 }}
  {{- if .own }}
  matchConditions:
    - name: this-release
      expression: request.userInfo.username == "system:serviceaccount:{{ .root.Release.Namespace }}:{{ include "weir.name" .root }}"
  {{- end }}
  {{- with .variables }}
  variables: {{ toJson . }}
  {{- end }}
  validations:
    {{- range .validations }}
    - {{ merge (dict) . (dict "reason" "Forbidden") | toJson }}
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "weir.clusterMetadata" . }}
spec:
  policyName: {{ include "weir.clusterName" .root }}{{ .suffix }}
  validationActions: [Deny]
{{- end }}

{{/*
Lets an object name a Secret only if its writer may read that. An edit that leaves the connection as it is passes.
Takes a dict, in whose expressions @ stands for the object:
  root, suffix  as for weir.policy
  group         the kind's API group
  resource      its plural
  connection    expressions for all that says which Secrets go where, and what is read with them
  secrets       an expression for each name of a Secret in the object's namespace, which gives "" for none

Each name has a validation of its own, because one may ask the authorizer only twice.
*/}}
{{- define "weir.secretPolicy" }}
{{- $connection := printf "[%s]" (join ", " .connection) }}
{{- $unchanged := printf "oldObject != null && %s == %s" (replace "@" "object" $connection) (replace "@" "oldObject" $connection) }}
{{- $variables := list (dict "name" "unchanged" "expression" $unchanged) }}
{{- $validations := list }}
{{- range $index, $secret := .secrets }}
{{- $name := printf "variables.secret%d" $index }}
{{- $variables = append $variables (dict "name" (printf "secret%d" $index) "expression" (printf "string(%s)" (replace "@" "object" $secret))) }}
{{- $may := printf "authorizer.group('').resource('secrets').namespace(request.namespace).name(%s)" $name }}
{{- $expression := printf "variables.unchanged || %s == '' || %s.check('get').allowed() || %s.check('list').allowed()" $name $may $may }}
{{- $message := printf "'only a user who may read Secret ' + %s + ' can name it, or change where it is sent and what is read with it: ask for the right to get it'" $name }}
{{- $validations = append $validations (dict "expression" $expression "messageExpression" $message) }}
{{- end }}
{{- $rules := printf "- {apiGroups: [%s], apiVersions: [\"*\"], resources: [%s], operations: [CREATE, UPDATE]}" .group .resource }}
{{- include "weir.policy" (dict "root" .root "suffix" .suffix "rules" $rules "variables" $variables "validations" $validations) }}
{{- end }}

{{/*
Confines the release's account to the ServiceAccounts that are made for senders. A request for a token shows only its
account's name, so this goes by the two forms that those names have: whole, or cut short with a digest.
*/}}
{{- define "weir.oidcPolicy" }}
{{- $rules := `- {apiGroups: [""], apiVersions: [v1], resources: [serviceaccounts, serviceaccounts/token], operations: [CREATE, UPDATE, DELETE]}` }}
{{- $expression := `request.name.matches('-oidc-[a-z.]+[.]knative[.]dev-[a-z]+$|^.{20,31}[0-9a-f]{32}(-o.*)?$')` }}
{{- $message := "Weir uses only ServiceAccounts that were made for a sender, named <sender>-oidc-<API group>-<kind in lower case>" }}
{{- include "weir.policy" (dict "root" . "suffix" "-oidc" "own" true "rules" $rules "validations" (list (dict "expression" $expression "message" $message))) }}
{{- end }}
