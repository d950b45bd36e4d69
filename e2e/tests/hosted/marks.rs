//! Ownership where a topic does not keep its owner's mark.

use e2e::{Json, Listener, Namespace, Value, json};
use futures::future::join_all;
use kafka::mark::{SETTING, marker_topic};
use shared::Key;

use crate::fixture::*;

/// A Stream of the namespace `stored`, and the mark that the first release gave its topic.
const STORED: (&str, &str) = ("test-stored-in", "9139800912408282109");

async fn wait_topic(site: &Site, ns: &Namespace, topic: &str, exists: bool) {
    ns.wait_until(&format!("topic {topic} to exist: {exists}"), async || {
        site.settings(topic).await.is_some() == exists
    })
    .await;
}

async fn is_kept_from(site: &Site, other: &Namespace, topic: &str, source: &str) {
    other.apply_json(&streaming("Stream", topic, json!({"deletionPolicy": "Delete"}))).await;
    other.apply_json(&site.source(source, topic, Listener::Plain, Value::Null)).await;
    other.wait_not_ready("stream", topic, "TopicClaimed", topic).await;
    says(other, SOURCE, source, "of another namespace").await;
    other.remove("stream", topic).await;
    other.delete(SOURCE, source).await;
}

pub(crate) async fn a_stream_owns_a_topic_that_keeps_no_mark(site: &Site) {
    let (ns, other) = (site.namespace("stored").await, site.namespace("other").await);
    let sink = other.sink("sink").await;
    site.hosted.kafka.create_topic_with(STORED.0, 1, &[(SETTING, STORED.1)]).await;
    let case = async |topic: &str| {
        let status = ready(&ns, "Stream", topic, json!({})).await["status"].take();
        assert_eq!(status["owned"], true, "{topic}");
        let marker = marker_topic(topic, Some(status["topicId"].text()));
        if topic == STORED.0 {
            assert_eq!(site.settings(&marker).await, None);
            site.reset(topic).await;
        }
        wait_topic(site, &ns, &marker, true).await;
        assert!(site.settings(topic).await.unwrap().values().all(|value| !kafka::mark::is_mark(value)));
        let changed = ready(&ns, "Stream", topic, json!({"compacted": true, "retention": "P1D"})).await;
        assert!(changed["status"]["owned"] == true && changed.condition("NoGaps").is_null(), "{changed}");
        assert_eq!(site.settings(topic).await.unwrap()["cleanup.policy"], "compact,delete");

        ns.remove("stream", topic).await;
        is_kept_from(site, &other, topic, topic).await;
        let again = ready(&ns, "Stream", topic, json!({"deletionPolicy": "Delete"})).await["status"].take();
        assert_eq!((&again["owned"], &again["topicId"]), (&json!(true), &status["topicId"]));
        ns.remove("stream", topic).await;
        wait_topic(site, &ns, topic, false).await;
        wait_topic(site, &ns, &marker, false).await;
    };
    join_all(["capped", "dropped", "refused", STORED.0].map(case)).await;

    // An invalid spec keeps the controller away, so only the id in status tells whose this topic is.
    ready(&ns, "Stream", "unseen", json!({})).await;
    ns.apply_json(&streaming("Stream", "unseen", json!({"retention": "soon"}))).await;
    ns.wait_not_ready("stream", "unseen", "InvalidSpec", "retention").await;
    site.reset("unseen").await;
    is_kept_from(site, &other, "unseen", "unseen").await;
    assert_eq!(sink.count(), 0);
}

pub(crate) async fn a_processor_owns_topics_that_lose_their_marks(site: &Site) {
    let ns = site.namespace("idle").await;
    site.hosted.kafka.create_topic("adopted-refused", 1).await;
    assert_eq!(ready(&ns, "Stream", "adopted-refused", json!({})).await["status"]["owned"], true);
    let spec = idle_processor("adopted-refused");
    let ids = ready(&ns, "StreamProcessor", "p", spec).await["status"]["topicIds"].take();
    let topics = Vec::from_iter(
        ids.as_object().unwrap().iter().map(|(name, id)| [name.clone(), marker_topic(name, Some(id.text()))]),
    );
    assert_eq!(topics.len(), 3);
    for [topic, _] in &topics {
        site.reset(topic).await;
    }
    for [topic, marker] in &topics {
        wait_topic(site, &ns, marker, true).await;
        let is_mended = async || site.settings(topic).await.unwrap().contains_key("cleanup.policy");
        ns.wait_until("the settings to be put back", is_mended).await;
        assert!(!site.settings(topic).await.unwrap().contains_key(SETTING));
    }
    assert!(ns.wait_ready(PROCESSOR, "p").await.condition("NoGaps").is_null());
    ns.remove(PROCESSOR, "p").await;
    for topic in topics.as_flattened() {
        wait_topic(site, &ns, topic, false).await;
    }
}

