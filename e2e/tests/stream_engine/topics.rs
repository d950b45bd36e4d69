//! Internal topics and settings that the engine must not run on.

use std::fs;

use e2e::json;
use kafka::rdkafka::consumer::{BaseConsumer, Consumer};
use streamprocessor_controller::wiring::{self, variable};

use crate::{
    fixture::{Fixture, PATIENCE, TASKS, event, with},
    processes,
};

const BINDINGS: [&str; 3] = ["in:in:id", "", "total"];

/// A processor that has state, and no engine any more.
async fn with_state() -> (Fixture, tokio::process::Child) {
    let it = Fixture::new(&["in", "total"]).await;
    let (function, engine) = (processes::total(&it.path("app")), it.engine(BINDINGS, &[]));
    it.send("in", [("k", with(event("e"), "data", json!({"amount": 5})))]).await;
    it.read("total", 1).await;
    engine.stop().await;
    (it, function)
}

#[tokio::test]
async fn a_changelog_that_was_replaced_is_refused() {
    let (it, _function) = with_state().await;
    it.delete("app__changelog").await;
    let engine = it.engine(BINDINGS, &[]);
    engine.says("app__changelog does not exist").await;
    it.create("app__changelog", TASKS, &wiring::CHANGELOG_SETTINGS).await;
    engine.fails_with("has lost state that the group's offsets rely on").await;
}

#[tokio::test]
async fn internal_topics_that_have_not_grown_to_a_multiple_are_refused() {
    let (it, _function) = with_state().await;
    it.kafka.grow_topic(&it.name("app__changelog"), TASKS + 1).await;
    it.engine(BINDINGS, &[]).says("they must be equal").await;
    it.kafka.grow_topic(&it.name("app__repartition"), TASKS + 1).await;
    it.engine(BINDINGS, &[]).fails_with("had 3 partitions and has 4").await;
}

#[tokio::test]
async fn without_both_internal_topics_it_starts_over_where_it_stopped() {
    let (it, _function) = with_state().await;
    for topic in ["app__changelog", "app__repartition", "app__dead-letters"] {
        it.delete(topic).await;
    }
    it.create_internal("app").await;
    let _engine = it.engine(BINDINGS, &[]);
    it.send("in", [("k", with(event("e"), "data", json!({"amount": 1})))]).await;
    assert_eq!(it.total(2).await, 1);
}

#[tokio::test]
async fn bad_settings_end_the_engine_with_their_cause() {
    let it = Fixture::new(&["in", "total", "lossy__changelog", "lossy__repartition", "lossy__dead-letters"]).await;
    let secret = it.path("secret");
    fs::create_dir(&secret).unwrap();
    fs::write(secret.join("protocol"), "SASL_SSL").unwrap();
    for (name, value, cause) in [
        (variable::APP_ID, &*it.name("lossy"), "retention would erase the state"),
        (variable::INPUTS, "a,a", "repeats the Stream"),
        (variable::JOIN_TIMEOUT, "5m", "not an ISO 8601 duration"),
        (variable::DEDUPLICATE, "other=off", "names a Stream that is no input"),
        (variable::CONCURRENCY, "0", "--concurrency"),
        (variable::DEAD_LETTER_STREAM, &it.name("in"), "would go round for ever"),
        (variable::SECRET_DIR, secret.to_str().unwrap(), "SASL needs a user and a password"),
    ] {
        it.engine(BINDINGS, &[(name, value)]).fails_with(cause).await;
    }
}

#[tokio::test]
async fn what_was_forwarded_is_deleted_once_it_is_processed() {
    let it = Fixture::new(&["total"]).await;
    it.create("in", 1, &[]).await;
    let (_function, engine) = (processes::total(&it.path("app")), it.engine(BINDINGS, &[]));
    it.send("in", [("k", with(event("e"), "data", json!({"amount": 5})))]).await;
    engine.metric("forwarded_total", &[], |events| events == 1.0).await;
    let (client, topic) = (it.kafka.client::<BaseConsumer>(&[]), it.name("app__repartition"));
    let start = |partition| client.fetch_watermarks(&topic, partition, PATIENCE).map_or(0, |(start, _)| start);
    it.ns.eventually("the purge", async || (0..TASKS).find(|it| start(*it) > 0).ok_or("none")).await;
    engine.metric("lag_records", &[], |lag| lag == 0.0).await;
}
