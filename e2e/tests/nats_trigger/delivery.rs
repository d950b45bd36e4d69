//! Sinks, `spec.delivery`, concurrency and request-reply, on core NATS.

use std::{collections::HashMap, time::Duration};

use bytes::Bytes;
use e2e::{Json, Reply, json, manifest::open_crd};

use crate::fixture::*;

const TRACE: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";

#[tokio::test]
async fn a_sink_gets_cloud_events_and_no_function_is_called() {
    let t = Fixture::new().await;
    let function = t.function("f").await;
    t.trigger("t", json!({"sink": {"ref": {"apiVersion": "v1", "kind": "Service", "name": "sink"}, "uri": "/in"}}))
        .await;
    assert!(t.wait_reason("t", "NoAddressable").await.starts_with("spec.sink: "));
    let sink = t.sink("sink").await;
    assert_eq!(t.wait_ready(TRIGGER, "t").await["status"]["sinkUri"], sink.url() + "/in");

    let structured = r#"{"specversion":"1.0","id":"s","source":"/app","type":"made","data":1}"#;
    let binary = [("ce-specversion", "1.0"), ("ce-id", "Jörg Roe"), ("ce-source", "/a%20b"), ("ce-type", "made")];
    t.publish_with("t", &[("Order-Id", "7 €"), ("traceparent", TRACE)], "{}").await;
    t.publish_with("t", &binary, "data").await;
    t.publish("t", structured).await;
    let events = sink.wait_count(3).await;
    for (name, value) in [
        ("ce-type", "dev.weir.nats.message"),
        ("ce-source", &format!("/apis/kubeless.io/v1beta1/namespaces/{}/natstriggers/t", t.name())),
        ("ce-subject", &t.subject("t")),
        ("ce-natsheaderorderid", "7 €"),
        ("content-type", "application/json"),
        ("traceparent", TRACE),
    ] {
        assert_eq!(events[0].header(name), value);
    }
    assert!(binary.iter().all(|(name, value)| events[1].header(name) == *value), "{:?}", events[1]);
    assert_eq!((events[2].header("content-type"), events[2].text()), ("application/cloudevents+json", structured));
    assert_eq!((&*events[0].path, function.count()), ("/in", 0));

    t.edit("t", json!({"functionSelector": {}})).await;
    t.publish("t", "both").await;
    function.wait_count(1).await;
    sink.wait_count(4).await;
}

#[tokio::test]
async fn any_addressable_is_a_sink_and_is_followed() {
    let t = Fixture::new().await;
    t.apply_json(&open_crd("nats.e2e.weir.dev/v1", "Inbox", "inboxes")).await;
    t.apply(
        "
        apiVersion: rbac.authorization.k8s.io/v1
        kind: ClusterRole
        metadata: {name: inboxes, labels: {duck.knative.dev/addressable: 'true'}}
        rules: [{apiGroups: [nats.e2e.weir.dev], resources: [inboxes], verbs: [get, list, watch]}]
        ",
    )
    .await;
    let sink = t.sink("sink").await;
    let inbox = json!({"apiVersion": "nats.e2e.weir.dev/v1", "kind": "Inbox", "name": "in"});
    t.trigger("t", json!({"sink": {"ref": inbox}})).await;
    for path in ["/first", "/second"] {
        let url = sink.url() + path;
        let status = json!({"address": {"url": url}});
        t.apply_json(
            &json!({"apiVersion": inbox["apiVersion"], "kind": "Inbox", "metadata": {"name": "in"}, "status": status}),
        )
        .await;
        t.wait_for(TRIGGER, "t", |it| it["status"]["sinkUri"] == url && it.condition("Ready")["status"] == "True")
            .await;
        t.publish("t", "").await;
        sink.wait_for(|event| event.path == path).await;
    }
}

#[tokio::test]
async fn payloads_arrive_byte_for_byte_whatever_the_answer() {
    let t = Fixture::new().await;
    let stream = t.stream().await;
    let (function, sink) = (t.function("f").await, t.sink("sink").await);
    function.reply(Reply::status(200).endless_body());
    t.ready_trigger("core", json!({"topic": "a"})).await;
    t.ready_trigger("stored", json!({"topic": "a", "sink": to(&sink), "jetStream": {"stream": stream}})).await;

    let largest: Bytes = (0..t.client.max_payload()).map(|index| (index % 251) as u8).collect();
    let payloads = [Bytes::new(), (0..=255).collect(), largest.clone(), "\r\nPING\r\n".into(), largest];
    for payload in &payloads {
        t.publish("a", payload.clone()).await;
    }
    for target in [&function, &sink] {
        let bodies: Vec<_> = target.wait_count(5).await.into_iter().map(|request| request.body).collect();
        assert!(bodies == payloads, "lengths {:?}", Vec::from_iter(bodies.iter().map(Bytes::len)));
    }
    t.wait_metric("core", "messages_delivered_total", 5).await;
}

