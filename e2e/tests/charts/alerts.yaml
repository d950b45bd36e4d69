# A case for each alert. Series have a sample each minute, in promtool's notation, and are judged at minute 30.
# With `fires` the alert must fire once, with these `labels` and this `summary`. With `quiet` it must not.
# Series come from pod p unless they say otherwise, and from the controller unless there is a `job`.

WeirDown:
  fires: {up: 1x20 0x10}
  quiet: {up: '0x30', 'up{pod="q"}': 1x30}
  summary: No replica of the controller answers.
WeirNoLeader:
  fires: {weir_leader: 1x20 0x10, 'weir_leader{pod="q"}': '0x30'}
  quiet: {weir_leader: 1x20 0x10, 'weir_leader{pod="q"}': 0x22 1x8}
  summary: No replica holds the Lease, so nothing is reconciled.
WeirPodDown:
  fires: {up: 1x15 0x15, 'up{pod="q"}': 1x30}
  quiet: {up: 1x25 0x5}
  labels: {pod: p}
  summary: Pod p does not answer.
WeirPodRestarting:
  fires: {process_start_time_seconds: 1x10 2x5 3x5 4x10}
  quiet: {process_start_time_seconds: 1x10 2x20}
  labels: {pod: p}
  summary: Pod p keeps restarting.
WeirWatchFailing:
  fires: {'weir_watches_failing{resource="secrets"}': 0x15 1x15}
  quiet: {'weir_watches_failing{resource="secrets"}': 1x20 0 1x10}
  labels: {resource: secrets}
  summary: Changes to secrets are not seen.
WeirApiRequestsFailing:
  fires: {'weir_api_requests_total{code="2xx"}': 0+10x30, 'weir_api_requests_total{code="none"}': 0+2x30}
  quiet:
    'weir_api_requests_total{code="2xx"}': 0+10x30
    'weir_api_requests_total{code="503"}': 0+1x30
    'weir_api_requests_total{code="409"}': 0+10x30
  summary: More than a tenth of the requests to the API server fail.
WeirQueueBacklog:
  fires: {'weir_queue_depth{queue="Q"}': 9x30, weir_leader: 1x30}
  quiet:
    'weir_queue_depth{queue="Q"}': '0x30'
    weir_leader: 1x30
    'weir_queue_depth{queue="Q", pod="standby"}': 9x30
    'weir_leader{pod="standby"}': '0x30'
  labels: {queue: Q}
  summary: The leader does not catch up with the queue Q.
WeirReconcileFailing:
  fires: {'weir_reconcile_errors_total{queue="Q", reason="InternalError"}': 0+1x30}
  quiet:
    'weir_reconcile_errors_total{queue="Q", reason="InternalError"}': 0x20 5x10
    'weir_reconcile_errors_total{queue="Q", reason="InvalidSpec"}': 0+1x30
  labels: {queue: Q, reason: InternalError}
  summary: Passes of Q keep failing with InternalError.
WeirObjectsNotReady:
  fires: {'weir_objects{kind="K", ready="False"}': 1x20 0x10, 'weir_objects{kind="K", ready="Unknown"}': 0x20 1x10}
  quiet: {'weir_objects{kind="K", ready="True"}': 5x30, 'weir_objects{kind="K", ready="False"}': 0x20 1x10}
  labels: {kind: K}
  summary: Objects of the kind K are not ready.

WeirWebhookUpkeepFailed:
  fires: {'weir_reconcile_errors_total{queue="webhook-configuration", reason="WebhookMissing"}': _x25 1x5}
  quiet: {'weir_reconcile_errors_total{queue="SinkBinding", reason="InvalidSpec"}': 0+1x30}
  labels: {queue: webhook-configuration, reason: WebhookMissing}
  summary: The task webhook-configuration failed with WebhookMissing, so Jobs may start unbound.

WeirNatsDisconnected:
  fires: {'weir_nats_connections{state="disconnected"}': 0x20 1x10}
  quiet: {'weir_nats_connections{state="disconnected"}': 0x27 1x3, 'weir_nats_connections{state="connected"}': 1x30}
  labels: {pod: p}
  summary: Pod p cannot reach a NATS server that triggers need.
