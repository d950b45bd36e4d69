//! A Stream and its topic.

use e2e::{Json, Kafka, Value, json};

use crate::fixture::{Fixture, MARK, PROCESSOR, idle, merged, object};

#[tokio::test]
async fn a_topic_follows_its_stream_and_goes_with_it_on_request() {
    let f = Fixture::shared().await;
    let name = f.stream("a").await;
    let stream = f.ns.get("stream", &name).await;
    assert!(stream["metadata"]["finalizers"].is_null() && stream.condition("Replicated").is_null());
    assert_eq!((&stream["status"]["partitions"], &stream["status"]["owned"]), (&json!(2), &json!(true)));
    assert_eq!(stream.condition("ConfigurationReady")["status"], "True");
    let topic = f.wait_topic(&name, |_| true).await;
    assert_eq!(Vec::from_iter(topic.settings.keys()), [MARK]);
    f.ns.wait_event("StreamReconciled", &format!("created topic {name}")).await;

    f.ready("Stream", &name, json!({"partitions": 3, "retention": "PT1H", "compacted": true})).await;
    let changed = f.wait_topic(&name, |topic| topic.partitions == 3).await;
    assert_eq!((changed.setting("retention.ms"), changed.setting("cleanup.policy")), ("3600000", "compact,delete"));

    // What the spec decides is put back, and what it does not is left.
    f.configure(&name, &[(MARK, topic.setting(MARK)), ("retention.ms", "1000000"), ("segment.ms", "600000")]).await;
    f.wait_topic(&name, |topic| (topic.setting("retention.ms"), topic.setting("segment.ms")) == ("3600000", "600000"))
        .await;
    let doomed = f.ready("Stream", &name, json!({"deletionPolicy": "Delete"})).await;
    assert_eq!(doomed["metadata"]["finalizers"], json!(["streams.streaming.knative.dev"]));
    let released = f.wait_topic(&name, |topic| topic.settings.len() == 2).await;
    assert_eq!((released.setting("segment.ms"), released.partitions), ("600000", 3));

    f.ns.remove("stream", &name).await;
    f.wait_no_topic(&name).await;
}

#[tokio::test]
async fn a_topic_waits_for_its_stream_and_serves_no_other_namespace() {
    let (f, spec) = (Fixture::shared().await, json!({"partitions": 1}));
    let (name, other) = (f.name("a"), f.neighbour().await);
    f.ready("Stream", &name, spec).await;
    Kafka::produce(&f.kafka.client(&[]), &name, [(0, "kept")]).await;
    f.ns.remove("stream", &name).await;

    other.apply("Stream", &name, Value::Null).await;
    other.ns.wait_not_ready("stream", &name, "TopicClaimed", "made for another object").await;
    other.ns.remove("stream", &name).await;

    let status = f.ready("Stream", &name, Value::Null).await["status"].take();
    assert_eq!((&status["partitions"], &status["owned"]), (&json!(1), &json!(true)));
    assert_eq!(f.records(&name, 1).await[0].value, "kept");
}

#[tokio::test]
async fn a_topic_that_vanishes_is_made_again_as_wide_as_it_was_and_the_loss_is_named() {
    let f = Fixture::shared().await;
    let (ours, replaced) = (f.name("ours"), f.stream("replaced").await);
    f.kafka.create_topic(&ours, 3).await;
    f.stream("ours").await;
    f.kafka.delete_topic(&ours).await;
    f.ns.wait_event("EventsLost", &format!("topic {ours} was made again")).await;
    let stream = f.ns.wait_ready("stream", &ours).await;
    assert_eq!((&stream["status"]["partitions"], &stream.condition("NoGaps")["status"]), (&json!(3), &json!("False")));

    // An invalid spec keeps the controller away while another makes the topic.
    f.apply("Stream", &replaced, json!({"retention": "soon"})).await;
    f.ns.wait_not_ready("stream", &replaced, "InvalidSpec", "retention").await;
    f.kafka.delete_topic(&replaced).await;
    f.wait_no_topic(&replaced).await;
    f.kafka.create_topic(&replaced, 2).await;
    f.apply("Stream", &replaced, json!({})).await;
    f.ns.wait_event("EventsLost", &format!("topic {replaced} (its owner's mark is gone) was made again")).await;
    assert_eq!(f.ns.wait_ready("stream", &replaced).await["status"]["owned"], false);
    assert_eq!(f.ns.get("stream", &ours).await["status"], stream["status"]);
}

#[tokio::test]
async fn a_topic_that_existed_is_used_as_it_is_unless_the_admin_lets_it_be_adopted() {
    let f = Fixture::shared().await;
    let (foreign, adopted) = (f.name("foreign"), f.name("adopted"));
    let short = json!({"retention": "PT1M", "deletionPolicy": "Delete"});
    for name in [&foreign, &adopted] {
        f.kafka.create_topic(name, 1).await;
    }
    assert_eq!(f.ready("Stream", &foreign, json!({"partitions": 1})).await["status"]["owned"], false);
    f.apply("Stream", &foreign, short.clone()).await;
    f.ns.wait_not_ready("stream", &foreign, "TopicNotOwned", "not 60000").await;
    f.ns.remove("stream", &foreign).await;
    f.ns.wait_event("TopicKept", &foreign).await;
    assert!(f.wait_topic(&foreign, |_| true).await.settings.is_empty());

    assert_eq!(f.ready("Stream", &adopted, short).await["status"]["owned"], true);
    f.wait_topic(&adopted, |topic| topic.setting("retention.ms") == "60000").await;
    f.ns.remove("stream", &adopted).await;
    f.wait_no_topic(&adopted).await;
}

