{{/* The CRDs in files/crds.yaml. They are templates, because Helm never upgrades what is in a crds folder. */}}
{{- define "weir.crds" -}}
{{- if .Values.crds.install }}
{{- range rest (.Files.Get "files/crds.yaml" | splitList "\n---\n") }}
{{- $crd := fromYaml . }}
{{- /* Deleting a CRD would delete every object of its kind. */}}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false" }}
{{- $_ := set $crd.metadata "annotations" (merge $keep ($crd.metadata.annotations | default dict)) }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
{{- end }}
