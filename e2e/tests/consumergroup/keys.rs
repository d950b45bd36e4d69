//! Key order: every record is counted, and every key's order is checked.

use std::{
    collections::{BTreeMap, HashSet},
    ops::Range,
    time::Duration,
};

use e2e::{Json, Received, Reply, Signal, Value, json};

use crate::fixture::*;

const PASSED_OVER: &str = "weir_kafka_passed_over_keys";

fn by_key(numbers: impl IntoIterator<Item = i32>, key: fn(i32) -> i32) -> BTreeMap<i32, Vec<i32>> {
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    numbers.into_iter().for_each(|n| keys.entry(key(n)).or_default().push(n));
    keys
}

/// Half of the records have key 0.
fn skewed(n: i32) -> i32 {
    if n % 2 == 0 { 0 } else { n % 40 }
}

/// Each is 10 kB, so that a member's look-ahead holds 400.
async fn produce_skewed(it: &Fixture, numbers: Range<i32>) {
    it.produce_keyed(numbers.map(|n| (0, format!("k{}", skewed(n)), format!("{n:010000}")))).await;
}

fn refuse_key_0(request: &Received) -> Reply {
    Reply::status(if request.header("ce-key") == "k0" { 422 } else { 202 })
}

fn keyed(change: Value) -> Value {
    merged(annotations(json!({"weir.dev/ordering": "key"})), change)
}

