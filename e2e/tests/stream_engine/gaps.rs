//! What Kafka loses, spoils or forgets. Duplicates are not removed here, as that would hide a record read twice.

use e2e::{Cluster, Kafka, Signal, json};
use kafka::rdkafka::{
    TopicPartitionList,
    consumer::{BaseConsumer, CommitMode, Consumer},
    producer::{FutureProducer, FutureRecord, Producer},
};
use streamprocessor_controller::{engine::report::KEYS_FLOWING, wiring::variable};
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
async fn a_damaged_batch_holds_its_partition_until_it_is_mended_or_skipped() {
    let (it, _function) = prepare(Fixture::new(&[]).await, 2).await;
    let topic = it.name("in");
    it.sell("in", 1, [sale(2, 1), sale(3, 100), sale(4, 1), sale(5, 200), sale(6, 1)]).await;
    let [first, _] = ["100}", "200}"].map(|amount| it.kafka.flip_bit(&topic, 1, amount));
    let engine = start(&it);
    let held = |offset| format!("partition 1 of topic {topic} is held, as offsets {offset} to {offset} fail their");
    engine.reports(KEYS_FLOWING, &held(1)).await;
    it.sell("in", 0, ones(0..2)).await;
    assert_eq!(it.total(3).await, 3);

    it.kafka.flip_bit(&topic, 1, first);
    engine.reports(KEYS_FLOWING, &held(3)).await;
    assert_eq!(it.total(5).await, 104);
    assert_eq!(engine.metric("gaps_total", &[("cause", "corrupt")], |_| true).await, 0.0);

    engine.stop().await;
    it.kafka.commit(&it.name("app"), &topic, 1, 4).await;
    let engine = start(&it);
    engine.reports(NO_GAPS, "checksum does not match: 3 (1 event)").await;
    assert_eq!(it.total(6).await, 105);
}

#[tokio::test]
async fn a_batch_that_expands_too_far_holds_its_partition_until_retention_removes_it() {
    let (it, _function) = prepare(Fixture::new(&[]).await, 1).await;
    let producer = it.kafka.client(&[("compression.codec", "zstd"), ("message.max.bytes", "200000000")]);
    it.sell("in", 0, ones(0..1)).await;
    Kafka::produce(&producer, &it.name("in"), [(0, vec![b'x'; 101_000_000])]).await;
    it.sell("in", 0, ones(2..3)).await;
    let engine = start(&it);
    engine.reports(KEYS_FLOWING, "offsets 1 to 1 cannot be decompressed").await;
    it.kafka.delete_records(&it.name("in"), 0, 2).await;
    engine.reports(NO_GAPS, "before they were read: 1 (1 event)").await;
    assert_eq!(it.total(2).await, 2);
}

#[tokio::test]
async fn offsets_that_go_back_to_an_older_commit_count_nothing_again() {
    // With two replicas, one has partition `TASKS` and the other the task that keeps its position.
    let (it, _function) = prepare(Fixture::new(&[]).await, TASKS + 2).await;
    let engines = [start(&it), start(&it)];
    let sell = async |round: usize| {
        for partition in [0, TASKS] {
            it.sell("in", partition, ones(round..round + 1)).await;
        }
        assert_eq!(it.total(2 * round).await, 2 * round as i64);
    };
    for engine in &engines {
        engine.metric("tasks", &[], |tasks| (1.0..3.0).contains(&tasks)).await;
    }
    sell(1).await;
    let (consumer, mut all) =
        (it.kafka.client::<BaseConsumer>(&[("group.id", &it.name("app"))]), TopicPartitionList::new());
    all.add_partition_range(&it.name("in"), 0, TASKS + 1);
    let older = it.ns.eventually("the offsets", async || consumer.committed_offsets(all.clone(), PATIENCE)).await;
    sell(2).await;

    // Kafka takes the commit once it has given up on both.
    engines.iter().for_each(|engine| engine.signal(Signal::STOP));
    it.ns.eventually("the commit", async || consumer.commit(&older, CommitMode::Sync)).await;
    engines.iter().for_each(|engine| engine.signal(Signal::CONT));
    sell(3).await;
    it.ns.wait_until("the last offset", async || it.committed("in").await == 3).await;
    assert_eq!(it.total(6).await, 6);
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
    let (mut it, _function) = prepare(it, 3).await;
    let engine = start(&it);
    for partition in [0, 1] {
        it.sell("in", partition, ones(0..5)).await;
    }
    // In the third, no timestamp tells a new record from an old one.
    let sell_dated = async |it: &Fixture, sales: Vec<e2e::Value>| {
        for json in sales.iter().map(|sale| sale.to_string()) {
            let topic = it.name("in");
            let record = FutureRecord::to(&topic).partition(2).key("k").payload(&json).timestamp(1_700_000_000_000);
            it.producer.send(record, PATIENCE).await.unwrap();
        }
    };
    sell_dated(&it, ones(0..5).collect()).await;
    it.total(15).await;
    engine.stop().await;
    it.kafka.kill().await;
    (0..3).for_each(|partition| it.kafka.cut_log(&it.name("in"), partition));
    it.kafka.resume().await;

    // Two of them grow past their old ends before the engine looks.
    it.producer = it.kafka.client(&[]);
    it.sell("in", 1, [sale(5, 100), sale(6, 1000)]).await;
    sell_dated(&it, vec![sale(5, 10_000), sale(6, 100_000)]).await;
    let engine = start(&it);
    for partition in 0..3 {
        let entry = format!("partition {partition} of topic {} got shorter: 4 (1 event)", it.name("in"));
        engine.reports(NO_GAPS, &entry).await;
    }
    assert_eq!(it.total(19).await, 111_115);
}

#[tokio::test]
async fn a_last_record_that_is_gone_is_a_gap_unless_its_topic_is_compacted() {
    // What was read at offset 1 of each topic has given way to a marker.
    let it = Fixture::new(&["in", "total"]).await;
    it.create("compacted", TASKS, &[("cleanup.policy", "compact")]).await;
    let producer: FutureProducer = it.kafka.client(&[("transactional.id", &it.name("in"))]);
    producer.init_transactions(PATIENCE).and_then(|()| producer.begin_transaction()).unwrap();
    let position = json!({"offset": 2, "last": {"offset": 1, "hash": 1}, "tasks": TASKS}).to_string();
    let changelog = it.name("app__changelog");
    for brief in ["in", "compacted", "app__repartition"] {
        let topic = it.name(brief);
        let stream = if brief.starts_with("app") { "" } else { &topic };
        let key = [b"\x01bp", &[stream.len() as u8][..], stream.as_bytes(), &[0; 4]].concat();
        for (topic, value) in [(&topic, "{}"), (&changelog, &position)] {
            producer.send(FutureRecord::to(topic).partition(0).key(&key).payload(value), PATIENCE).await.unwrap();
        }
    }
    producer.commit_transaction(PATIENCE).unwrap();
    let _function = processes::total(&it.path("app"));
    let engine = it.engine(["in,compacted", "", "total"], &[]);
    for topic in ["in", "app__repartition"] {
        engine.reports(NO_GAPS, &format!("{} got shorter: 1 (1 event)", it.name(topic))).await;
    }
    assert_eq!(engine.metric("gaps_total", &[("cause", "truncated")], |_| true).await, 2.0);
}
