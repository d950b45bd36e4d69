{{- define "functionmesh.env" -}}
- {name: WATCHED_NAMESPACE, value: {{ quote .Values.watchedNamespace }}}
- {name: ENABLE_INIT_CONTAINERS, value: {{ quote .Values.enableInitContainers }}}
- {name: ADD_DEFAULT_AFFINITY, value: {{ quote .Values.addDefaultAffinity }}}
- {name: RUN_AS_NON_ROOT, value: {{ quote .Values.runAsNonRoot }}}
- {name: PAUSE_ROLLOUT, value: {{ quote .Values.pauseRollout }}}
- {name: GLOBAL_BACKEND_CONFIG, value: {{ quote .Values.globalBackendConfig }}}
- {name: GLOBAL_BACKEND_CONFIG_NAMESPACE, value: {{ quote .Values.globalBackendConfigNamespace }}}
- {name: NAMESPACED_BACKEND_CONFIG, value: {{ quote .Values.namespacedBackendConfig }}}
- {name: WEIR_SIGNAL_URL, value: {{ include "weir.signalUrl" . | quote }}}
- {name: WEIR_RBAC_SECRETS, value: {{ quote .Values.rbac.secrets }}}
{{ include "weir.networkEnv" . }}
{{- /* The kubelet would expand $(NAME) and $$ in it. */}}
- {name: WEIR_CONFIG, value: {{ toJson .Values.config | replace "$" "$$" | quote }}}
{{- end }}

{{- if and .Values.namespaces .Values.watchedNamespace }}
{{- fail "set either namespaces or watchedNamespace" }}
{{- end }}
{{- include "weir.controller" (dict "root" . "env" (include "functionmesh.env" .)) }}
