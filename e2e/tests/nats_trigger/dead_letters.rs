//! Outages, dead letters in a stream, and their redrive.

use base64::{Engine, prelude::BASE64_STANDARD};
use e2e::{Json, Reply, json};

use crate::fixture::*;

#[tokio::test]
async fn only_a_bad_message_becomes_a_dead_letter_and_a_redrive_takes_it_to_its_target_alone() {
    let t = Fixture::new().await;
    let (sink, function) = (t.sink("sink").await, t.function("f").await);
    let stream = t.stream_with("in.*", json!({})).await;
    let spec = json!({
        "topic": "in.*", "ordering": "key", "functionSelector": {}, "sink": to(&sink),
        "deadLetterSubject": t.subject("dead"), "jetStream": {"stream": stream},
    });
    t.trigger("t", spec).await;
    t.wait_reason("t", "NoDeadLetterStream").await;
    sink.reply(Reply::status(400).body("bad order"));
    t.publish_with("in.a", &[("Nats-Expected-Stream", stream), ("Tag", "x")], "0").await;
    t.wait_reason("t", "NoDeadLetterStream").await;
    sink.wait_count(2).await;
    let dead = t.dead_letter_stream().await;
    t.wait_metric("t", "messages_dead_lettered_total", 1).await;
    let letter = t.api(&format!("STREAM.MSG.GET.{dead}"), json!({"seq": 1})).await;
    let headers = String::from_utf8(BASE64_STANDARD.decode(letter["message"]["hdrs"].text()).unwrap()).unwrap();
    for line in ["Tag: x", "letter-status: 400", "letter-target: SINK", "letter-sequence: 1", "bad order"] {
        assert!(headers.contains(line), "{headers}");
    }
    let first = sink.take().remove(0);

    sink.reply(Reply::status(500));
    for number in 1..20 {
        t.store(&format!("in.k{number}"), number..number + 1).await;
    }
    t.wait_not_ready(TRIGGER, "t", "SinkUnavailable", "spec.onOutage: Fail").await;
    let message = t.wait_not_ready(TRIGGER, "t", "SinkUnavailable", "weir.dev/skip=2").await["status"].to_string();
    assert!(message.contains(&t.subject("in.k1")), "{message}");
    assert_eq!(t.metric("t", "messages_dead_lettered_total", &[]).await, 1);
    sink.reply_with(|event| Reply::status(if ["1", "2"].contains(&event.text()) { 422 } else { 200 }));
    t.wait_metric("t", "messages_dead_lettered_total", 3).await;
    t.wait_acknowledged().await;

    sink.reply(Reply::status(500));
    t.annotate("t", &[("redrive-id", "early")]).await;
    let message = "redrive early has ended: 0 delivered, 3 failed again";
    t.wait_for(TRIGGER, "t", |it| it.condition("Redriven")["message"] == message).await;
    sink.take();

    sink.reply_with(|event| Reply::status(if event.text() == "1" { 422 } else { 200 }));
    for (id, filter, expected, counts) in [
        ("a", "subject NOT LIKE '%.k2'", [0, 1], "1 delivered, 1 failed again"),
        ("b", "", [1, 2], "1 delivered, 1 failed again"),
    ] {
        t.annotate("t", &[("redrive-id", id), ("redrive-filter", filter)]).await;
        let message = format!("redrive {id} has ended: {counts}");
        t.wait_for(TRIGGER, "t", |it| it.condition("Redriven")["message"] == message).await;
        assert_eq!(sorted(numbers(&sink)), expected);
        assert!(sink.take().iter().all(|event| event.body != first.body || event.headers == first.headers));
    }
    t.wait_for(TRIGGER, "t", |it| it["status"]["deadLetters"] == 1).await;
    assert_eq!(sorted(numbers(&function)), Vec::from_iter(0..20));

    sink.reply(Reply::status(422));
    t.publish("in.large", vec![b' '; t.client.max_payload()]).await;
    let advice = "unset this field while weir.dev/skip names it";
    t.wait_for(TRIGGER, "t", |it| it.condition("TargetsResolved")["message"].text().contains(advice)).await;
    t.annotate("t", &[("skip", "21")]).await;
    t.edit("t", json!({"deadLetterSubject": null})).await;
    t.wait_event("MessagesSkipped", "sequence, 21").await;
    t.wait_acknowledged().await;
}

#[tokio::test]
async fn on_core_nats_the_oldest_messages_become_dead_letters_when_an_outage_fills_the_buffer() {
    const COUNT: usize = 80;
    let (t, _nats) = Fixture::with_own_server(JETSTREAM).await;
    let (sink, dead) = (t.sink("sink").await, t.dead_letter_stream().await);
    t.ready_trigger("t", json!({"sink": to(&sink), "deadLetterSubject": t.subject("dead")})).await;
    sink.down().await;
    t.publish("t", "0").await;
    t.wait_until("a retry", async || t.metric("t", "retries_total", &[]).await > 0).await;
    for number in 1..COUNT {
        t.publish("t", format!("{number}{}", " ".repeat(500_000))).await;
        // A publisher that outruns the dead letters would overflow the buffer all the same.
        t.wait_metric("t", "messages_received_total", number + 1).await;
    }
    sink.up().await;
    t.wait_metric("t", "messages_waiting", 0).await;
    t.wait_metric("t", "messages_in_flight", 0).await;
    let letters =
        t.api(&format!("STREAM.INFO.{dead}"), json!({})).await["state"]["messages"].as_u64().unwrap() as usize;
    let delivered = Vec::from_iter(texts(&sink).iter().map(|text| text.trim().parse::<usize>().unwrap()));
    assert_eq!(delivered, Vec::from_iter(letters..COUNT));
    assert!(letters > 0 && t.metric("t", "messages_dropped_total", &[]).await == 0);
}