pub(crate) async fn a_later_topic_of_the_same_name_is_not_deleted(site: &Site) {
    let (ns, kafka, topic) = (site.namespace("replaced").await, &site.hosted.kafka, "refused-replaced");
    ready(&ns, "Stream", topic, json!({})).await;
    ns.apply_json(&streaming("Stream", topic, json!({"retention": "soon", "deletionPolicy": "Delete"}))).await;
    ns.wait_not_ready("stream", topic, "InvalidSpec", "retention").await;
    kafka.delete_topic(topic).await;
    wait_topic(site, &ns, topic, false).await;
    kafka.create_topic(topic, 1).await;
    ns.remove("stream", topic).await;
    ns.wait_event("TopicKept", topic).await;
    assert!(site.settings(topic).await.is_some());
}

/// Has the brokers `bar` or `allow` the marker topics of an object.
async fn set_markers(site: &Site, ns: &Namespace, verb: &str, kind: &str, name: &str) {
    let mark = kafka::mark::of(kind, &Key::new(ns.name(), name));
    site.hosted.kafka.create_topic(&format!("{verb}-{mark}"), 1).await;
}

fn idle_processor(input: &str) -> Value {
    json!({"replicas": 0, "input": [{"name": input}], "container": {"image": "none"}, "deletionPolicy": "Delete"})
}

pub(crate) async fn a_processor_that_is_not_ready_keeps_its_settings(site: &Site) {
    let ns = site.namespace("mended").await;
    ready(&ns, "Stream", "mended", json!({})).await;
    let ids = ready(&ns, "StreamProcessor", "p", idle_processor("mended")).await["status"]["topicIds"].take();
    let is_mended = async || {
        for topic in ids.as_object().unwrap().keys() {
            let mut wanted = site.settings(topic).await;
            wanted.as_mut().unwrap().remove(SETTING);
            site.reset(topic).await;
            ns.wait_until(&format!("the settings of {topic}"), async || site.settings(topic).await == wanted).await;
        }
    };
    set_markers(site, &ns, "bar", "StreamProcessor", "p").await;
    is_mended().await;
    says(&ns, PROCESSOR, "p", "cannot be made").await;

    ns.remove("stream", "mended").await;
    ns.wait_not_ready(PROCESSOR, "p", "StreamNotFound", "mended").await;
    is_mended().await;

    ns.patch(PROCESSOR, "p", json!({"spec": {"timeout": "soon"}})).await;
    ns.wait_not_ready(PROCESSOR, "p", "InvalidSpec", "timeout").await;
    is_mended().await;
}

pub(crate) async fn a_new_leader_knows_the_owner_of_a_topic_whose_marker_is_refused(site: &Site) {
    let ns = site.namespace("quota").await;
    ready(&ns, "Stream", "quota", json!({})).await;
    let kinds = [("Stream", json!({"deletionPolicy": "Delete"})), ("StreamProcessor", idle_processor("quota"))];
    for (kind, spec) in &kinds {
        for name in ["refused-kept", "refused-gone"] {
            set_markers(site, &ns, "bar", kind, name).await;
            ns.apply_json(&streaming(kind, name, spec.clone())).await;
            says(&ns, &kind.to_lowercase(), name, "cannot be made").await;
        }
    }
    site.streams.restart().await;

    let changelog = format!("stream-processor-{}_refused-gone__changelog", ns.name());
    for ((kind, _), topic) in kinds.iter().zip(["refused-gone", &changelog]) {
        assert!(site.settings(topic).await.is_some(), "{topic}");
        ns.remove(&kind.to_lowercase(), "refused-gone").await;
        wait_topic(site, &ns, topic, false).await;
        set_markers(site, &ns, "allow", kind, "refused-kept").await;
    }
    let (stream, processor) =
        tokio::join!(ns.wait_ready("stream", "refused-kept"), ns.wait_ready(PROCESSOR, "refused-kept"));
    assert_eq!(stream["status"]["owned"], true);
    assert!(stream.condition("NoGaps").is_null() && processor.condition("NoGaps").is_null(), "{stream} {processor}");
}

pub(crate) async fn a_replaced_topic_is_a_loss_even_if_its_marker_is_refused(site: &Site) {
    let (ns, kafka, topic) = (site.namespace("lost").await, &site.hosted.kafka, "adopted-refused-lost");
    ready(&ns, "Stream", topic, json!({})).await;
    ns.apply_json(&streaming("Stream", topic, json!({"retention": "soon"}))).await;
    ns.wait_not_ready("stream", topic, "InvalidSpec", "retention").await;
    kafka.delete_topic(topic).await;
    wait_topic(site, &ns, topic, false).await;
    kafka.create_topic(topic, 1).await;
    set_markers(site, &ns, "bar", "Stream", topic).await;
    ns.apply_json(&streaming("Stream", topic, json!({}))).await;
    says(&ns, "stream", topic, "cannot be made").await;
    assert_eq!(ns.get("stream", topic).await.condition("NoGaps")["status"], "False");
}
