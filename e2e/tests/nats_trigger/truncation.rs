//! A stream that comes back shorter is named, and nothing in it is skipped or repeated.

use e2e::{Json, json};

use crate::fixture::*;

#[tokio::test]
async fn a_stream_that_comes_back_shorter_goes_on_at_the_time_of_its_position() {
    let (mut t, nats) = Fixture::with_own_server(JETSTREAM).await;
    let (sink, stream) = (t.sink("sink").await, t.stream().await.to_owned());
    t.store("t", 1000..1010).await;
    t.next_second().await;
    t.ready_trigger("t", json!({"sink": to(&sink), "jetStream": {"stream": stream}})).await;
    t.store("t", 0..20).await;
    t.wait_all(&sink, 0..20).await;
    t.wait_acknowledged().await;
    let theirs = json!({"stream_name": stream, "config": {"durable_name": "theirs", "ack_policy": "explicit"}});
    t.api(&format!("CONSUMER.CREATE.{stream}.theirs"), theirs).await;
    nats.back_up();

    t.store("t", 20..30).await;
    // This one has read nothing, so the stream's end stays above its position.
    let bound = json!({"stream": stream, "consumer": "theirs"});
    t.ready_trigger("bound", json!({"topic": ">", "paused": true, "sink": to(&sink), "jetStream": bound})).await;
    t.wait_saved_without_gap(40).await;
    // Until the leader has looked, the restored durable would repeat what its server had not yet saved.
    t.edit("t", json!({"paused": true})).await;
    nats.restore(JETSTREAM).await;
    for name in ["t", "bound"] {
        let gap = "got shorter: 31 to 40";
        t.wait_for(TRIGGER, name, |it| it.condition("NoGaps")["message"].text().contains(gap)).await;
    }
    t.client = nats.client().await;
    t.edit("t", json!({"paused": false})).await;
    t.store("t", 30..35).await;
    t.wait_all(&sink, 0..35).await;
    assert_eq!(sorted(numbers(&sink)), Vec::from_iter(0..35));
}

#[tokio::test]
async fn an_interest_stream_that_comes_back_shorter_keeps_its_backlog() {
    let (t, nats) = Fixture::with_own_server(JETSTREAM).await;
    let sink = t.sink("sink").await;
    let stream = t.stream_with("t", json!({"retention": "interest"})).await;
    t.ready_trigger("t", json!({"paused": true, "sink": to(&sink), "jetStream": {"stream": stream}})).await;
    t.store("t", 0..10).await;
    nats.back_up();
    t.store("t", 10..20).await;
    // An edit makes the leader look.
    t.edit("t", json!({"concurrency": 2})).await;
    nats.restore(JETSTREAM).await;
    t.wait_gap("got shorter: 11 to 20").await;
    t.edit("t", json!({"paused": false})).await;
    t.wait_all(&sink, 0..10).await;
}