#[tokio::test]
async fn retries_keep_order_and_end_in_the_dead_letter_sink() {
    let t = Fixture::new().await;
    let (function, dead) = (t.function("f").await, t.sink("dead").await);
    let mut busy = true;
    function.reply_with(move |call| match call.text() {
        "busy" if std::mem::take(&mut busy) => Reply::status(429).header("retry-after", "3600"),
        "broken" => Reply::status(500).body("oops"),
        "refused" => Reply::status(400),
        _ => Reply::status(200),
    });
    let delivery =
        json!({"retry": 2, "backoffDelay": "PT0.01S", "retryAfterMax": "PT0.5S", "deadLetterSink": to(&dead)});
    let trigger = t.ready_trigger("t", json!({"delivery": delivery})).await;
    assert_eq!(trigger["status"]["deadLetterSinkUri"], dead.url());
    for payload in ["busy", "broken", "refused", "fine"] {
        t.publish("t", payload).await;
    }

    let calls = function.wait_count(7).await;
    assert_eq!(texts(&function), ["busy", "busy", "broken", "broken", "broken", "refused", "fine"]);
    assert!(calls[1].at - calls[0].at >= Duration::from_millis(500));
    let letters = dead.received();
    assert_eq!(texts(&dead), ["broken", "refused"]);
    assert_eq!(letters[0].header("ce-subject"), t.subject("t"));
    assert_eq!(letters[0].header("ce-knativeerrordest"), function.url() + "/");
    assert_eq!(
        [letters[0].header("ce-knativeerrorcode"), letters[0].header("ce-knativeerrordata")],
        ["500", "b29wcw=="]
    );
    for (name, count) in [
        ("messages_delivered_total", 2),
        ("messages_received_total", 4),
        ("messages_failed_total", 2),
        ("messages_dead_lettered_total", 2),
        ("retries_total", 3),
        ("messages_dropped_total", 0),
    ] {
        t.wait_metric("t", name, count).await;
    }
}

#[tokio::test]
async fn only_who_cannot_have_processed_a_message_gets_it_again() {
    let t = Fixture::new().await;
    let (sink, dead) = (t.sink("sink").await, t.sink("dead").await);
    // A payload lists the sink's answers, and then those of the dead-letter sink.
    for (index, receiver) in [&sink, &dead].into_iter().enumerate() {
        let mut attempts = HashMap::new();
        receiver.reply_with(move |call| {
            let attempt = attempts.entry(call.text().to_owned()).and_modify(|count| *count += 1).or_insert(0);
            match call.text().split('/').nth(index).unwrap().split(' ').nth(*attempt).unwrap_or("200") {
                "cut" => Reply::disconnect(),
                status => Reply::status(status.parse().unwrap()),
            }
        });
    }
    t.ready_trigger("plain", json!({"sink": to(&sink), "delivery": {"timeout": "PT1M"}})).await;
    t.ready_trigger("dead", json!({"sink": to(&sink), "onOutage": "Fail", "delivery": {"deadLetterSink": to(&dead)}}))
        .await;
    t.ready_trigger("twice", json!({"sink": to(&sink), "delivery": {"retry": 1}})).await;
    t.ready_trigger("once", json!({"sink": to(&sink), "delivery": {"retry": 0}})).await;
    let cases = [
        ("plain", "503 429 200/", 3, 0),
        ("plain", "503 500/", 2, 0),
        ("plain", "cut/", 1, 0),
        ("dead", "503/200", 1, 1),
        ("dead", "400/503 503 200", 1, 3),
        ("dead", "503 503 200/500", 3, 1),
        ("twice", "500 503 503 200/", 4, 0),
        ("twice", "500 500/", 2, 0),
        ("once", "503/", 1, 0),
    ];
    for (trigger, script, ..) in cases {
        t.publish(trigger, script).await;
    }
    for (trigger, count) in [("plain", 3), ("dead", 3), ("twice", 2), ("once", 1)] {
        t.wait_metric(trigger, "delivery_duration_seconds_count", count).await;
    }
    for (_, script, calls, letters) in cases {
        let [at_sink, at_dead] =
            [&sink, &dead].map(|it| Vec::from_iter(it.received().into_iter().filter(|call| call.text() == script)));
        assert_eq!((at_sink.len(), at_dead.len()), (calls, letters), "{script}");
        assert!(at_sink.iter().chain(&at_dead).all(|call| call.header("ce-id") == at_sink[0].header("ce-id")));
    }
}

