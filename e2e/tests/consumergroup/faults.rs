//! Every record is counted while members move and processes die.

use std::time::Duration;

use e2e::{Json, Reply, Signal, Value, json};

use crate::fixture::*;

async fn scale(it: &Fixture, consumers: usize) {
    it.ns.patch(SOURCE, "a", json!({"spec": {"consumers": consumers}})).await;
    it.ns.wait_for(SOURCE, "a", |source: &Value| source["status"]["consumers"] == consumers).await;
    let settled =
        async || Some(it.kafka.members(&it.group_id("a")).await.len()).filter(|n| *n != consumers).map_or(Ok(()), Err);
    it.ns.eventually("as many members", settled).await;
    it.flowing().await;
}

/// Records may come again, but none before all earlier ones of its partition.
async fn receive_in_order(it: &Fixture, numbers: std::ops::Range<i32>) {
    let mut seen = std::collections::HashSet::new();
    let firsts = it.receive(numbers.clone()).await.into_iter().filter(|n| numbers.contains(n) && seen.insert(*n));
    assert_eq!(it.by_partition(firsts), it.by_partition(numbers));
}

#[tokio::test]
async fn nothing_is_lost_and_a_graceful_move_repeats_nothing() {
    let it = Fixture::alone(json!({"scheduler": {"podCapacity": 1, "shrinkAfterSeconds": 2}}), 6).await;
    let system = it.release.namespace();
    // So that there are always requests under way.
    it.sink.reply(Reply::status(202).after(Duration::from_millis(20)));
    let delivery = json!({"retry": 1000, "backoffPolicy": "linear", "backoffDelay": "PT0.05S"});
    it.ready("a", json!({"spec": {"delivery": delivery}})).await;

    let load = it.load(0);
    for consumers in [3, 1, 2] {
        scale(&it, consumers).await;
    }
    let pod = system.get("pod", it.dispatcher(0).name()).await;
    system.delete("pod", pod.name()).await;
    system.wait_for("pod", pod.name(), |new| new["metadata"]["uid"] != pod["metadata"]["uid"]).await;
    scale(&it, 2).await;
    let start = load.stop().await;
    it.receive_exactly(0..start).await;

    let load = it.load(start);
    it.flowing().await;
    it.dispatcher(1).signal(Signal::KILL);
    it.flowing().await;
    let end = load.stop().await;
    receive_in_order(&it, start..end).await;
    it.wait_committed("a", end.into()).await;

    let (start, load) = (end, it.load(end));
    it.flowing().await;
    it.sink.down().await;
    it.wait_metric("a", "weir_kafka_retries_total", &[], |retries| retries > 5.0).await;
    it.sink.up().await;
    it.flowing().await;
    it.kafka.kill().await;
    it.not_ready("a", "ConsumerBinding", "Kafka").await;
    it.kafka.resume().await;
    it.ns.wait_ready(SOURCE, "a").await;
    it.flowing().await;
    it.ns.cluster().stop_api_server().await;
    it.flowing().await;
    let end = load.stop().await;
    receive_in_order(&it, start..end).await;
}