WeirNatsConnectionUnstable:
  fires: {weir_nats_disconnects_total: 0+1x30}
  quiet: {weir_nats_disconnects_total: 9x20 11x10}
  labels: {pod: p}
  summary: Pod p keeps losing a connection to NATS.
WeirNatsMessagesDropped:
  # The series appears with the first drop.
  fires: {'weir_nats_messages_dropped_total{exported_namespace="shop", trigger="t", reason="buffer_full"}': _x25 3x5}
  # An old drop, and a gap in the scrapes just ten minutes ago.
  quiet: {'weir_nats_messages_dropped_total{exported_namespace="shop", trigger="t", reason="buffer_full"}': 3x10 stale _x10 3x10}
  labels: {exported_namespace: shop, trigger: t, reason: buffer_full}
  summary: Trigger shop/t has lost messages (buffer_full).
WeirNatsStreamGap:
  fires: {'weir_nats_gaps_total{exported_namespace="shop", trigger="t", cause="deleted"}': _x25 1x5}
  quiet: {'weir_nats_gaps_total{exported_namespace="shop", trigger="t", cause="deleted"}': 1x30}
  labels: {exported_namespace: shop, trigger: t, cause: deleted}
  summary: The stream of trigger shop/t has a gap (deleted).
WeirNatsDeliveriesFailing:
  fires: {'weir_nats_messages_failed_total{exported_namespace="shop", trigger="t"}': 0+1x30}
  quiet: {'weir_nats_messages_failed_total{exported_namespace="shop", trigger="t"}': 0x25 9x5}
  labels: {exported_namespace: shop, trigger: t}
  summary: The targets of trigger shop/t keep refusing messages.
WeirNatsTriggerStalled:
  fires:
    'weir_nats_messages_in_flight{exported_namespace="shop", trigger="t"}': 1x30
    'weir_nats_messages_delivered_total{exported_namespace="shop", trigger="t"}': 7x30
  quiet:
    'weir_nats_messages_in_flight{exported_namespace="shop", trigger="busy"}': 1x30
    'weir_nats_messages_delivered_total{exported_namespace="shop", trigger="busy"}': 0+1x30
    'weir_nats_messages_in_flight{exported_namespace="shop", trigger="idle"}': '0x30'
    'weir_nats_messages_delivered_total{exported_namespace="shop", trigger="idle"}': 7x30
  labels: {exported_namespace: shop, trigger: t}
  summary: Trigger shop/t holds messages and delivers none.
WeirNatsSinkUnavailable:
  fires: {'weir_nats_sink_outage{exported_namespace="shop", trigger="t"}': 1x30}
  quiet: {'weir_nats_sink_outage{exported_namespace="shop", trigger="t"}': 0x27 1x3}
  labels: {exported_namespace: shop, trigger: t}
  summary: A target of trigger shop/t fails for every message.

WeirKafkaRecordsDropped:
  job: x-consumergroup-dispatcher-metrics
  fires: {'weir_kafka_records_total{exported_namespace="shop", kind="KafkaSource", name="s", outcome="dropped"}': 0x25 1x5}
  quiet:
    'weir_kafka_records_total{exported_namespace="shop", kind="KafkaSource", name="s", outcome="dropped"}': _x25 0x5
    'weir_kafka_records_total{exported_namespace="shop", kind="KafkaSource", name="s", outcome="filtered"}': 0+1x30
  labels: &source {exported_namespace: shop, kind: KafkaSource, name: s}
  summary: KafkaSource shop/s has given up records.
WeirKafkaRecordsLost:
  job: x-consumergroup-dispatcher-metrics
  fires: {'weir_kafka_gaps_total{exported_namespace="shop", kind="KafkaSource", name="s"}': 0x25 1x5}
  quiet: {'weir_kafka_gaps_total{exported_namespace="shop", kind="KafkaSource", name="s"}': _x25 0x5}
  labels: *source
  summary: Kafka no longer has records that KafkaSource shop/s had yet to read.