#[tokio::test]
async fn concurrency_is_a_limit_that_changes_without_loss() {
    let t = Fixture::new().await;
    let sink = t.sink("sink").await;
    sink.reply(Reply::hang());
    t.ready_trigger("t", json!({"sink": to(&sink), "concurrency": 4})).await;
    t.publish_numbers("t", 0..20).await;
    t.wait_metric("t", "messages_waiting", 16).await;
    assert_eq!((sink.wait_count(4).await.len(), t.metric("t", "messages_in_flight", &[]).await), (4, 4));

    sink.reply(Reply::status(200));
    t.edit("t", json!({"concurrency": 5, "maxRate": 10})).await;
    let calls = sink.wait_count(20).await;
    assert!(calls[19].at - calls[4].at >= Duration::from_secs(1));
    assert_eq!(numbers(&sink)[4..], Vec::from_iter(4..20));
}

#[tokio::test]
async fn calls_that_may_be_answered_wait_for_room() {
    let t = Fixture::new().await;
    let sink = t.sink("sink").await;
    sink.reply(Reply::status(200).after(Duration::from_secs(2)));
    t.ready_trigger("t", json!({"sink": to(&sink), "concurrency": 1000, "reply": true})).await;
    t.publish_numbers("t", 0..40).await;
    let calls = sink.wait_count(40).await;
    assert!(calls[32].at - calls[0].at >= Duration::from_secs(2));
}

#[tokio::test]
async fn a_request_gets_the_answer_or_an_error() {
    let t = Fixture::new().await;
    let function = t.function("f").await;
    function.reply_with(|call| match call.text() {
        "fail" => Reply::status(422).body("why"),
        "endless" => Reply::status(200).endless_body(),
        "vanish" => Reply::disconnect(),
        "busy" => Reply::status(429),
        text => Reply::status(200).header("content-type", "text/plain").body(text.to_uppercase()),
    });
    t.ready_trigger("t", json!({"reply": true})).await;
    for (request, header, value, body) in [
        ("hello", "Content-Type", "text/plain", "HELLO"),
        ("fail", "Nats-Service-Error-Code", "422", "why"),
        ("endless", "Nats-Service-Error-Code", "502", ""),
        ("busy", "Nats-Service-Error-Code", "429", ""),
        ("vanish", "Nats-Service-Error-Code", "503", ""),
    ] {
        let answer = t.client.request(t.subject("t"), request.into()).await.unwrap();
        assert_eq!((answer.headers.unwrap().get(header).unwrap().as_str(), answer.payload), (value, body.into()));
    }
}

#[tokio::test]
async fn no_reply_is_sent_unasked_or_to_the_servers_own_subjects() {
    let t = Fixture::new().await;
    let _function = t.function("f").await;
    t.ready_trigger("silent", json!({})).await;
    t.ready_trigger("replying", json!({"reply": true})).await;
    let (inbox, reserved) = (t.client.new_inbox(), format!("$TEST.{}", t.name()));
    let answers =
        [t.client.subscribe(inbox.clone()).await.unwrap(), t.client.subscribe(reserved.clone()).await.unwrap()];
    t.client.publish_with_reply(t.subject("silent"), inbox, Bytes::new()).await.unwrap();
    t.client.publish_with_reply(t.subject("replying"), reserved, Bytes::new()).await.unwrap();

    t.wait_metric("silent", "messages_delivered_total", 1).await;
    t.wait_event("ReplyFailed", "reply subject").await;
    // This answer leaves the controller after any that the others would have had.
    t.client.request(t.subject("replying"), Bytes::new()).await.unwrap();
    for mut answers in answers {
        answers.unsubscribe().await.unwrap();
        assert!(futures::StreamExt::next(&mut answers).await.is_none());
    }
}
