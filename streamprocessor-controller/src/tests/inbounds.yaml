flags: [--cluster-domain=cluster.local]
templates:
  stream: {apiVersion: streaming.knative.dev/v1alpha1, kind: Stream}
  inbound: {apiVersion: streaming.knative.dev/v1alpha1, kind: Inbound, spec: {streamName: a}}
  service: {apiVersion: v1, kind: Service, spec: {ports: [{port: 81}]}}

rows:
  - name: an Inbound waits for its Stream, gets its address with its first pod, and keeps it in an outage
    steps:
      - do: [apply inbound in]
        writes:
          - create Service inbound-svc-in
          - event InboundReconciled Inbound in
          - status Inbound in: {address: null, conditions: {Ready: False/StreamNotFound}}
          - event StreamNotFound Inbound in
      - do: [apply stream a]
        writes:
          - status Stream a
          - create Deployment *-in
          - event InboundReconciled Inbound in: {message: "*created Deployment*"}
          - status Inbound in: {address: null, conditions: {Ready: Unknown/DeploymentPending}}
      - do: &available
          - patch Deployment *-in:
              status: {observedGeneration: 1, replicas: 1, updatedReplicas: 1, readyReplicas: 1, availableReplicas: 1}
        writes:
          - status Inbound in:
              address: &address {url: "http://inbound-svc-in.ns.svc.cluster.local"}
              conditions: {Ready: True}
      - do:
          - patch Deployment *-in: {status: {readyReplicas: 0, availableReplicas: 0}}
        writes:
          - status Inbound in: {address: *address, conditions: {Ready: False/PodsNotReady}}

  - name: a stranger's Service is left alone, and is not the address
    given: [apply stream a, apply service inbound-svc-in]
    steps:
      - do: [apply inbound in]
        writes:
          - create Deployment *-in
          - event InboundReconciled Inbound in
          - event NameConflict Inbound in
          - status Inbound in
      - do: *available
        writes:
          - status Inbound in:
              address: null
              conditions: {DeploymentAvailable: True, Ready: False/NameConflict/Service inbound-svc-in*}

  - name: a key is an attribute, or a JSON pointer that the kubelet leaves as it is
    given: [apply stream a]
    steps:
      - do:
          - apply inbound in: {spec: {key: customer.id}}
        writes:
          - status Inbound in: {conditions: {Ready: False/InvalidSpec/spec.key*JSON pointer*}}
          - event InvalidSpec Inbound in
      - do:
          - apply inbound in: {spec: {key: /$(A)/Id}}
        writes:
          - create Service inbound-svc-in
          - create Deployment *-in:
              /spec/template/spec/containers/0/env:
                KEY_METADATA: {value: /$$(A)/Id}
                WEIR_SOURCE: {value: /apis/v1/namespaces/ns/inbounds/in}
          - event InboundReconciled Inbound in
          - status Inbound in
