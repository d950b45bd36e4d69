{{- define "containersource.hook" -}}
admissionReviewVersions: [v1]
sideEffects: None
matchPolicy: Equivalent
clientConfig:
  service: {name: {{ include "weir.name" .root }}-webhook, namespace: {{ quote .root.Release.Namespace }}{{ with .path }}, path: {{ . }}{{ end }}}
{{- end -}}

apiVersion: v1
kind: Service
{{ include "weir.metadata" (dict "root" . "suffix" "-webhook") }}
spec:
  selector: {{- include "weir.selectorLabels" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
# The controller adds the CA bundle, the rules, selectors and conditions of the binding webhooks, and the lenient one's path.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
{{ include "weir.clusterMetadata" (dict "root" .) }}
webhooks:
  - name: defaulting.webhook.sources.knative.dev
    {{- include "containersource.hook" (dict "root" . "path" "/defaulting") | nindent 4 }}
    failurePolicy: Ignore
    timeoutSeconds: 5
    {{- include "weir.namespaceSelector" . | nindent 4 }}
    rules:
      - apiGroups: [sources.knative.dev]
        apiVersions: [v1]
        resources: [containersources, sinkbindings]
        operations: [CREATE, UPDATE]
        scope: Namespaced
  # Binds. Its path is a secret, which the error of a request would show if the failure policy were Fail.
  - name: lenient.sinkbindings.webhook.sources.knative.dev
    {{- include "containersource.hook" (dict "root" .) | nindent 4 }}
    failurePolicy: Ignore
    timeoutSeconds: 3
    reinvocationPolicy: IfNeeded
  # Refuses what that one has missed.
  - name: sinkbindings.webhook.sources.knative.dev
    {{- include "containersource.hook" (dict "root" . "path" "/sinkbindings") | nindent 4 }}
    failurePolicy: Fail
    timeoutSeconds: 10
    reinvocationPolicy: IfNeeded
  # Sees only the dry runs by which the controller learns whether the API server can call it.
  - name: probe.webhook.weir.dev
    {{- include "containersource.hook" (dict "root" . "path" "/probe") | nindent 4 }}
    failurePolicy: Fail
    timeoutSeconds: 5
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
    objectSelector:
      matchLabels: {weir.dev/webhook-probe: "true"}
    matchConditions:
      - name: the-controller
        expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ include "weir.name" . }}"
    rules:
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases], operations: [CREATE], scope: Namespaced}
