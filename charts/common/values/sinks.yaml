sinks:
  # Empty takes it from resolv.conf.
  clusterDomain: ""
  # Refuses a sink in another namespace than its sender's.
  denyCrossNamespace: false
  # The only hosts that a sink may have. Empty allows any.
  allowedHosts: []
---
properties:
  sinks:
    properties:
      clusterDomain: {type: string}
      denyCrossNamespace: {type: boolean}
      allowedHosts: {type: array, items: {type: string, pattern: '^(\*\.)?[^*,/\s]+$'}}
