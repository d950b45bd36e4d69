//! Timers, timeouts and expiring state.

use axum::Json as Answer;
use e2e::{Json, Value, json};
use streamprocessor_controller::wiring::variable;

use crate::{
    fixture::{Fixture, TASKS, event, ids, key, value, with},
    processes::Function,
    protocol::concatenate,
};

#[tokio::test]
async fn after_downtime_a_timer_fires_once_and_only_if_nothing_in_the_backlog_cancels_it() {
    let it = Fixture::new(&["out", "state"]).await;
    // Every event goes through the repartition topic, and most to another replica.
    it.create("in", TASKS + 1, &[]).await;
    let due = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(1);
    Function::batched(&it.path("app"), move |bundle| {
        Some(match bundle["in"]["id"].as_str() {
            Some("order") => json!({"@timers": {"unpaid": due}}),
            Some("payment") => json!({"@timers": {"unpaid": null}}),
            Some(_) => json!({}),
            None => json!({"out": event(bundle["@timer"]["subject"].text())}),
        })
    });
    let of =
        |id: &str, order: usize| ("shop", json!({"id": id, "source": "/s", "type": "t", "data": {"order": order}}));
    it.send("in", (0..100).map(|order| of("order", order))).await;
    it.send("in", (0..3000).map(|order| of("other", order))).await;
    it.send("in", (0..100).filter(|order| order % 10 > 0).map(|order| of("payment", order))).await;
    it.ns.wait_until("the timers' time", async || jiff::Timestamp::now() > due).await;

    let mut engines = [(); 2].map(|()| it.engine(["in:in:/order", "out", "state"], &[]));
    it.read("out", 10).await;
    engines[0].crash_and_restart().await;
    for engine in &engines {
        engine.metric("tasks", &[], |tasks| tasks > 0.0).await;
        engine.metric("timers", &[], |timers| timers == 0.0).await;
    }
    let mut alerts = ids(&it.read("out", 10).await);
    alerts.sort();
    assert_eq!(alerts, Vec::from_iter((0..10).map(|n| (n * 10).to_string())));
}

#[tokio::test]
async fn state_that_was_stored_without_a_limit_expires_by_its_age() {
    let it = Fixture::new(&["in", "state"]).await;
    Function::start(&it.path("app"), async |bundle| {
        Answer(json!({"state": with(event("s"), "before", bundle["state"]["id"].clone())}))
    });
    let engine = it.engine(["in", "", "state"], &[]);
    it.send("in", [("k", event("1"))]).await;
    it.read("state", 1).await;
    engine.stop().await;

    let engine = it.engine(["in", "", "state"], &[(variable::STATE_TTL, "PT1S")]);
    engine.metric("expired_states_total", &[], |states| states == 1.0).await;
    it.send("in", [("k", event("2"))]).await;
    let records = it.read("state", 4).await;
    let states = Vec::from_iter(records.iter().map(|record| (key(record), value(record))));
    let new = event("s");
    assert_eq!(states, [("k", new.clone()), ("k", Value::Null), ("k", new), ("k", Value::Null)]);
}

#[tokio::test]
async fn a_join_that_waited_in_vain_calls_with_what_has_come() {
    let it = Fixture::new(&["a", "b", "out"]).await;
    Function::start(&it.path("app"), concatenate);
    it.send("a", [("paid", event("a1")), ("unpaid", event("a2"))]).await;
    it.send("b", [("paid", event("b1"))]).await;
    let engine = it.engine(["a,b", "out", ""], &[(variable::JOIN_TIMEOUT, "PT3S"), (variable::ON_TIMEOUT, "Call")]);
    let mut results = ids(&it.read("out", 2).await);
    results.sort();
    assert_eq!(results, ["a1+b1", "a2"]);
    engine.metric("waiting_events", &[], |events| events == 0.0).await;
}
