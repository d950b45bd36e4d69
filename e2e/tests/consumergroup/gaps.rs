//! Kafka loses, replaces or spoils what a source has yet to read.

use std::time::Duration;

use e2e::{Json, Kafka, Reply, Signal, json};
use kafka::rdkafka::producer::{FutureProducer, FutureRecord, Producer};

use crate::fixture::*;

async fn pause(it: &Fixture) {
    it.apply("a", annotations(json!({"weir.dev/paused": "true"}))).await;
    it.wait_saved("a").await;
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
async fn records_at_hand_are_delivered_although_retention_has_passed_them() {
    let it = Fixture::shared(1).await;
    Kafka::produce(&it.producer, &it.topic, (0..200).map(|n| (0, format!("{n:020000}")))).await;
    it.sink.reply(Reply::status(503));
    it.apply("a", json!({"spec": {"delivery": {"retry": 1000, "backoffPolicy": "linear"}}})).await;
    // It is full with 39 of them, beside the one in flight.
    it.wait_metric("a", "weir_kafka_buffer_bytes", &[], |bytes| bytes > 40.0 * 20_000.0).await;
    it.kafka.delete_records(&it.topic, 0, 199).await;
    it.sink.reply(Reply::status(202).after(Duration::from_millis(100)));
    let seen = it.receive(199..200).await;
    let first_lost = (0..).find(|n| !seen.contains(n)).unwrap();
    assert!(first_lost >= 40, "{first_lost}");
    wait_gap(&it, &format!("deleted events before they were read: {first_lost} to 198")).await;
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
async fn offsets_that_expire_while_the_sink_is_missing_come_back() {
    let it = Fixture::shared(1).await;
    it.ready("a", json!({})).await;
    it.produce(0..10).await;
    it.receive_exactly(0..10).await;
    it.apply("a", json!({"spec": {"sink": {"ref": {"name": "late"}}}})).await;
    it.wait_saved("a").await;
    it.kafka.delete_group(&it.group_id("a")).await;
    it.produce(10..11).await;
    assert_eq!(number(&it.ns.sink("late").await.wait_count(1).await[0]), 10);
}

#[tokio::test]
async fn offsets_that_expire_while_the_pool_is_full_come_back() {
    let it = Fixture::alone(json!({"scheduler": {"maxDispatchers": 1, "podCapacity": 1}}), 1).await;
    it.produce(0..5).await;
    it.ready("first", json!({"spec": {"initialOffset": "latest"}})).await;
    it.kafka.commit(&it.group_id("waiting"), &it.topic, 0, 3).await;
    it.apply("waiting", json!({})).await;
    it.wait_saved("waiting").await;
    it.kafka.delete_group(&it.group_id("waiting")).await;
    it.remove("first").await;
    it.receive_exactly(3..5).await;
    it.kafka.kill().await;
}

#[tokio::test]
async fn offsets_that_expire_during_a_pause_outlast_a_deletion() {
    let it = Fixture::shared(1).await;
    it.ready("a", json!({})).await;
    it.produce(0..10).await;
    it.receive_exactly(0..10).await;
    pause(&it).await;
    it.kafka.delete_group(&it.group_id("a")).await;
    it.produce(10..20).await;
    it.ns.remove(SOURCE, "a").await;
    it.apply("a", json!({"spec": {"initialOffset": "latest"}})).await;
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

#[tokio::test]
async fn logs_that_are_cut_and_grow_again_are_each_read_on_from_their_cut() {
    let it = Fixture::alone(json!({}), 3).await;
    let produce = async |records: &[(i32, i32)]| {
        // Each is a batch, and a cut takes one.
        let producer = it.kafka.client(&[]);
        for (partition, number) in records {
            Kafka::produce(&producer, &it.topic, [(*partition, number.to_string())]).await;
        }
    };
    let cut = async |partitions: &[i32]| {
        it.kafka.kill().await;
        partitions.iter().for_each(|partition| it.kafka.cut_log(&it.topic, *partition));
        it.kafka.resume().await;
    };
    let expect = async |numbers: std::ops::Range<i32>, gaps: &[(i32, &str)]| {
        let mut seen = it.receive(numbers.clone()).await;
        seen.sort_unstable();
        assert_eq!(seen, Vec::from_iter(numbers));
        for (partition, offsets) in gaps {
            let text = format!("partition {partition} of topic {} got shorter: {offsets}", it.topic);
            let names = |source: &e2e::Value| source.condition("NoGaps")["message"].text().contains(&text);
            let source = it.ns.wait_for(SOURCE, "a", names).await;
            assert!(!source.condition("NoGaps")["message"].text().contains("partition 2"), "{source}");
        }
    };
    let properties = "auto.commit.interval.ms=200, session.timeout.ms=120000";
    let patient = annotations(json!({"weir.dev/client-properties": properties}));
    it.ready("a", patient.clone()).await;
    // Partition 2 stays whole, and stands where partition 0 does.
    produce(&[(0, 0), (0, 1), (1, 2), (1, 3), (1, 4), (2, 5), (2, 6)]).await;
    expect(0..7, &[]).await;
    it.wait_committed("a", 7).await;

    it.dispatcher(0).signal(Signal::STOP);
    cut(&[0, 1]).await;
    produce(&[(0, 7), (0, 8), (1, 9), (1, 10), (2, 11)]).await;
    it.dispatcher(0).signal(Signal::CONT);
    expect(7..12, &[(0, "1 (1 event)"), (1, "2 (1 event)")]).await;

    // The same while there is no member.
    pause(&it).await;
    cut(&[0, 1]).await;
    produce(&[(0, 12), (1, 13), (1, 14), (2, 15)]).await;
    it.apply("a", patient).await;
    expect(12..16, &[(0, "2 (1 event)"), (1, "3 (1 event)")]).await;
    it.kafka.kill().await;
}

#[tokio::test]
async fn later_timestamps_before_the_position_are_no_cut() {
    let it = Fixture::shared(1).await;
    let producer: FutureProducer = it.kafka.client(&[("transactional.id", &it.topic)]);
    producer.init_transactions(PATIENCE).unwrap();
    let transact = async |number: &str, ahead: i64, commits: bool| {
        producer.begin_transaction().unwrap();
        let record = FutureRecord::<(), _>::to(&it.topic).payload(number);
        let millis = jiff::Timestamp::now().as_millisecond() + ahead;
        producer.send(record.timestamp(millis), Duration::ZERO).await.unwrap();
        if commits { producer.commit_transaction(PATIENCE) } else { producer.abort_transaction(PATIENCE) }.unwrap();
    };
    // The markers and the aborted record are later than all that is delivered.
    transact("0", -60_000, true).await;
    transact("-1", 60_000, false).await;
    transact("1", -70_000, true).await;
    it.ready("a", json!({})).await;
    it.receive_exactly(0..2).await;
    it.wait_committed("a", 6).await;
    pause(&it).await;
    it.produce(2..3).await;
    it.apply("a", json!({})).await;
    it.receive_exactly(2..3).await;
    assert!(it.ns.wait_ready(SOURCE, "a").await.condition("NoGaps").is_null());
}