WeirKafkaRecordStuck:
  job: x-consumergroup-dispatcher-metrics
  fires: {'weir_kafka_oldest_unfinished_seconds{exported_namespace="shop", kind="KafkaSource", name="s"}': 0+60x30}
  quiet: {'weir_kafka_oldest_unfinished_seconds{exported_namespace="shop", kind="KafkaSource", name="s"}': 0x25 0+60x5}
  labels: *source
  summary: A record holds up KafkaSource shop/s.
WeirKafkaSinkUnavailable:
  job: x-consumergroup-dispatcher-metrics
  fires: {'weir_kafka_sink_outage{exported_namespace="shop", kind="KafkaSource", name="s"}': 0x20 1x10}
  quiet: {'weir_kafka_sink_outage{exported_namespace="shop", kind="KafkaSource", name="s"}': 0x26 1x3}
  labels: *source
  summary: The sink of KafkaSource shop/s fails for every record.
WeirKafkaFallingBehind:
  # Neither series lasts long enough by itself.
  fires:
    'weir_backlog_scalable_seconds{exported_namespace="shop", kind="KafkaSource", name="s"}': 400x20 0x10
    'weir_backlog_delay_seconds{exported_namespace="shop", kind="KafkaSource", name="s"}': 0x18 400x12
  quiet:
    'weir_backlog_scalable_seconds{exported_namespace="shop", kind="KafkaSource", name="s"}': 400x20 200x10
    'weir_backlog_delay_seconds{exported_namespace="shop", kind="KafkaSource", name="s"}': 200x30
    'weir_backlog_seconds{exported_namespace="shop", kind="KafkaSource", name="s"}': 900x30
  labels: *source
  summary: KafkaSource shop/s is more than five minutes behind.
WeirKafkaReplicasUnplaced:
  fires: {'weir_scheduler_vreplicas{pool="source", state="unplaced"}': 2x30, weir_leader: 1x30}
  # A former leader keeps its last value.
  quiet: {'weir_scheduler_vreplicas{pool="source", state="unplaced"}': 2x30, weir_leader: 1x5 0x25}
  labels: {pool: source}
  summary: The pool source has no room for some consumers.
WeirKafkaPolicyInvalid:
  fires: {'weir_scheduler_policy_errors{policy="scheduler"}': 0x20 2x10, weir_leader: 1x30}
  quiet: {'weir_scheduler_policy_errors{policy="scheduler"}': 2x20 0x10, weir_leader: 1x30}
  labels: {policy: scheduler}
  summary: The ConfigMap of the scheduler has errors, and is not in force.

WeirCleanupFailed:
  fires: {'weir_functionmesh_cleanups_total{result="gave_up"}': 0x25 1x5}
  quiet: {'weir_functionmesh_cleanups_total{result="gave_up"}': 1x30, 'weir_functionmesh_cleanups_total{result="clean"}': 0+1x30}
  labels: {result: gave_up}
  summary: A deleted component may have left its subscription in Pulsar.

WeirStreamEventsSkipped:
  job: weir-engine
  fires: {'weir_stream_gaps_total{exported_namespace="ns", name="s", cause="deleted"}': 0x25 1x5}
  quiet: {'weir_stream_gaps_total{exported_namespace="ns", name="s", cause="deleted"}': 1x30}
  labels: {exported_namespace: ns, name: s, cause: deleted}
  summary: Kafka has lost records of StreamProcessor ns/s (deleted).
WeirStreamDeadLetters:
  job: weir-engine
  fires: {'weir_stream_discarded_total{exported_namespace="ns", name="s", reason="rejected", outcome="dead_lettered"}': _x25 1x5}
  quiet: {'weir_stream_discarded_total{exported_namespace="ns", name="s", reason="rejected", outcome="dead_lettered"}': 1x30}
  labels: {exported_namespace: ns, name: s, reason: rejected}
  summary: StreamProcessor ns/s has set events aside (rejected).
