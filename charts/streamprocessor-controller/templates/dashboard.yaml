{{- include "weir.dashboard" . }}
