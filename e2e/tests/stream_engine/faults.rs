//! Functions that fail, replicas that go, and partners that never come.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use axum::{Json as Answer, response::IntoResponse};
use e2e::{Json, Signal, json};
use http::StatusCode;
use streamprocessor_controller::wiring::variable;
use tokio_util::sync::CancellationToken;

use crate::{
    fixture::{Fixture, TASKS, data, event, ids, value, with},
    processes::{self, Function},
    protocol::concatenate,
};

#[tokio::test]
async fn a_function_that_is_late_or_restarts_loses_nothing() {
    let it = Fixture::new(&["in", "total"]).await;
    let engine = it.engine(["in", "", "total"], &[]);
    for count in [1, 2] {
        engine.says("cannot reach the function").await;
        it.send("in", [("k", with(event("e"), "data", json!({"amount": 5})))]).await;
        let mut function = processes::total(&it.path("app"));
        let totals = it.read("total", count).await;
        assert_eq!(data(&value(totals.last().unwrap())), json!({"sum": 5 * count, "count": count}));
        engine.ready().await;
        function.kill().await.unwrap();
    }
}

#[tokio::test]
async fn keys_that_fail_or_hang_are_retried_and_hold_up_no_other() {
    keys_fail_or_hang("1").await;
}

#[tokio::test]
async fn keys_that_fail_or_hang_in_a_pipeline_are_retried_by_themselves() {
    keys_fail_or_hang("8").await;
}

async fn keys_fail_or_hang(pipeline: &str) {
    let it = Fixture::new(&["in", "out"]).await;
    let broken = Arc::new(AtomicBool::new(true));
    let is_broken = broken.clone();
    Function::start(&it.path("app"), move |bundle| {
        let broken = is_broken.load(SeqCst);
        async move {
            match bundle["in"]["id"].text().split('-').next() {
                Some("fails") if broken => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
                Some("busy") if broken => StatusCode::TOO_MANY_REQUESTS.into_response(),
                Some("hangs") if broken => std::future::pending().await,
                _ => concatenate(bundle).await.into_response(),
            }
        }
    });
    let mut engine = it.engine(["in", "out", ""], &[(variable::CALL_TIMEOUT, "PT2S"), (variable::PIPELINE, pipeline)]);
    // More than the engine reads ahead.
    let keys = ["fails", "busy", "hangs", "works"];
    it.send("in", keys.into_iter().flat_map(|key| (0..300).map(move |n| (key, event(&format!("{key}-{n}")))))).await;
    assert!(ids(&it.read("out", 300).await).iter().all(|id| id.starts_with("works")));
    let all_committed = async || Some(it.committed("in").await).filter(|it| *it < 1200).map_or(Ok(()), Err);
    it.ns.eventually("offsets past the failing keys", all_committed).await;
    engine.metric("stalled_keys", &[], |keys| keys == 3.0).await;

    engine.crash_and_restart().await;
    engine.metric("waiting_events", &[], |events| events == 900.0).await;
    engine.metric("stalled_keys", &[], |keys| keys == 3.0).await;
    broken.store(false, SeqCst);
    let results = ids(&it.read("out", 1200).await);
    for key in keys {
        let own = Vec::from_iter(results.iter().filter(|id| id.starts_with(key)).cloned());
        assert_eq!(own, Vec::from_iter((0..300).map(|n| format!("{key}-{n}"))));
    }
}

#[tokio::test]
async fn no_offset_is_committed_without_its_output() {
    let it = Fixture::new(&["in", "out"]).await;
    Function::start(&it.path("app"), concatenate);
    let engine = it.engine(["in", "out", ""], &[]);
    engine.ready().await;
    it.delete("out").await;
    it.send("in", [("k", event("e"))]).await;
    engine.says("out does not exist").await;
    it.create("out", TASKS, &[]).await;
    assert_eq!(ids(&it.read("out", 1).await), ["e"]);
}

