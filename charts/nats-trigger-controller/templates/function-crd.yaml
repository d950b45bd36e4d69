{{- if .Values.functionCrd.install }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: functions.kubeless.io
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
spec:
  group: kubeless.io
  names: {kind: Function, plural: functions, singular: function}
  scope: Namespaced
  versions:
    - name: v1beta1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          description: Lets NATSTriggers call the Service of the same name. Only its labels and spec.timeout are read.
          x-kubernetes-preserve-unknown-fields: true
{{- end }}
