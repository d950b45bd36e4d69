//! Functions that fail, and replicas and brokers that go.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use axum::{Json as Answer, response::IntoResponse};
use e2e::{Cluster, Json, Kafka, Signal, json};
use http::StatusCode;
use streamprocessor_controller::{engine::report::KEYS_FLOWING, wiring::variable};
use tokio_util::sync::CancellationToken;

use crate::{
    fixture::{Fixture, TASKS, data, event, ids, sale, value, with},
    processes::{self, Function},
    protocol::concatenate,
};

#[tokio::test]
async fn a_function_that_is_late_or_restarts_loses_nothing() {
    let it = Fixture::new(&["in", "total"]).await;
    let engine = it.engine(["in", "", "total"], &[]);
    for count in [1, 2] {
        engine.says("cannot reach the function").await;
        it.send("in", [("k", sale(count, 5))]).await;
        let mut function = processes::total(&it.path("app"));
        let totals = it.read("total", count).await;
        assert_eq!(data(&value(totals.last().unwrap())), json!({"sum": 5 * count, "count": count}));
        engine.ready().await;
        function.kill().await.unwrap();
    }
}

#[tokio::test]
async fn keys_that_fail_or_hang_are_retried_and_hold_up_no_other() {
    let it = Fixture::new(&["in", "out"]).await;
    let broken = Arc::new(AtomicBool::new(true));
    let is_broken = broken.clone();
    Function::start(&it.path("app"), move |bundle| {
        let broken = is_broken.load(SeqCst);
        async move {
            match bundle["in"]["id"].text().split('-').next() {
                Some("fails") if broken => (StatusCode::FOUND, "log in first").into_response(),
                Some("busy") if broken => (StatusCode::TOO_MANY_REQUESTS, "log in first").into_response(),
                Some("hangs") if broken => std::future::pending().await,
                _ => concatenate(bundle).await.into_response(),
            }
        }
    });
    let mut engine = it.engine(["in", "out", ""], &[(variable::CALL_TIMEOUT, "PT2S")]);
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
    engine.reports(KEYS_FLOWING, ": log in first").await;
    broken.store(false, SeqCst);
    let results = ids(&it.read("out", 1200).await);
    for key in keys {
        let own = Vec::from_iter(results.iter().filter(|id| id.starts_with(key)).cloned());
        assert_eq!(own, Vec::from_iter((0..300).map(|n| format!("{key}-{n}"))));
    }
}

#[tokio::test]
async fn large_answers_take_turns() {
    let it = Fixture::new(&["in"]).await;
    let all = Arc::new(tokio::sync::Barrier::new(64));
    // Space is the cheapest to parse.
    let answer = bytes::Bytes::from(" ".repeat(8 << 20));
    Function::start(&it.path("app"), move |_| {
        let (all, answer) = (all.clone(), answer.clone());
        async move { (all.wait().await, answer).1 }
    });
    let engine = it.engine(["in", "", ""], &[(variable::CALL_TIMEOUT, "PT1H")]);
    engine.ready().await;
    let idle = engine.peak_memory_mib();
    it.send("in", (0..64).map(|n| (n.to_string(), event("e")))).await;
    engine.metric("processed_total", &[], |events| events == 64.0).await;
    println!("peak memory: {idle} MiB idle, then {}", engine.peak_memory_mib());
    assert!(engine.peak_memory_mib() < idle + 80);
}

#[tokio::test]
async fn a_bootstrap_server_that_is_down_does_not_restart_a_restore() {
    let it = Fixture::new(&["in", "total"]).await;
    let (_function, engine) = (processes::total(&it.path("app")), it.engine(["in", "", "total"], &[]));
    it.send("in", [("k", sale(1, 5))]).await;
    it.total(1).await;
    engine.stop().await;
    // It has the port, and refuses connections as it does not listen.
    let down = tokio::net::TcpSocket::new_v4().unwrap();
    down.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let servers = format!("{},{}", down.local_addr().unwrap(), it.kafka.local_address());
    for count in 2..5 {
        let engine = it.engine(["in", "", "total"], &[(variable::BROKERS, &servers)]);
        it.send("in", [("k", sale(count, 5))]).await;
        assert_eq!(it.total(count).await, 5 * count as i64);
        assert!(!engine.log().contains("cannot read the changelog"));
        engine.stop().await;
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

/// The producer then waits for the group's coordinator on a connection that it has given up.
#[tokio::test]
async fn the_first_commit_after_a_restart_of_the_broker_does_not_hang() {
    let it = Fixture::on(Kafka::start(&Cluster::shared().await.namespace().await).await).await;
    it.create_internal("app").await;
    for topic in ["in", "out"] {
        it.create(topic, TASKS, &[]).await;
    }
    Function::start(&it.path("app"), concatenate);
    let _engine = it.engine(["in", "out", ""], &[]);
    it.send("in", [("k", event("before"))]).await;
    it.read("out", 1).await;
    it.kafka.kill().await;
    it.kafka.resume().await;
    it.send("in", [("k", event("after"))]).await;
    assert_eq!(ids(&it.read("out", 2).await), ["before", "after"]);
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
        it.send("b", keys.map(|key| (key, with(event("b"), "round", round)))).await;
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