#[tokio::test]
async fn a_namesake_in_another_namespace_is_reported_and_destroys_nothing() {
    let f = Fixture::shared().await;
    let other = f.neighbour().await;
    f.kafka.create_topic(&f.name("foreign"), 1).await;
    // With consent, only the first Stream's claim stands between the second and the topic.
    for name in [f.name("own"), f.name("foreign"), other.name("adopted")] {
        f.ready("Stream", &name, json!({"deletionPolicy": "Delete"})).await;
        let before = f.wait_topic(&name, |_| true).await;
        other.apply("Stream", &name, json!({"retention": "PT1M", "deletionPolicy": "Delete"})).await;
        other.ns.wait_not_ready("stream", &name, "TopicClaimed", "spec.topic").await;
        other.ns.remove("stream", &name).await;
        f.ns.wait_ready("stream", &name).await;

        other.apply("Stream", &name, Value::Null).await;
        other.ns.wait_not_ready("stream", &name, "TopicClaimed", "spec.topic").await;
        assert_eq!(f.wait_topic(&name, |_| true).await.settings, before.settings);
        f.ns.remove("stream", &name).await;
        f.ns.wait_event("TopicKept", &format!("{name}: another object")).await;
        f.wait_topic(&name, |_| true).await;
    }
}

#[tokio::test]
async fn a_name_is_free_only_once_the_pods_that_used_it_have_gone() {
    let f = Fixture::shared().await;
    let (name, other) = (f.name("a"), f.neighbour().await);
    f.ready("Stream", &name, json!({"deletionPolicy": "Delete"})).await;
    f.ready("Inbound", "in", json!({"streamName": name})).await;
    f.ns.remove("stream", &name).await;

    other.apply("Stream", &name, Value::Null).await;
    other.ns.wait_not_ready("stream", &name, "TopicClaimed", "pods of another namespace").await;
    f.ns.remove("inbound", "in").await;
    other.ns.wait_ready("stream", &name).await;
}

#[tokio::test]
async fn a_stream_that_cannot_be_served_says_why_and_can_be_deleted() {
    let f = Fixture::shared().await;
    let shrunk = f.stream("shrunk").await;
    f.kafka.create_topic(&f.name("a_b"), 1).await;
    for (name, spec, reason, text) in [
        (&f.name("replicated"), json!({"replicationFactor": 3}), "TopicCreateFailed", "more brokers than the 1"),
        (&f.name("a.b"), Value::Null, "TopicCreateFailed", "only in '.' and '_'"),
        (&shrunk, json!({"partitions": 1}), "TopicMismatch", "has 2 partitions, not 1"),
    ] {
        f.apply("Stream", name, merged(spec, json!({"deletionPolicy": "Delete"}))).await;
        f.ns.wait_not_ready("stream", name, reason, text).await;
        f.ns.remove("stream", name).await;
    }
    for spec in [json!({"partitions": 0}), json!({"partitions": 1001}), json!({"deletionPolicy": "Keep"})] {
        assert!(f.ns.try_apply_json(&object("Stream", "refused", spec)).await.unwrap_err().contains("spec."));
    }
}

#[tokio::test]
async fn partitions_stay_under_a_stateful_processor_and_its_state_outlasts_retention() {
    let f = Fixture::shared().await;
    let (input, state, processor) = (f.stream("in").await, f.stream("state").await, f.name("p"));
    let ready = f.ready("StreamProcessor", &processor, idle(&input, json!({"state": {"name": state}}))).await;
    assert_eq!(ready.condition("StateRetained")["status"], "True");
    assert_eq!(f.wait_topic(&state, |_| true).await.setting("cleanup.policy"), "compact");

    f.apply("Stream", &input, json!({"partitions": 3})).await;
    f.ns.wait_not_ready("stream", &input, "PartitionsInUse", &processor).await;
    assert_eq!(f.wait_topic(&input, |_| true).await.partitions, 2);

    f.ready("StreamProcessor", &processor, idle(&input, json!({}))).await;
    f.wait_topic(&input, |topic| topic.partitions == 3).await;
    f.ns.wait_for("stream", &state, |stream| stream["status"]["retainsState"].is_null()).await;
    assert_eq!(f.wait_topic(&state, |_| true).await.setting("cleanup.policy"), "compact");

    // A retention that the user asks for applies, but not in silence.
    f.ready("Stream", &state, json!({"retention": "P1D"})).await;
    f.ready("StreamProcessor", &processor, idle(&input, json!({"state": {"name": state}}))).await;
    let warned = f.ns.wait_condition(PROCESSOR, &processor, "StateRetained", "False").await;
    assert_eq!(warned["status"]["partitions"], 2);
    f.ns.wait_event("StateExpires", &state).await;
}