#[tokio::test]
async fn a_stuck_key_holds_only_itself_in_bounded_memory_also_for_the_next_owner() {
    let it = Fixture::shared(1).await;
    let accepted = it.track_accepted(refuse_key_0);
    produce_skewed(&it, 0..3000).await;
    it.apply("a", keyed(json!({}))).await;
    accepted.wait_count(&it, 1500).await;
    let message = it.not_ready("a", "Stalled", r#"key "k0" in partition 0"#).await;
    assert!(message.ends_with(&format!("weir.dev/skip={}:0=0", it.topic)), "{message}");
    it.wait_metric("a", PASSED_OVER, &[], |keys| keys >= 1.0).await;
    it.wait_metric("a", "weir_kafka_buffer_bytes", &[], |bytes| bytes < 3e6).await;
    assert_eq!(it.committed("a").await, 0);

    it.apply("a", keyed(annotations(json!({"weir.dev/paused": "true"})))).await;
    it.ns.wait_condition(SOURCE, "a", "Paused", "True").await;
    produce_skewed(&it, 3000..3200).await;
    it.apply("a", keyed(json!({}))).await;
    accepted.wait_count(&it, 1600).await;

    // The key's later records come from the second consumer.
    accepted.answer(&it, |request| Reply::status(if number(request) == 0 { 422 } else { 202 }));
    it.apply("a", keyed(annotations(json!({"weir.dev/skip": format!("{}:0=0", it.topic)})))).await;
    it.wait_committed("a", 3200).await;
    assert_eq!(by_key(accepted.all(), skewed), by_key(1..3200, skewed));
    it.ns.wait_event("RecordSkipped", "offset 0").await;
    it.wait_metric("a", PASSED_OVER, &[], |keys| keys == 0.0).await;
    it.ns.wait_ready(SOURCE, "a").await;
}

#[tokio::test]
async fn retention_that_removes_passed_records_is_a_gap() {
    let it = Fixture::shared(1).await;
    let accepted = it.track_accepted(refuse_key_0);
    produce_skewed(&it, 0..1200).await;
    it.apply("a", keyed(json!({}))).await;
    accepted.wait_count(&it, 600).await;
    it.kafka.delete_records(&it.topic, 0, 1000).await;
    accepted.answer(&it, |_| Reply::status(202));
    it.wait_committed("a", 1200).await;
    let stuck = by_key(accepted.all(), skewed).remove(&0).unwrap();
    let first_lost = (0..).step_by(2).find(|n| !stuck.contains(n)).unwrap();
    assert_eq!(stuck, Vec::from_iter((0..first_lost).chain(1000..1200).step_by(2)));
    let source = it.ns.wait_condition(SOURCE, "a", "NoGaps", "False").await;
    assert!(source.condition("NoGaps")["message"].text().contains(&format!("{first_lost} to 999")), "{source}");
}

#[tokio::test]
async fn keys_stay_in_order_through_moves_a_crash_and_a_flapping_sink() {
    let it = Fixture::alone(json!({"scheduler": {"podCapacity": 1}}), 4).await;
    let key: fn(i32) -> i32 = |n| n % 60;
    // Record 0 is stuck. Besides, the sink fails now and then, and in bursts.
    let flapping = |is_stuck: bool| {
        let mut calls = 0;
        move |request: &Received| {
            calls += 1;
            let status = match number(request) {
                0 if is_stuck => 422,
                _ if calls % 300 < 15 => 503,
                _ if calls % 23 == 0 => 500,
                _ => 202,
            };
            Reply::status(status).after(Duration::from_millis(20))
        }
    };
    let accepted = it.track_accepted(flapping(true));
    let delivery = json!({"retry": 1000, "backoffPolicy": "linear", "backoffDelay": "PT0.02S"});
    it.ready("a", keyed(json!({"spec": {"delivery": delivery}}))).await;
    let mut end = 0;
    let mut produce = async |count: i32| {
        it.produce_keyed((end..end + count).map(|n| (n % 4, key(n).to_string(), n.to_string()))).await;
        end += count;
        end
    };
    let free = |end: i32| (0..end).filter(|n| key(*n) != 0).count();

    for consumers in [2, 1] {
        it.ns.patch(SOURCE, "a", json!({"spec": {"consumers": consumers}})).await;
        while it.kafka.members(&it.group_id("a")).await.len() != consumers {
            let end = produce(60).await;
            accepted.wait_count(&it, free(end) - 40).await;
        }
    }
    let moved = produce(600).await;
    accepted.wait_count(&it, free(moved)).await;
    let others = |numbers: Range<i32>| numbers.filter(|n| key(*n) != 0);
    assert_eq!(by_key(accepted.all(), key), by_key(others(0..moved), key));

    // A periodic commit has the progress beyond the stuck record, so a crash does not repeat that.
    let has_progress = async || it.commit_metadata("a", 0).await.contains(&format!(" last={}@", moved / 4 - 1));
    it.ns.wait_until("a commit with progress", has_progress).await;
    let end = produce(1200).await;
    accepted.wait_count(&it, free(moved) + 200).await;
    it.first_dispatcher("a").await.signal(Signal::KILL);
    accepted.answer(&it, flapping(false));
    it.wait_committed("a", end.into()).await;
    let (mut seen, all) = (HashSet::new(), accepted.all());
    assert_eq!(by_key(all.iter().copied().filter(|n| seen.insert(*n)), key), by_key(0..end, key));
    let early = |n: &i32| n % 4 == 0 && *n < moved;
    assert_eq!(all.into_iter().filter(early).count(), (0..moved).filter(early).count());
}

#[tokio::test]
async fn batches_keep_the_order_of_a_key_in_the_data_through_partial_answers_and_halving() {
    let it = Fixture::shared(1).await;
    let (key, dead): (fn(i32) -> i32, _) = (|n| n % 7, it.ns.sink("dead").await);
    let accepted = Accepted::default();
    let (log, mut failed_once) = (accepted.clone(), HashSet::new());
    it.sink.reply_with(move |request| {
        assert_eq!(request.header("content-type"), "application/cloudevents-batch+json");
        let events = request.json();
        let number = |event: &Value| event["data"]["n"].as_i64().unwrap() as i32;
        if events.items().iter().any(|event| number(event) == 100) {
            return Reply::status(400);
        }
        let (mut failed_keys, mut failures) = (HashSet::new(), Vec::new());
        for (event, n) in events.items().iter().map(|event| (event, number(event))) {
            if failed_keys.contains(&key(n)) || (n % 50 == 3 && failed_once.insert(n)) {
                failed_keys.insert(key(n));
                failures.push(json!({"itemIdentifier": event["id"]}));
            } else {
                log.push(n);
            }
        }
        Reply::status(200).body(json!({"batchItemFailures": failures}).to_string())
    });
    // The last has no key.
    let data = |n: i32| json!({"n": n, "customer": (n < 499).then(|| key(n))}).to_string();
    it.produce_with((0..500).map(|n| (0, String::new(), data(n))), &[("content-type", "application/json")]).await;
    let options = json!({"weir.dev/order-by": "/customer", "weir.dev/batch-size": "20", "weir.dev/filter": "knativekafkaoffset <> 8"});
    let delivery = json!({"retry": 5, "backoffDelay": "PT0.01S", "deadLetterSink": {"uri": dead.url()}});
    it.apply("a", keyed(merged(annotations(options), json!({"spec": {"delivery": delivery}})))).await;
    it.wait_committed("a", 500).await;
    let (unkeyed, keyed): (Vec<_>, Vec<_>) = accepted.all().into_iter().partition(|n| *n == 499);
    assert_eq!((unkeyed, by_key(keyed, key)), (vec![499], by_key((0..499).filter(|n| ![8, 100].contains(n)), key)));
    assert_eq!(Vec::from_iter(dead.take().iter().map(|letter| letter.json()["n"].clone())), [100]);
    assert_eq!(it.sink.take().iter().map(|request| request.json().items().len()).max(), Some(20));
    it.wait_metric("a", "weir_kafka_unkeyed_total", &[], |count| count == 1.0).await;
    it.wait_metric("a", "weir_kafka_records_total", &[("outcome", "filtered")], |count| count == 1.0).await;
}
