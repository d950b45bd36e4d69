//! Kafka loses, replaces or spoils what a source has yet to read.

use e2e::{Json, Kafka, json};

use crate::fixture::*;

async fn pause(it: &Fixture) {
    it.apply("a", annotations(json!({"weir.dev/paused": "true"}))).await;
    let saved = |group: &e2e::Value| group["status"]["annotations"]["weir.dev/saved-offsets"].is_string();
    it.ns.wait_for(GROUP, &it.group_of("a").await, saved).await;
}

/// Waits until the source names the gap, and is ready all the same.
async fn wait_gap(it: &Fixture, text: &str) {
    let text = format!("partition 0 of topic {} {text}", it.topic);
    it.ns.wait_for(SOURCE, "a", |source| source.condition("NoGaps")["message"].text().contains(&text)).await;
    it.ns.wait_ready(SOURCE, "a").await;
}

#[tokio::test]
async fn retention_that_passes_the_position_is_named_and_counted() {
    let it = Fixture::shared(1).await;
    it.produce(0..10).await;
    // What has expired before the first read is no gap, and no lag either.
    it.kafka.delete_records(&it.topic, 0, 10).await;
    assert!(it.ready("a", json!({})).await.condition("NoGaps").is_null());
    it.wait_committed("a", 10).await;

    pause(&it).await;
    it.produce(10..50).await;
    it.kafka.delete_records(&it.topic, 0, 40).await;
    it.apply("a", json!({})).await;
    it.receive_exactly(40..50).await;
    wait_gap(&it, "deleted events before they were read: 10 to 39 (up to 30 events)").await;
    it.wait_metric("a", "weir_kafka_lost_records_total", &[], |count| count == 30.0).await;
    it.wait_metric("a", "weir_kafka_gaps_total", &[], |count| count == 1.0).await;
    it.ns.wait_event("EventsLost", "10 to 39").await;

    // It outlasts the member that found it.
    pause(&it).await;
    wait_gap(&it, "deleted events before they were read: 10 to 39").await;
}

#[tokio::test]
async fn a_topic_that_is_made_again_is_read_from_its_start() {
    let it = Fixture::shared(1).await;
    let again = async |numbers: std::ops::Range<i32>| {
        it.kafka.delete_topic(&it.topic).await;
        it.kafka.create_topic(&it.topic, 1).await;
        Kafka::produce(&it.kafka.client(&[]), &it.topic, numbers.map(|n| (0, n.to_string()))).await;
    };
    // With the default, the client hears of the change only from a failed fetch.
    it.ready("a", json!({"metadata": {"annotations": null}})).await;
    it.produce(0..100).await;
    it.receive_exactly(0..100).await;
    again(100..400).await;
    it.receive_exactly(100..400).await;
    wait_gap(&it, "was made again, and is read from its start: whatever it had from 100 on").await;

    pause(&it).await;
    again(400..900).await;
    it.apply("a", json!({})).await;
    it.receive_exactly(400..900).await;
    wait_gap(&it, "was made again, and is read from its start: whatever it had from 300 on").await;
}

#[tokio::test]
async fn offsets_that_expire_during_a_pause_come_back() {
    let it = Fixture::shared(2).await;
    it.ready("a", json!({})).await;
    it.produce(0..10).await;
    it.receive_exactly(0..10).await;
    pause(&it).await;
    it.kafka.delete_group(&it.group_id("a")).await;
    it.produce(10..20).await;
    assert!(it.ready("a", json!({})).await.condition("NoGaps").is_null());
    it.receive_exactly(10..20).await;
}

#[tokio::test]
async fn a_damaged_batch_holds_its_partition_alone_until_a_replay_passes_it() {
    let it = Fixture::shared(2).await;
    it.produce(0..4).await;
    let one_batch = it.kafka.client(&[("linger.ms", "1000")]);
    Kafka::produce(&one_batch, &it.topic, [(0, "4"), (0, "1000006"), (0, "8")]).await;
    it.produce(10..14).await;
    it.kafka.flip_bit(&it.topic, 0, b"1000006");
    it.apply("a", json!({})).await;
    let message = it.not_ready("a", "Stalled", "the checksum of offsets 2 to 4 does not match").await;
    let remedy = format!("{}:0=5", it.topic);
    assert!(message.contains(&format!("weir.dev/replay-to={remedy} ")), "{message}");
    it.produce(15..16).await;
    assert_eq!(it.by_partition(it.receive(15..16).await), it.by_partition([0, 1, 2, 3, 11, 13, 15]));

    it.apply("a", annotations(json!({"weir.dev/replay-id": "1", "weir.dev/replay-to": remedy}))).await;
    assert_eq!(it.receive(12..13).await, [10, 12]);
    it.ns.wait_ready(SOURCE, "a").await;
}

#[tokio::test]
async fn a_log_that_got_shorter_is_read_on_from_the_cut() {
    let shared = Fixture::shared(1).await;
    let kafka = Kafka::start(&shared.ns.cluster().namespace().await).await;
    let it = Fixture::on(shared.release, kafka, 1).await;
    it.ready("a", json!({})).await;
    it.produce(0..9).await;
    it.produce(9..10).await;
    it.receive_exactly(0..10).await;
    it.wait_committed("a", 10).await;
    it.kafka.kill().await;
    it.kafka.cut_log(&it.topic, 0);
    it.kafka.resume().await;
    wait_gap(&it, "got shorter: 9 (1 event)").await;
    Kafka::produce(&it.kafka.client(&[]), &it.topic, [(0, "10"), (0, "11")]).await;
    it.receive_exactly(10..12).await;
    it.kafka.kill().await;
}
