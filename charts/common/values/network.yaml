# Lets sinks and brokers be on loopback and link-local addresses, as a sidecar's are.
allowLocalDestinations: false
---
properties:
  allowLocalDestinations: {type: boolean}
