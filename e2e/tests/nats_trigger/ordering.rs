//! Key order, batches and filters on one replica.

use std::collections::HashSet;

use e2e::{Json, Reply, Value, json};

use crate::{
    fixture::*,
    keys::{Accepted, parse},
};

#[tokio::test]
async fn a_stuck_key_holds_only_itself_until_its_message_is_skipped() {
    stuck_key(false).await;
}

#[tokio::test]
async fn a_stuck_key_holds_only_itself_on_a_durable_with_two_targets() {
    stuck_key(true).await;
}

/// The stuck key's messages are more than a subscription's half of the buffer, and than any pull.
async fn stuck_key(has_function: bool) {
    const FOLLOWERS: usize = 340;
    let (t, _nats) = Fixture::with_own_server(JETSTREAM).await;
    let (sink, accepted) = (t.sink("sink").await, Accepted::default());
    let record = accepted.clone();
    sink.reply_with(move |event| match parse(event.text()) {
        (0, 0) => Reply::status(422).body("no such customer"),
        _ => {
            record.add(event.text());
            Reply::status(200)
        }
    });
    let stream = t.stream_with("in.*", json!({"retention": "workqueue"})).await;
    let (function, waiting) = (t.function("f").await, FOLLOWERS * (1 + usize::from(has_function)));
    let spec = json!({
        "topic": "in.*", "ordering": "key", "functionSelector": selecting(if has_function { "f" } else { "none" }),
        "sink": to(&sink), "jetStream": {"stream": stream},
    });
    t.ready_trigger("t", spec).await;
    t.publish_keyed(0..1, 0..FOLLOWERS + 1, 100_000).await;
    t.publish_keyed(1..20, 0..20, 0).await;
    t.wait_accepted(&accepted, 1..20, 19).await;
    accepted.assert_in_order(1..20, 20, false);

    let message = t.wait_reason("t", "KeyStuck").await;
    for part in [&t.subject("in.0"), "no such customer", "weir.dev/skip=1"] {
        assert!(message.contains(part), "{message}");
    }
    assert!(accepted.of(0).is_empty() && !t.controller().await.logs().contains(&t.subject("in.0")));
    t.wait_metric("t", "messages_waiting", waiting).await;

    // A new `ackWait` hands all messages over to a new subscription, which must defer the followers again.
    t.edit("t", json!({"jetStream": {"maxAckPending": FOLLOWERS + 1, "ackWait": "PT40S"}})).await;
    t.wait_for(TRIGGER, "t", |it| it.condition("ReadingAhead")["reason"] == "MaxAckPendingReached").await;
    t.wait_metric("t", "messages_waiting", waiting).await;
    assert!(texts(&function).iter().all(|text| !matches!(parse(text), (0, 1..))));

    // This one's payload is only in the stream.
    t.api(&format!("STREAM.MSG.DELETE.{stream}"), json!({"seq": FOLLOWERS})).await;
    t.annotate("t", &[("skip", "1")]).await;
    t.wait_accepted(&accepted, 0..1, FOLLOWERS).await;
    assert_eq!(accepted.of(0), Vec::from_iter((1..=FOLLOWERS).filter(|number| *number != FOLLOWERS - 1)));
    t.wait_event("MessagesSkipped", "sequence, 1").await;
    assert_eq!(t.metric("t", "messages_dropped_total", &[("reason", "skipped")]).await, 1);
    t.wait_gap(&format!("{FOLLOWERS}")).await;
    t.wait_acknowledged().await;
    assert_eq!(*t.wait_ready(TRIGGER, "t").await.condition("ReadingAhead"), Value::Null);
}

#[tokio::test]
async fn batches_keep_key_order_through_partial_answers_and_a_filter() {
    let t = Fixture::new().await;
    let (sink, accepted) = (t.sink("sink").await, Accepted::default());
    let (record, mut failed_once) = (accepted.clone(), HashSet::new());
    sink.reply_with(move |request| {
        let (mut failed_keys, mut failures) = (HashSet::new(), Vec::new());
        for event in request.json().items() {
            let (key, number) = parse(event["data"].text());
            if failed_keys.contains(&key) || (number % 7 == 3 && failed_once.insert((key, number))) {
                failed_keys.insert(key);
                failures.push(json!({"itemIdentifier": event["id"]}));
            } else {
                record.add(event["data"].text());
            }
        }
        Reply::status(200).body(json!({"batchItemFailures": failures}).to_string())
    });
    let stream = t.stream().await;
    t.publish_keyed(0..11, 0..30, 0).await;
    t.publish_with("in", &[("Content-Type", "text/plain")], "99 0").await;
    let spec = json!({
        "topic": ">", "ordering": "key", "orderBy": "tokens:3", "batchSize": 20, "concurrency": 4,
        "filter": "subject NOT LIKE '%.in.10'", "sink": to(&sink), "jetStream": {"stream": stream, "start": "All"},
    });
    t.ready_trigger("t", spec).await;
    t.wait_metric("t", "messages_delivered_total", 301).await;
    accepted.assert_in_order(0..10, 30, false);
    assert_eq!((accepted.of(10), accepted.of(99)), (vec![], vec![0]));
    let calls = sink.received();
    assert!(calls.iter().all(|call| call.header("content-type") == "application/cloudevents-batch+json"));
    assert_eq!(calls.iter().map(|call| call.json().items().len()).max(), Some(20));
    t.wait_metric("t", "messages_filtered_total", 30).await;
    t.wait_metric("t", "messages_unkeyed_total", 1).await;
    t.wait_acknowledged().await;
}

/// The replica has enough to send and so no pull open, which would tell it of the deletion.
#[tokio::test]
async fn key_order_outlasts_a_durable_that_is_made_again_between_two_pulls() {
    let t = Fixture::new().await;
    let (sink, accepted, stream) = (t.sink("sink").await, Accepted::default(), t.stream().await);
    sink.reply(Reply::status(503));
    t.publish_keyed(0..300, 0..4, 0).await;
    let jet_stream = json!({"stream": stream, "start": "All"});
    let spec =
        json!({"topic": "in.*", "ordering": "key", "concurrency": 4, "sink": to(&sink), "jetStream": jet_stream});
    t.trigger("t", spec).await;
    t.wait_reason("t", "SinkUnavailable").await;
    assert_eq!(t.consumers().await[0]["num_waiting"], 0);
    t.delete_durable("SINK").await;
    t.wait_until("a new durable", async || !t.consumers().await.is_empty()).await;

    let record = accepted.clone();
    sink.reply_with(move |event| {
        record.add(event.text());
        Reply::status(200)
    });
    t.wait_accepted(&accepted, 0..300, 3).await;
    t.wait_acknowledged().await;
    accepted.assert_in_order(0..300, 4, true);
    t.wait_metric("t", "messages_waiting", 0).await;
}
