//! Events whose partners come late, or never.

use std::{ops::Range, time::Duration};

use e2e::Value;
use streamprocessor_controller::wiring::variable;
use tokio::time::sleep;

use crate::{
    fixture::{Fixture, TASKS, event, ids, with},
    processes::Function,
    protocol::concatenate,
};

/// Each has its number as its key.
fn events(input: &str, numbers: Range<usize>) -> impl Iterator<Item = (String, Value)> {
    numbers.map(move |n| (n.to_string(), event(&format!("{input}{n}"))))
}

/// Each of the first `count` [`events`] of `a` has met that of `b`, once.
async fn assert_joined(it: &Fixture, count: usize) {
    let mut results = ids(&it.read("out", count).await);
    let mut expected = Vec::from_iter((0..count).map(|n| format!("a{n}+b{n}")));
    results.sort();
    expected.sort();
    assert_eq!(results, expected);
}

#[tokio::test]
async fn an_event_without_a_partner_expires_under_its_join_key() {
    let it = Fixture::new(&["a", "b", "out", "dead"]).await;
    Function::start(&it.path("app"), concatenate);
    let (bindings, dead) = (["a:a:cart,b", "out", ""], it.name("dead"));
    let engine = it.engine(bindings, &[(variable::JOIN_TIMEOUT, "PT0.5S"), (variable::DEAD_LETTER_STREAM, &dead)]);
    it.send("a", [("other", with(event("old"), "cart", "c"))]).await;
    assert_eq!(ids(&it.read("dead", 1).await), ["old"]);
    engine.metric("discarded_total", &[("reason", "expired")], |events| events == 1.0).await;
    engine.stop().await;

    let _engine = it.engine(bindings, &[]);
    it.send("b", [("c", event("b"))]).await;
    it.send("a", [("other", with(event("new"), "cart", "c"))]).await;
    assert_eq!(ids(&it.read("out", 1).await), ["new+b"]);
}

#[tokio::test]
async fn at_the_waiting_limit_the_awaited_input_goes_on() {
    let it = Fixture::new(&["a", "b", "out"]).await;
    Function::start(&it.path("app"), concatenate);
    let engine = it.engine(["a,b", "out", ""], &[(variable::MAX_WAITING_BYTES, "20000")]);
    it.send("a", events("a", 0..300)).await;
    engine.says("-a are at their limit of 10000 bytes").await;
    engine.metric("waiting_bytes", &[], |bytes| (10_000.0..10_200.0).contains(&bytes)).await;
    it.send("b", events("b", 0..300)).await;
    assert_joined(&it, 300).await;
    engine.ready().await;
}

#[tokio::test]
async fn forwarded_events_past_the_limit_shut_out_no_partner() {
    let it = Fixture::new(&["out"]).await;
    // With one partition, all of their events go through the repartition topic.
    for topic in ["a", "b"] {
        it.create(topic, 1, &[]).await;
    }
    Function::start(&it.path("app"), concatenate);
    it.send("a", events("a", 0..600)).await;
    let mut engine = it.engine(["a,b", "out", ""], &[(variable::MAX_WAITING_BYTES, "20000")]);
    engine.says("-a are at their limit of 10000 bytes").await;
    engine.metric("waiting_bytes", &[], |bytes| (10_000.0..10_200.0).contains(&bytes)).await;
    engine.metric("lag_records", &[], |records| records > 400.0).await;
    it.send("b", events("b", 0..300)).await;
    it.read("out", 300).await;
    engine.crash_and_restart().await;
    it.send("b", events("b", 300..600)).await;
    assert_joined(&it, 600).await;
    engine.ready().await;
}

#[tokio::test]
async fn replicas_that_are_all_at_the_limit_join_everything() {
    let it = Fixture::new(&["out"]).await;
    // With another number of partitions than there are tasks, each replica forwards to the others.
    for topic in ["a", "b"] {
        it.create(topic, TASKS + 1, &[]).await;
    }
    Function::start(&it.path("app"), concatenate);
    let engines =
        [(); TASKS as usize].map(|()| it.engine(["a,b", "out", ""], &[(variable::MAX_WAITING_BYTES, "120000")]));
    for engine in &engines {
        engine.metric("tasks", &[], |tasks| tasks == 1.0).await;
    }
    // Forwarding mixes the order, so all of `b` may have to wait. It fits, and only the large events of `a` do not.
    it.send("a", events("a", 0..900).map(|(key, event)| (key, with(event, "data", "x".repeat(1000))))).await;
    for engine in &engines {
        engine.says("-a are at their limit of 60000 bytes").await;
    }
    it.send("b", events("b", 0..900)).await;
    assert_joined(&it, 900).await;
}

#[tokio::test]
async fn no_event_expires_while_its_partner_is_still_to_be_read() {
    let it = Fixture::new(&["a", "b", "out"]).await;
    // All calls together take four times the timeout, and the engine reads only a quarter of them ahead.
    Function::start(&it.path("app"), async |bundle| {
        sleep(Duration::from_millis(20)).await;
        concatenate(bundle).await
    });
    for input in ["a", "b"] {
        it.send(input, events(input, 0..1000)).await;
    }
    let _engine = it.engine(["a,b", "out", ""], &[(variable::JOIN_TIMEOUT, "PT5S"), (variable::CONCURRENCY, "1")]);
    assert_joined(&it, 1000).await;
}
