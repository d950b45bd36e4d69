# A CRD's own rules cannot see labels.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "weir.clusterMetadata" (dict "root" .) }}
spec:
  matchConstraints:
    {{- include "weir.namespaceSelector" . | nindent 4 }}
    resourceRules:
      - {apiGroups: [sources.knative.dev], apiVersions: ["*"], resources: [kafkasources], operations: [CREATE, UPDATE]}
  variables:
    - name: keyType
      expression: object.metadata.?labels[?'kafkasources.sources.knative.dev/key-type'].orValue('')
  validations:
    # An object that already has a bad value must still be able to lose its finalizer.
    - expression: >-
        variables.keyType in ['', 'string', 'int', 'float', 'byte-array'] || (oldObject != null &&
        variables.keyType == oldObject.metadata.?labels[?'kafkasources.sources.knative.dev/key-type'].orValue(''))
      message: the label kafkasources.sources.knative.dev/key-type must be string, int, float or byte-array
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "weir.clusterMetadata" (dict "root" .) }}
spec:
  policyName: {{ include "weir.clusterName" . }}
  validationActions: [Deny]
