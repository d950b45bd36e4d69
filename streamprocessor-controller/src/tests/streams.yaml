flags: ["--allowed-topics=*=test-*"]
templates:
  stream: {apiVersion: streaming.knative.dev/v1alpha1, kind: Stream, spec: {deletionPolicy: Delete}}

rows:
  - name: a Stream has a finalizer only while it would delete its topic
    flags: [--partitions=3]
    steps:
      - do: [apply stream test-a]
        writes:
          - update Stream test-a: {metadata: {finalizers: [streams.streaming.knative.dev]}}
          - status Stream test-a: {topic: test-a, partitions: 3, conditions: {Ready: True}}
      - do:
          - patch Stream test-a: {spec: {deletionPolicy: null}}
        writes:
          - update Stream test-a: {metadata: {finalizers: []}}
          - status Stream test-a

  - name: a Stream's topic cannot change
    given: [apply stream test-a]
    steps:
      - do:
          - patch Stream test-a: {spec: {topic: test-b}}
        writes:
          - status Stream test-a: {topic: test-a, conditions: {Ready: False/InvalidSpec/*cannot change*}}
          - event InvalidSpec Stream test-a

  - name: a Stream that cannot be served says why, and can be deleted
    steps:
      - do:
          - apply stream LONG_NAME
          - apply stream test-retention: {spec: {retention: 7d}}
          - apply stream test-internal: {spec: {topic: __consumer_offsets}}
          - apply stream test-renamed: {spec: {topic: other}}
          - apply stream not-allowed
        writes:
          - update Stream LONG_NAME
          - status Stream LONG_NAME: {conditions: {Ready: False/InvalidSpec/*at most 249*}}
          - event InvalidSpec Stream LONG_NAME
          - update Stream test-retention
          - status Stream test-retention: {conditions: {Ready: False/InvalidSpec/*spec.retention*}}
          - event InvalidSpec Stream test-retention
          - update Stream test-internal
          - status Stream test-internal: {conditions: {Ready: False/InvalidSpec/*spec.topic*}}
          - event InvalidSpec Stream test-internal
          - update Stream test-renamed
          - status Stream test-renamed: {conditions: {Ready: False/TopicNotAllowed/*topics.allowed*}}
          - event TopicNotAllowed Stream test-renamed
          - update Stream not-allowed
          - status Stream not-allowed: {conditions: {Ready: False/TopicNotAllowed/*topics.allowed*}}
          - event TopicNotAllowed Stream not-allowed
      - do:
          - delete Stream LONG_NAME
          - delete Stream test-retention
          - delete Stream test-internal
          - delete Stream test-renamed
          - delete Stream not-allowed
        writes:
          - update Stream LONG_NAME: null
          - update Stream test-retention: null
          - update Stream test-internal: null
          - update Stream test-renamed: null
          - update Stream not-allowed: null
