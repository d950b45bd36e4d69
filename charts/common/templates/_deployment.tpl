{{/*
The controller's Deployment, its PodDisruptionBudget and its NetworkPolicy. Takes a dict:
  root   the chart's context
  env    optional, the chart's own variables as YAML text
  ports  optional, a dict with the number of the port `webhook`, if there is one, and of `metrics`, if that is not 9090
*/}}
{{- define "weir.deployment" }}
{{- $root := .root }}
{{- $values := $root.Values }}
{{- $ports := .ports | default dict }}
{{- $annotations := deepCopy ($values.podAnnotations | default dict) }}
{{- with $ports.webhook }}
{{- /* The API server is in no mesh, so a sidecar that demands mutual TLS would refuse it. */}}
{{- $key := "traffic.sidecar.istio.io/excludeInboundPorts" }}
{{- $_ := set $annotations $key (append (get $annotations $key | nospace | splitList ",") (toString .) | compact | uniq | join ",") }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "weir.metadata" (dict "root" $root) }}
spec:
  {{- if not (kindIs "invalid" $values.replicas) }}
  replicas: {{ $values.replicas }}
  {{- end }}
  {{- if $values.hostNetwork }}
  # A new pod cannot share a node with an old one, and there may be no other node.
  strategy:
    rollingUpdate: {maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels: {{- include "weir.selectorLabels" $root | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "weir.labels" $root | fromYaml) $values.podLabels | toYaml | nindent 8 }}
      {{- with $annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "weir.name" $root }}
      # The drain, and time for the pause before it and the release of the Lease after it.
      terminationGracePeriodSeconds: {{ add $values.drainSeconds 10 }}
      {{- if $values.hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- with $values.dnsPolicy | default (and $values.hostNetwork "ClusterFirstWithHostNet") }}
      dnsPolicy: {{ . }}
      {{- end }}
      {{- include "weir.podSettings" $root | nindent 6 }}
      containers:
        - name: controller
          {{- include "weir.containerSettings" $root | nindent 10 }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}}
            - {name: SYSTEM_NAMESPACE, value: {{ quote $root.Release.Namespace }}}
            - {name: WEIR_LEASE_NAME, value: {{ include "weir.name" $root }}}
            - {name: WEIR_LEASE_SECONDS, value: {{ quote $values.leaseSeconds }}}
            - {name: WEIR_DRAIN_SECONDS, value: {{ quote $values.drainSeconds }}}
            - {name: WEIR_LOG_LEVEL, value: {{ $values.log.level }}}
            - {name: WEIR_LOG_FORMAT, value: {{ $values.log.format }}}
            {{- include "weir.namespacesEnv" $root | nindent 12 }}
            {{- with .env }}
            {{- trim . | nindent 12 }}
            {{- end }}
            {{- with $values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ $ports.metrics | default 9090 }}}
            {{- with $ports.webhook }}
            - {name: webhook, containerPort: {{ . }}}
          lifecycle:
            # The Service needs a moment to stop sending admission requests to this pod.
            preStop: {sleep: {seconds: 2}}
            {{- end }}
          {{- include "weir.probes" . | nindent 10 }}
          resources: {{- toYaml $values.resources | nindent 12 }}
{{ include "weir.networkPolicy" . }}
{{- if $values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "weir.metadata" (dict "root" $root) }}
spec:
  maxUnavailable: {{ $values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "weir.selectorLabels" $root | nindent 6 }}
{{- end }}
{{- end }}

{{/* Security and scheduling of a pod. There is no user id, because OpenShift assigns one. */}}
{{- define "weir.podSettings" -}}
enableServiceLinks: false
{{- $restricted := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
securityContext: {{- mergeOverwrite $restricted .Values.podSecurityContext | toYaml | nindent 2 }}
{{- range list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" }}
{{- if get $.Values . }}
{{ pick $.Values . | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{/*
The tag of an image for which the values name none. Takes `root` and `program`. A released chart has the digests in its
annotations, because `--reuse-values` would keep those of an older chart's values.
*/}}
{{- define "weir.defaultTag" -}}
{{- $annotations := .root.Chart.Annotations | default dict | toJson | fromJson -}}
{{ .root.Chart.AppVersion }}{{ with get $annotations (print "weir.dev/digest." .program) }}@{{ . }}{{ end }}
{{- end }}

{{/*
The values for the image of a further program, as YAML. Takes `root`, `program`, and that program's `own`. The rest is
as for the controller, but for a digest in the tag, which fits one image only.
*/}}
{{- define "weir.furtherImage" -}}
{{- $image := deepCopy .root.Values.image -}}
{{- $_ := set $image "tag" ($image.tag | default "" | splitList "@" | first) -}}
{{- $image = mergeOverwrite $image (.own | default dict) -}}
{{ set $image "tag" ($image.tag | default (include "weir.defaultTag" .)) | toYaml }}
{{- end }}

{{/* Image and security of a container. */}}
{{- define "weir.containerSettings" -}}
{{- $default := include "weir.defaultTag" (dict "root" . "program" (include "weir.chart" .)) -}}
image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default $default) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* The probes of a container that has the port `metrics`. */}}
{{- define "weir.probes" -}}
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 3
  timeoutSeconds: 3
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}
