//! Objects and topics as they were stored before Streams kept their topics and processors had dead-letter topics.

use e2e::{Json, Kafka, Value, json};

use crate::fixture::{Fixture, MARK, PROCESSOR, deployment_of, event, idle, merged, object};

const NAME: &str = "stored";
const GROUP: &str = "stream-processor-stored";
const DEAD_LETTERS: &str = "stream-processor-stored__dead-letters";
const INPUT: &str = "test-stored-in";
const STATE: &str = "test-stored-state";
const DOOMED: &str = "test-stored-doomed";
const FINALIZER: &str = "streams.streaming.knative.dev";

/// The spec is invalid until the status is in place, so the controller's first real pass finds both.
async fn store(f: &Fixture, object: Value, invalid: &str, status: Value) {
    let (kind, name) = (object["kind"].text().to_lowercase(), object.name());
    f.ns.apply_json(&merged(object.clone(), json!({"spec": {invalid: "soon"}}))).await;
    f.ns.wait_not_ready(&kind, name, "InvalidSpec", invalid).await;
    f.ns.patch_status(&kind, name, status).await;
    f.ns.apply_json(&object).await;
}

#[tokio::test]
async fn stored_objects_keep_their_topics_and_go_on_from_their_offsets() {
    let f = Fixture::shared().await.in_namespace(NAME).await;
    let internal = [(MARK, "9108918449594688677"), ("segment.bytes", "67108864"), ("max.message.bytes", "16777216")];
    let (compact, unlimited) = (("cleanup.policy", "compact"), [("retention.ms", "-1"), ("retention.bytes", "-1")]);
    let topics = [
        (INPUT.to_owned(), vec![(MARK, "9139800912408282109")]),
        (STATE.to_owned(), vec![(MARK, "9131321474646343475"), compact]),
        (DOOMED.to_owned(), vec![(MARK, "9138563050021995126")]),
        (format!("{GROUP}__changelog"), [&internal[..], &[compact]].concat()),
        (format!("{GROUP}__repartition"), [&internal[..], &unlimited, &[("cleanup.policy", "delete")]].concat()),
    ];
    for (name, settings) in &topics {
        f.kafka.create_topic_with(name, 1, settings).await;
    }
    let sale = |amount: i64| event(&amount.to_string(), json!({"data": {"amount": amount}})).to_string();
    let records = [sale(1), sale(10), "no event".into(), sale(100)];
    Kafka::produce(&f.kafka.client(&[]), INPUT, records.map(|record| (0, record))).await;
    f.kafka.commit(GROUP, INPUT, 0, 1).await;

    for (name, spec) in [(INPUT, json!({})), (STATE, json!({})), (DOOMED, json!({"deletionPolicy": "Delete"}))] {
        let stream = merged(object("Stream", name, spec), json!({"metadata": {"finalizers": [FINALIZER]}}));
        store(&f, stream, "retention", json!({"partitions": 1, "replicationFactor": 1, "owned": true})).await;
    }
    let spec = json!({
        "input": [{"name": INPUT}],
        "state": {"name": STATE, "parameterName": "total"},
        "container": {"image": "weir.invalid/example-total"},
    });
    store(&f, object("StreamProcessor", NAME, spec.clone()), "timeout", json!({"partitions": 1})).await;

    let processor = f.ns.wait_ready(PROCESSOR, NAME).await;
    assert_eq!(processor["status"]["deadLetterTopic"], DEAD_LETTERS);
    assert!(processor.condition("NoGaps").is_null());
    assert_eq!(f.totals(STATE, 2).await, [(10, 1), (110, 2)]);
    assert_eq!(f.records(DEAD_LETTERS, 1).await[0].value, "no event");

    // It has its group back without its status, and a namesake gets another.
    f.ns.remove(PROCESSOR, NAME).await;
    f.ns.wait_gone("deployment", &deployment_of(NAME)).await;
    let other = f.neighbour().await;
    let namesake = other.ready("StreamProcessor", NAME, idle(&other.stream("in").await, json!({}))).await;
    assert_eq!(namesake["status"]["consumerGroup"], other.group_of(NAME));
    assert_eq!(f.ready("StreamProcessor", NAME, spec).await["status"]["consumerGroup"], GROUP);
    Kafka::produce(&f.kafka.client(&[]), INPUT, [(0, sale(1000))]).await;
    assert_eq!(f.totals(STATE, 3).await[2], (1110, 3));

    for (name, finalizers) in [(INPUT, json!(null)), (STATE, json!(null)), (DOOMED, json!([FINALIZER]))] {
        let stream = f.ns.wait_ready("stream", name).await;
        assert!(stream["status"]["owned"] == true && stream.condition("NoGaps").is_null(), "{stream}");
        assert_eq!(stream["metadata"]["finalizers"], finalizers);
        f.ns.remove("stream", name).await;
    }
    f.ns.remove(PROCESSOR, NAME).await;
    f.wait_no_topic(DOOMED).await;
    for (name, settings) in topics.iter().filter(|(name, _)| name != DOOMED) {
        let topic = f.wait_topic(name, |_| true).await;
        assert!(settings.iter().all(|(name, value)| topic.setting(name) == *value), "{topic:?}");
    }
}
