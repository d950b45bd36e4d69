//! Batched calls, and keys that hang.

use axum::response::IntoResponse;
use e2e::{Json, json};
use streamprocessor_controller::wiring::variable;

use crate::{
    fixture::{Fixture, event, ids, key, with},
    processes::Function,
    protocol::concatenate,
};

#[tokio::test]
async fn batches_keep_each_keys_order_and_lose_only_the_bad_event() {
    let it = Fixture::new(&["in", "out"]).await;
    let function = Function::batched(&it.path("app"), |bundle| {
        (bundle["in"]["id"] != "1234").then(|| json!({"out": event(bundle["in"]["id"].text())}))
    });
    // Half are for one key, and some are so large that a batch takes few of them.
    let key_of = |n: usize| if n.is_multiple_of(2) { "hot".to_owned() } else { (n % 100).to_string() };
    let filler = |n: usize| "x".repeat(if n.is_multiple_of(250) { 400_000 } else { 0 });
    it.send("in", (0..3000).map(|n| (key_of(n), with(event(&n.to_string()), "data", filler(n))))).await;
    let _engine = it.engine(["in", "out", ""], &[(variable::MAX_ATTEMPTS, "2")]);

    let mut results = it.read("out", 2999).await;
    results.sort_by_key(|record| key(record).to_owned());
    let mut expected = Vec::from_iter((0..3000).filter(|n| *n != 1234));
    expected.sort_by_key(|n| key_of(*n));
    assert_eq!(ids(&results), Vec::from_iter(expected.iter().map(usize::to_string)));
    assert_eq!(ids(&it.read("app__dead-letters", 1).await), ["1234"]);
    let requests = function.requests();
    assert!(requests.len() < 600, "{} requests", requests.len());
    assert!(requests.iter().any(|(headers, _)| headers["content-type"] == "application/cloudevents-bundle-batch+json"));
}

#[tokio::test]
async fn more_hanging_keys_than_calls_hold_up_no_other_key() {
    let it = Fixture::new(&["in", "out"]).await;
    // It hangs for any request with such a key, and leaves the calls of other batches unanswered.
    Function::start(&it.path("app"), async |body| match body.to_string().contains("hangs") {
        true => std::future::pending().await,
        false if body.is_array() => "{}".into_response(),
        false => ([("weir-batch", "100")], concatenate(body).await).into_response(),
    });
    let engine = it.engine(["in", "out", ""], &[(variable::CALL_TIMEOUT, "PT1H")]);
    it.send("in", [("first", event("works"))]).await;
    it.read("out", 1).await;
    it.send("in", (0..300).map(|n| (n.to_string(), event(if n < 150 { "hangs" } else { "works" })))).await;
    assert_eq!(it.read("out", 151).await.len(), 151);
    engine.metric("stalled_keys", &[], |keys| keys == 150.0).await;
}
