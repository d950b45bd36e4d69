{{/* What namespaces may use, as a variable has it. Takes lists by namespace, and gives "shop=orders,shop=payments". */}}
{{- define "weir.allowedByNamespace" -}}
{{- $rules := list }}
{{- range $namespace, $names := . }}
{{- range $names }}
{{- $rules = append $rules (printf "%s=%s" $namespace .) }}
{{- end }}
{{- end }}
{{- join "," $rules }}
{{- end }}
