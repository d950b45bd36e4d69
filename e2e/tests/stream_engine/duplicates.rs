//! Senders that try again.

use streamprocessor_controller::{engine::report::WINDOW_COMPLETE, wiring::variable};

use crate::{
    fixture::{Fixture, TASKS, event, ids, sale, with},
    processes::{self, Function},
    protocol::concatenate,
};

#[tokio::test]
async fn a_retry_counts_once_after_a_crash_and_through_the_repartition_topic() {
    let it = Fixture::new(&["in", "total"]).await;
    let _function = processes::total(&it.path("app"));
    let mut engine = it.engine(["in:in:source", "", "total"], &[]);
    // Under its id, as an Inbound writes it.
    let send = async |count, trace: &str| {
        it.send("in", (0..count).map(|n: usize| (n.to_string(), with(sale(n, 1), "traceparent", trace)))).await
    };
    send(20, "first").await;
    it.total(20).await;
    engine.crash_and_restart().await;
    send(30, "second").await;
    engine.metric("duplicates_total", &[], |events| events == 20.0).await;
    assert_eq!(it.total(30).await, 30);
    // An id that is used again for something else.
    it.send("in", [("0", sale(0, 5))]).await;
    assert_eq!(it.total(31).await, 35);
}

#[tokio::test]
async fn a_stateless_processor_removes_retries_and_the_next_one_takes_all_that_it_returns() {
    let it = Fixture::new(&["in", "same", "out"]).await;
    it.create_internal("next").await;
    Function::start(&it.path("app"), async |_| e2e::json!({"same": event("same")}).to_string());
    Function::start(&it.path("next"), concatenate);
    let (next, socket) = (it.name("next"), it.path("next").display().to_string());
    let _next = it.engine(["same", "out", ""], &[(variable::APP_ID, &next), (variable::SOCKET, &socket)]);
    let first = it.engine(["in", "same", ""], &[(variable::REMEMBERED_EVENTS, "2")]);
    it.send("in", ["a", "a", "b", "a", "c"].map(|id| ("k", event(id)))).await;
    first.metric("duplicates_total", &[], |events| events == 2.0).await;
    assert_eq!(ids(&it.read("out", 3).await), ["same"; 3]);
    first.reports(WINDOW_COMPLETE, "remembers 2 events").await;
}

#[tokio::test]
async fn offsets_set_back_by_hand_replay_only_for_a_processor_without_state() {
    for (state, expected) in [("", &["a", "a", "b"][..]), ("state", &["a", "b"])] {
        let it = Fixture::new(&["in", "out", "state"]).await;
        Function::start(&it.path("app"), concatenate);
        // With state, the position alone must prevent it.
        let setting = format!("{}={}", it.name("in"), if state.is_empty() { "P1D" } else { "off" });
        let start = || it.engine(["in", "out", state], &[(variable::DEDUPLICATE, &setting)]);
        let engine = start();
        it.send("in", [("k", event("a"))]).await;
        it.read("out", 1).await;
        engine.stop().await;
        for partition in 0..TASKS {
            it.kafka.commit(&it.name("app"), &it.name("in"), partition, 0).await;
        }
        let _engine = start();
        it.send("in", [("k", event("b"))]).await;
        assert_eq!(ids(&it.read("out", expected.len()).await), expected);
    }
}
