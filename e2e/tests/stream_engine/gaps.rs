//! What Kafka loses, spoils or forgets. Duplicates are not removed here, as that would hide a record read twice.

use e2e::{Cluster, Kafka, Signal};
use kafka::rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use streamprocessor_controller::wiring::variable;
use tokio::process::Child;

use crate::{
    fixture::{Fixture, PATIENCE, TASKS, ids, sale, with},
    processes::{self, Engine},
};

const NO_GAPS: &str = "NoGaps";

/// A running total of the topic `in`.
async fn prepare(it: Fixture, partitions: i32) -> (Fixture, Child) {
    it.create("in", partitions, &[]).await;
    it.create("total", TASKS, &[]).await;
    let function = processes::total(&it.path("app"));
    (it, function)
}

fn start(it: &Fixture) -> Engine {
    it.engine(["in", "", "total"], &[(variable::DEDUPLICATE, &format!("{}=off", it.name("in")))])
}

fn ones(ids: std::ops::Range<usize>) -> impl Iterator<Item = e2e::Value> {
    ids.map(|id| sale(id, 1))
}

#[tokio::test]
async fn deleted_records_are_named_and_a_marker_is_none() {
    let (it, _function) = prepare(Fixture::new(&[]).await, 1).await;
    let (topic, engine) = (it.name("in"), start(&it));
    let producer: FutureProducer = it.kafka.client(&[("transactional.id", &topic)]);
    producer.init_transactions(PATIENCE).and_then(|()| producer.begin_transaction()).unwrap();
    producer.send(FutureRecord::to(&topic).key("k").payload(&sale(0, 1).to_string()), PATIENCE).await.unwrap();
    producer.commit_transaction(PATIENCE).unwrap();
    it.ns.wait_until("an offset past the marker", async || it.committed("in").await == 2).await;
    engine.stop().await;

    it.sell("in", 0, ones(2..7)).await;
    it.kafka.delete_records(&topic, 0, 5).await;
    let mut engine = start(&it);
    engine.metric("gap_records_total", &[("cause", "deleted")], |records| records == 3.0).await;
    assert_eq!(it.total(3).await, 3);
    engine.crash_and_restart().await;
    engine.reports(NO_GAPS, "-in deleted events before they were read: 2 to 4 (up to 3 events)").await;
}

#[tokio::test]
async fn retention_that_passes_a_running_engine_is_named() {
    let (it, mut function) = prepare(Fixture::new(&[]).await, 1).await;
    let engine = start(&it);
    engine.ready().await;
    function.kill().await.unwrap();
    engine.says("cannot reach the function").await;
    // Far more than it fetches ahead.
    let large = |id| ("k", with(sale(id, 1), "filler", "x".repeat(200_000)));
    it.send("in", (0..40).map(large)).await;
    it.kafka.delete_records(&it.name("in"), 0, 39).await;
    let _function = processes::total(&it.path("app"));
    let lost = engine.metric("gap_records_total", &[("cause", "deleted")], |records| records > 0.0).await as usize;
    engine.reports(NO_GAPS, &format!("{} to 38 (up to {lost} events)", 39 - lost)).await;
    assert_eq!(it.total(40 - lost).await, 40 - lost as i64);
}

#[tokio::test]
async fn an_input_that_is_made_again_is_read_from_its_start() {
    let (mut it, _function) = prepare(Fixture::new(&[]).await, 1).await;
    let engine = start(&it);
    it.sell("in", 0, ones(0..3)).await;
    it.total(3).await;
    // So that it finds the new topic longer than the old one.
    engine.signal(Signal::STOP);
    it.delete("in").await;
    it.create("in", 1, &[]).await;
    it.producer = it.kafka.client(&[]);
    it.sell("in", 0, ones(3..12)).await;
    engine.signal(Signal::CONT);
    engine.reports(NO_GAPS, "-in was made again, and is read from its start: whatever it had from 3 on").await;
    assert_eq!(it.total(12).await, 12);
}

#[tokio::test]
async fn a_damaged_batch_is_named_and_never_used() {
    let (it, _function) = prepare(Fixture::new(&[]).await, 2).await;
    it.sell("in", 0, ones(0..2)).await;
    it.sell("in", 1, [sale(2, 1), sale(3, 100), sale(4, 1), sale(5, 200)]).await;
    for amount in ["100}", "200}"] {
        it.kafka.flip_bit(&it.name("in"), 1, amount);
    }
    let engine = start(&it);
    for offset in [1, 3] {
        engine.reports(NO_GAPS, &format!("checksum does not match: {offset} (1 event)")).await;
    }
    it.sell("in", 1, ones(6..7)).await;
    assert_eq!(it.total(5).await, 5);
}

#[tokio::test]
async fn without_the_groups_offsets_it_goes_on_where_it_stopped() {
    // The partition's position is in the changelog of another task, and its events are forwarded.
    let (it, _function) = prepare(Fixture::new(&["out"]).await, TASKS + 2).await;
    it.create_internal("plain").await;
    let (off, plain) = (format!("{}=off", it.name("in")), it.name("plain"));
    let stateless = || it.engine(["in", "out:total", ""], &[(variable::DEDUPLICATE, &off), (variable::APP_ID, &plain)]);
    for count in [2, 4] {
        let engines = [start(&it), stateless()];
        it.sell("in", TASKS + 1, ones(count - 2..count)).await;
        assert_eq!(it.total(count).await, count as i64);
        let outputs = ids(&it.read("out", count).await);
        assert_eq!(outputs, Vec::from_iter((0..count).map(|id| id.to_string())));
        for (engine, group) in engines.into_iter().zip([&it.name("app"), &plain]) {
            engine.stop().await;
            it.kafka.delete_group(group).await;
        }
    }
}

#[tokio::test]
async fn a_log_that_got_shorter_counts_nothing_again_and_hides_nothing_new() {
    let it = Fixture::on(Kafka::start(&Cluster::shared().await.namespace().await).await).await;
    it.create_internal("app").await;
    let (mut it, _function) = prepare(it, 2).await;
    let engine = start(&it);
    for partition in [0, 1] {
        it.sell("in", partition, ones(0..5)).await;
    }
    it.total(10).await;
    engine.stop().await;
    it.kafka.kill().await;
    [0, 1].into_iter().for_each(|partition| it.kafka.cut_log(&it.name("in"), partition));
    it.kafka.resume().await;

    // One of them grows past its old end before the engine looks.
    it.producer = it.kafka.client(&[]);
    it.sell("in", 1, [sale(5, 100), sale(6, 1000)]).await;
    let engine = start(&it);
    for partition in [0, 1] {
        let entry = format!("partition {partition} of topic {} got shorter: 4 (1 event)", it.name("in"));
        engine.reports(NO_GAPS, &entry).await;
    }
    assert_eq!(it.total(12).await, 1110);
}