#[tokio::test]
async fn state_and_half_a_join_survive_a_restart_and_a_rebalance() {
    let it = Fixture::new(&["a", "b", "out", "state"]).await;
    Function::start(&it.path("app"), async |bundle| {
        let result = concatenate(bundle).await.0["out"].take();
        Answer(json!({"out": result, "state": result}))
    });
    let start = || it.engine(["a,b", "out", "state"], &[]);
    let keys = ["1", "2", "3", "4", "5", "6"];
    let pair = async |round: usize| {
        it.send("b", keys.map(|key| (key, event("b")))).await;
        it.read("out", round * keys.len()).await
    };
    it.send("a", ["x", "y", "z"].into_iter().flat_map(|id| keys.map(|key| (key, event(id))))).await;
    let first = start();
    pair(1).await;
    first.stop().await;
    let second = start();
    pair(2).await;
    let restored = second.metric("restored_records_total", &[], |records| records > 0.0).await;
    let third = start();
    for engine in [&third, &second] {
        engine.metric("tasks", &[], |tasks| (1.0..3.0).contains(&tasks)).await;
    }
    let mut results = ids(&pair(3).await);
    results.sort();
    assert_eq!(results, ["x+b", "y+b+x+b", "z+b+y+b+x+b"].map(|id| [id; 6]).concat());
    // It has kept its copy of the tasks that stayed with it, unless a fault made it start over.
    if second.metric("resets_total", &[], |_| true).await == 0.0 {
        assert_eq!(second.metric("restored_records_total", &[], |_| true).await, restored);
    }
}

#[tokio::test]
async fn a_replica_that_was_frozen_in_a_call_is_fenced() {
    let it = Fixture::new(&["in", "out"]).await;
    let gate = CancellationToken::new();
    let opened = gate.clone();
    let slow = Function::start(&it.path("slow"), move |_| {
        let opened = opened.clone();
        async move { (opened.cancelled().await, Answer(json!({"out": event("stale")}))).1 }
    });
    let socket = it.path("slow").display().to_string();
    let stale = it.engine(["in", "out", ""], &[(variable::SOCKET, &socket), (variable::CALL_TIMEOUT, "PT1H")]);
    it.send("in", [("k", event("fresh"))]).await;
    it.ns.eventually("the call", async || slow.requests().pop().ok_or("none")).await;
    stale.signal(Signal::STOP);
    gate.cancel();

    Function::start(&it.path("app"), concatenate);
    let _successor = it.engine(["in", "out", ""], &[]);
    it.read("out", 1).await;
    stale.signal(Signal::CONT);
    stale.metric("resets_total", &[], |resets| resets > 0.0).await;
    stale.ready().await;
    assert_eq!(ids(&it.read("out", 1).await), ["fresh"]);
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
    let events = |name| (0..300).map(move |n| (n.to_string(), event(&format!("{name}{n}"))));
    it.send("a", events("a")).await;
    engine.says("-a are at their limit of 10000 bytes").await;
    engine.metric("waiting_bytes", &[], |bytes| (10_000.0..10_200.0).contains(&bytes)).await;
    it.send("b", events("b")).await;
    let (mut results, mut expected) =
        (ids(&it.read("out", 300).await), Vec::from_iter((0..300).map(|n| format!("a{n}+b{n}"))));
    [&mut results, &mut expected].into_iter().for_each(|ids| ids.sort());
    assert_eq!(results, expected);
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
    let events = |name| (0..600).map(move |n| (n.to_string(), event(&format!("{name}{n}"))));
    it.send("a", events("a")).await;
    let mut engine = it.engine(["a,b", "out", ""], &[(variable::MAX_WAITING_BYTES, "20000")]);
    engine.says("-a are at their limit of 10000 bytes").await;
    engine.metric("waiting_bytes", &[], |bytes| (10_000.0..10_200.0).contains(&bytes)).await;
    engine.metric("lag_records", &[], |records| records > 400.0).await;
    it.send("b", events("b").take(300)).await;
    it.read("out", 300).await;
    engine.crash_and_restart().await;
    it.send("b", events("b").skip(300)).await;
    let (mut results, mut expected) =
        (ids(&it.read("out", 600).await), Vec::from_iter((0..600).map(|n| format!("a{n}+b{n}"))));
    [&mut results, &mut expected].into_iter().for_each(|ids| ids.sort());
    assert_eq!(results, expected);
    engine.ready().await;
}
