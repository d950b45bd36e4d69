//! Every record is counted while members move and processes die.

use std::{
    collections::{HashMap, HashSet},
    iter::repeat_n,
    ops::Range,
    time::Duration,
};

use e2e::{Json, Reply, Signal, Value, json};
use futures::future::join_all;

use crate::fixture::*;

/// Light enough for a busy machine to keep up with two of them.
fn load(it: &Fixture, first: i32) -> Load {
    it.load_in_batches(first, 4)
}

async fn scale(it: &Fixture, consumers: usize) {
    it.ns.patch(SOURCE, "a", json!({"spec": {"consumers": consumers}})).await;
    it.ns.wait_for(SOURCE, "a", |source: &Value| source["status"]["consumers"] == consumers).await;
    let settled = async || match it.kafka.members(&it.group_id("a")).await.len() {
        members if members == consumers => Ok(()),
        members => Err(members),
    };
    it.ns.eventually("as many members", settled).await;
    it.flowing().await;
}

/// Each of `numbers` arrives. It may come again, but if `ordered`, none comes before an earlier one of its partition.
async fn receive_all(it: &Fixture, ordered: bool, numbers: Range<i32>) {
    let mut seen = HashSet::new();
    let firsts = it.receive(numbers.clone()).await.into_iter().filter(|n| numbers.contains(n) && seen.insert(*n));
    if ordered {
        assert_eq!(it.by_partition(firsts), it.by_partition(numbers));
    }
}

/// How often the sink of the unordered source refuses a record, so that each move finds some waiting for a retry.
fn refusals(n: i32) -> usize {
    if n % 41 == 0 { 10 } else { 0 }
}

#[tokio::test]
async fn nothing_is_lost_and_a_graceful_move_repeats_nothing() {
    let ordered = Fixture::alone(json!({"scheduler": {"podCapacity": 1, "shrinkAfterSeconds": 2}}), 6).await;
    let unordered = Fixture::on(ordered.release.clone(), ordered.kafka.clone(), 6).await;
    let (both, system, kafka) = ([&ordered, &unordered], ordered.release.namespace(), &ordered.kafka);
    let flowing = async || _ = join_all(both.map(Fixture::flowing)).await;
    // So that there are always requests under way.
    let slowly = |status| Reply::status(status).after(Duration::from_millis(20));
    ordered.sink.reply(slowly(202));
    let mut attempts = HashMap::<i32, usize>::new();
    unordered.sink.reply_with(move |request| {
        let attempts = attempts.entry(number(request)).or_default();
        *attempts += 1;
        slowly(if *attempts > refusals(number(request)) { 202 } else { 503 })
    });
    let delivery = json!({"retry": 1000, "backoffPolicy": "linear", "backoffDelay": "PT0.05S"});
    ordered.ready("a", json!({"spec": {"delivery": delivery}})).await;
    unordered.ready("a", json!({"spec": {"delivery": delivery, "ordering": "unordered"}})).await;

    let loads = both.map(|it| load(it, 0));
    for consumers in [3, 1, 2] {
        join_all(both.map(|it| scale(it, consumers))).await;
    }
    let replace_pod = async |it: &Fixture| {
        let pod = system.get("pod", it.first_dispatcher("a").await.name()).await;
        system.delete("pod", pod.name()).await;
        system.wait_replaced("pod", &pod).await;
        scale(it, 2).await;
    };
    join_all(both.map(replace_pod)).await;
    let starts = join_all(loads.map(Load::stop)).await;
    ordered.receive_exactly(0..starts[0]).await;
    unordered.wait_committed("a", starts[1].into()).await;
    let mut seen = unordered.receive(0..starts[1]).await;
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter((0..starts[1]).flat_map(|n| repeat_n(n, refusals(n) + 1))));
    unordered.sink.reply(slowly(202));

    let crash = async |it: &Fixture, is_ordered: bool, start: i32| {
        let load = load(it, start);
        it.flowing().await;
        it.first_dispatcher("a").await.signal(Signal::KILL);
        it.flowing().await;
        let end = load.stop().await;
        receive_all(it, is_ordered, start..end).await;
        it.wait_committed("a", end.into()).await;
        end
    };
    let starts = join_all([crash(&ordered, true, starts[0]), crash(&unordered, false, starts[1])]).await;

    let loads = [load(&ordered, starts[0]), load(&unordered, starts[1])];
    let lose_sink = async |it: &Fixture| {
        it.flowing().await;
        it.sink.down().await;
        it.not_ready("a", "SinkUnavailable", "could not be reached").await;
        it.sink.up().await;
        it.flowing().await;
    };
    join_all(both.map(lose_sink)).await;
    kafka.kill().await;
    join_all(both.map(|it| it.not_ready("a", "ConsumerBinding", "Kafka"))).await;
    kafka.resume().await;
    join_all(both.map(|it| it.ns.wait_ready(SOURCE, "a"))).await;
    flowing().await;
    system.cluster().stop_api_server().await;
    flowing().await;
    let ends = join_all(loads.map(Load::stop)).await;
    receive_all(&ordered, true, starts[0]..ends[0]).await;
    receive_all(&unordered, false, starts[1]..ends[1]).await;
}
