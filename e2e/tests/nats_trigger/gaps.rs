//! What a stream loses before it is read is counted and named, and nothing else is.

use std::time::Duration;

use e2e::{Json, Reply, Value, json};

use crate::fixture::*;

async fn purge(t: &Fixture) {
    t.api(&format!("STREAM.PURGE.{}", t.name()), Value::Null).await;
}

#[tokio::test]
async fn retention_that_passes_a_slow_target_is_counted_exactly() {
    let t = Fixture::new().await;
    let sink = t.sink("sink").await;
    sink.reply(Reply::status(200).after(Duration::from_millis(200)));
    let stream = t.stream_with("t", json!({"max_msgs": 10})).await;
    t.ready_trigger("t", json!({"sink": to(&sink), "jetStream": {"stream": stream}})).await;
    t.store("t", 0..100).await;
    t.wait_all(&sink, 90..100).await;
    t.wait_metric("t", "messages_lost_total", 100 - sink.count()).await;
    t.wait_gap(&format!("stream {stream} deleted events before they were read")).await;
    t.wait_event("EventsLost", "").await;
    t.wait_ready(TRIGGER, "t").await;
}

#[tokio::test]
async fn what_is_removed_from_the_middle_of_a_stream_is_counted() {
    let t = Fixture::new().await;
    let sink = t.sink("sink").await;
    sink.reply(Reply::status(200).after(Duration::from_millis(200)));
    let stream = t.stream_with(">", json!({"max_msgs_per_subject": 2})).await;
    t.ready_trigger("t", json!({"topic": ">", "sink": to(&sink), "jetStream": {"stream": stream}})).await;
    t.store("kept", 0..1).await;
    t.store("replaced", 1..50).await;
    t.store("kept", 50..51).await;
    t.wait_all(&sink, 50..51).await;
    t.wait_metric("t", "messages_lost_total", 51 - sink.count()).await;
    t.wait_gap(&format!("stream {stream} deleted events before they were read")).await;
}

#[tokio::test]
async fn a_purge_of_refused_messages_and_a_stream_made_again_are_named() {
    let t = Fixture::new().await;
    let sink = t.sink("sink").await;
    let stream = t.stream_with("t", json!({})).await;
    t.ready_trigger("t", json!({"sink": to(&sink), "onOutage": "Fail", "jetStream": {"stream": stream}})).await;
    sink.reply_with(|event| Reply::status(if event.text().len() == 1 { 200 } else { 401 }));
    t.store("t", 0..30).await;
    t.wait_all(&sink, 0..30).await;
    purge(&t).await;
    t.wait_metric("t", "messages_lost_total", 20).await;
    // The first may be in a call again at the purge, and is then named by itself.
    t.wait_gap("deleted events before they were read: 11 ").await;

    sink.reply(Reply::status(200));
    t.api(&format!("STREAM.DELETE.{stream}"), Value::Null).await;
    t.stream_with("t", json!({})).await;
    t.store("t", 100..160).await;
    t.wait_all(&sink, 100..160).await;
    t.wait_gap("was made again, and is read from its start: whatever it had from 31 on").await;
    assert_eq!(t.metric("t", "gaps_total", &[("cause", "recreated")]).await, 1);
}

#[tokio::test]
async fn only_what_the_topic_matches_counts_as_lost() {
    let t = Fixture::new().await;
    let sink = t.sink("sink").await;
    t.ready_trigger("t", json!({"sink": to(&sink), "jetStream": {"stream": t.stream().await}})).await;
    t.store("other", 0..10).await;
    t.store("t", 0..1).await;
    t.store("other", 0..9).await;
    sink.wait_count(1).await;
    t.wait_saved_without_gap(11).await;
    purge(&t).await;
    t.store("t", 1..2).await;
    t.wait_saved_without_gap(21).await;

    t.edit("t", json!({"paused": true})).await;
    t.wait_until("the last pull to end", async || t.consumers().await[0]["num_waiting"] == 0).await;
    t.store("other", 0..6).await;
    t.store("t", 2..6).await;
    t.wait_until("a backlog", async || t.consumers().await[0]["num_pending"] == 4).await;
    // An edit makes the leader look.
    t.edit("t", json!({"concurrency": 2})).await;
    purge(&t).await;
    t.wait_gap(" to 31 (up to ").await;
    assert_eq!(t.metric("t", "messages_lost_total", &[]).await, 4);
}

#[tokio::test]
async fn what_an_interest_stream_removes_once_it_is_read_is_no_gap() {
    let t = Fixture::new().await;
    let sink = t.sink("sink").await;
    let stream = t.stream_with(">", json!({"retention": "interest"})).await;
    t.store("t", 1000..1010).await;
    t.ready_trigger("t", json!({"sink": to(&sink), "concurrency": 8, "jetStream": {"stream": stream}})).await;
    for round in 0..10 {
        t.store("other", 0..10).await;
        t.store("t", round * 20..round * 20 + 20).await;
    }
    t.wait_saved_without_gap(310).await;
    assert_eq!(sorted(numbers(&sink)), Vec::from_iter(0..200));
    assert_eq!(t.metric("t", "gaps_total", &[]).await, 0);
    assert_eq!(t.get(TRIGGER, "t").await.condition("Ready")["status"], "True");
}