WeirStreamKeysStalled:
  job: weir-engine
  fires: {'weir_stream_stalled_keys{exported_namespace="ns", name="s"}': 0x15 1x15}
  quiet: {'weir_stream_stalled_keys{exported_namespace="ns", name="s"}': 0x25 9x5}
  labels: &object {exported_namespace: ns, name: s}
  summary: The function of StreamProcessor ns/s fails or hangs for some keys.
WeirStreamFallingBehind:
  fires:
    'weir_backlog_scalable_seconds{exported_namespace="ns", kind="StreamProcessor", name="s"}': 400x20 0x10
    'weir_backlog_delay_seconds{exported_namespace="ns", kind="StreamProcessor", name="s"}': 0x18 400x12
  quiet:
    'weir_backlog_scalable_seconds{exported_namespace="ns", kind="StreamProcessor", name="s"}': 400x20 200x10
    'weir_backlog_delay_seconds{exported_namespace="ns", kind="StreamProcessor", name="s"}': 200x30
    'weir_backlog_seconds{exported_namespace="ns", kind="StreamProcessor", name="s"}': 900x30
  labels: *object
  summary: StreamProcessor ns/s is more than five minutes behind.
WeirStreamEngineResetting:
  job: weir-engine
  fires: {'weir_stream_resets_total{exported_namespace="ns", name="s"}': 0+1x30}
  quiet: {'weir_stream_resets_total{exported_namespace="ns", name="s"}': 9x20 11x10}
  labels: *object
  summary: The engines of StreamProcessor ns/s keep starting over.
WeirInboundRefusing:
  job: weir-inbound
  fires: {'weir_inbound_requests_total{exported_namespace="ns", name="s", code="503"}': 0+1x30}
  quiet:
    'weir_inbound_requests_total{exported_namespace="ns", name="s", code="503"}': 0x25 9x5
    'weir_inbound_requests_total{exported_namespace="ns", name="s", code="400"}': 0+1x30
  labels: *object
  summary: Inbound ns/s cannot take events.
WeirNatsFallingBehind:
  fires:
    'weir_backlog_scalable_seconds{exported_namespace="shop", kind="NATSTrigger", name="t"}': 400x20 0x10
    'weir_backlog_delay_seconds{exported_namespace="shop", kind="NATSTrigger", name="t"}': 0x18 400x12
  quiet:
    'weir_backlog_scalable_seconds{exported_namespace="shop", kind="NATSTrigger", name="t"}': 400x20 200x10
    'weir_backlog_delay_seconds{exported_namespace="shop", kind="NATSTrigger", name="t"}': 200x30
    'weir_backlog_seconds{exported_namespace="shop", kind="NATSTrigger", name="t"}': 900x30
  labels: {exported_namespace: shop, name: t}
  summary: Trigger shop/t is more than five minutes behind.
WeirPulsarFallingBehind:
  fires: {'weir_backlog_seconds{exported_namespace="shop", kind="Function", name="s"}': 0+60x30}
  quiet: {'weir_backlog_seconds{exported_namespace="shop", kind="Function", name="s"}': 0+10x30}
  labels: &function {exported_namespace: shop, kind: Function, name: s}
  summary: Function shop/s has a message that has waited for more than five minutes.
WeirBacklogNearRetention:
  fires: {'weir_backlog_retention_ratio{exported_namespace="shop", kind="Function", name="s"}': 0+0.03x30}
  quiet: {'weir_backlog_retention_ratio{exported_namespace="shop", kind="Function", name="s"}': 0+0.02x30}
  labels: *function
  summary: The broker will soon delete events that Function shop/s has not finished.
WeirBacklogUnknown:
  fires: {'weir_backlog_known{exported_namespace="shop", kind="Function", name="s"}': 1x10 0x20}
  quiet: {'weir_backlog_known{exported_namespace="shop", kind="Function", name="s"}': 1x20 0x10}
  labels: *function
  summary: The backlog of Function shop/s cannot be measured.
