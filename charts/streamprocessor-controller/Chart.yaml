apiVersion: v2
name: streamprocessor-controller
description: Serves Stream, StreamProcessor and Inbound
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
dependencies:
  # Linked in charts/, so a clone needs no `helm dependency build`.
  - name: common
    version: 0.1.0
