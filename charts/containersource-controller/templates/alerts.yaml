{{- include "weir.alerts" . }}
