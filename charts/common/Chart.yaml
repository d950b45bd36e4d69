apiVersion: v2
name: common
description: The templates and values that the charts of all Weir controllers share
type: library
version: 0.1.0
