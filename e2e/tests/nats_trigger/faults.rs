//! NATS and functions that fail, with every message accounted for.

use std::time::Duration;

use e2e::{Json, Nats, Reply, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::fixture::*;

#[tokio::test]
async fn subscriptions_wait_for_nats_and_outlast_a_long_outage() {
    let t = Fixture::new().await;
    let (function, nats) = (t.function("f").await, Nats::new(&t, "nats").await);
    for name in ["kept", "removed"] {
        t.trigger(name, json!({"connection": {"url": nats.url()}})).await;
    }
    assert!(t.wait_reason("kept", "ConnectionFailed").await.contains(&nats.url()));
    for round in 0..2 {
        nats.start("").await;
        t.wait_ready(TRIGGER, "kept").await;
        let publisher = Fixture::on(t.ns.clone(), t.release.clone(), nats.client().await);
        publisher.publish_numbers("kept", round * 50..round * 50 + 50).await;
        function.wait_count(round * 50 + 50).await;
        if round == 0 {
            nats.kill().await;
            t.wait_for(TRIGGER, "kept", |it| it.condition("Connected")["message"].text().starts_with("cannot")).await;
            t.remove("removed").await;
        }
    }
    assert_eq!(numbers(&function), Vec::from_iter(0..100));
    t.wait_groups(&nats, &[t.group("kept", "f", "kept")]).await;
}

#[tokio::test]
async fn a_list_of_servers_fails_over() {
    let t = Fixture::new().await;
    let (function, mut servers) = (t.function("f").await, vec![t.nats("a", "").await, t.nats("b", "").await]);
    t.ready_trigger("t", json!({"connection": {"url": format!("{},{}", servers[0].url(), servers[1].url())}})).await;
    let in_use = usize::from(connections(&servers[0]).await.is_empty());
    servers.remove(in_use).kill().await;
    t.wait_groups(&servers[0], &[t.group("t", "f", "t")]).await;
    let client = servers[0].client().await;
    client.publish(t.subject("t"), "over here".into()).await.unwrap();
    function.wait_count(1).await;
}

#[tokio::test]
async fn a_server_fails_over_to_the_peer_that_it_announced() {
    let t = Fixture::new().await;
    let (function, named) = (t.function("f").await, t.nats("a", "cluster { name: c, port: 6222 }").await);
    let route = named.pod().address("6222").await;
    let peer = t.nats("b", &format!("cluster {{ name: c, port: 6222, routes: [\"nats://{route}\"] }}")).await;
    t.wait_until("a route", async || named.pod().get("monitor", "/routez").await.contains("remote_id")).await;
    t.ready_trigger("t", json!({"connection": {"url": named.url()}})).await;
    named.kill().await;
    t.wait_groups(&peer, &[t.group("t", "f", "t")]).await;
    let client = peer.client().await;
    client.publish(t.subject("t"), "over here".into()).await.unwrap();
    function.wait_count(1).await;
}

#[tokio::test]
async fn jetstream_loses_nothing_when_nats_restarts() {
    let (mut t, nats) = Fixture::with_own_server(JETSTREAM).await;
    let sink = t.sink("sink").await;
    // The backlog lasts for half a minute, which a busy machine may need for the restarts.
    sink.reply(Reply::status(200).after(Duration::from_millis(250)));
    let jet_stream = json!({"stream": t.stream().await, "ackWait": "PT2S"});
    t.ready_trigger("t", json!({"sink": to(&sink), "concurrency": 4, "jetStream": jet_stream})).await;
    t.store("t", 0..600).await;
    sink.wait_count(20).await;
    nats.restart(JETSTREAM).await;
    sink.wait_count(sink.count() + 20).await;
    nats.kill().await;
    assert!(sink.count() < 600, "the restarts came too late to test anything");
    nats.start(JETSTREAM).await;

    sink.reply(Reply::status(200));
    t.client = nats.client().await;
    t.store("t", 600..700).await;
    t.wait_all(&sink, 0..700).await;
    t.wait_acknowledged().await;
    t.wait_ready(TRIGGER, "t").await;
}

#[tokio::test]
async fn a_function_that_is_down_or_busy_is_named_and_gets_everything_in_order() {
    let t = Fixture::new().await;
    let function = t.function("f").await;
    t.ready_trigger("t", json!({})).await;
    function.down().await;
    t.publish_numbers("t", 0..100).await;
    t.wait_metric("t", "sink_outage", 1).await;
    let mut attempts = 0..;
    function.reply_with(move |_| Reply::status(503).body(format!("warming up, attempt {}", attempts.next().unwrap())));
    function.up().await;
    let refusing = t.wait_not_ready(TRIGGER, "t", "SinkUnavailable", "503 Service Unavailable: \"warming up").await;
    assert!(refusing.condition("Ready")["message"].text().starts_with("Function f fails for every message"));
    function.wait_count(function.count() + 1).await;
    assert_eq!(t.get(TRIGGER, "t").await["metadata"]["resourceVersion"], refusing["metadata"]["resourceVersion"]);

    function.reply(Reply::status(200));
    t.wait_ready(TRIGGER, "t").await;
    t.wait_metric("t", "messages_delivered_total", 100).await;
    let mut calls = numbers(&function);
    calls.dedup();
    assert_eq!(calls, Vec::from_iter(0..100));
    assert!(!t.controller().await.logs().contains("warming up"));
}

#[tokio::test]
async fn a_held_message_gives_way_when_the_buffer_is_full() {
    let (t, _nats) = Fixture::with_own_server("").await;
    let sink = t.sink("sink").await;
    sink.reply_with(|call| Reply::status(if call.body == "never" { 503 } else { 200 }));
    t.ready_trigger("t", json!({"sink": to(&sink)})).await;
    t.publish("t", "never").await;
    sink.wait_count(2).await;
    for _ in 0..34 {
        t.publish("t", vec![0; 1_000_000]).await;
    }
    sink.wait_for(|call| call.body != "never").await;
    assert_eq!(t.metric("t", "messages_dropped_total", &[("reason", "undeliverable")]).await, 1);
}

#[tokio::test]
async fn without_retries_a_function_that_is_down_costs_counted_messages_and_one_event() {
    let t = Fixture::new().await;
    let function = t.function("f").await;
    t.ready_trigger("t", json!({"delivery": {"retry": 0}})).await;
    function.down().await;
    t.publish_numbers("t", 0..100).await;
    t.wait_metric("t", "messages_failed_total", 100).await;
    let event = t.wait_event("DeliveryFailed", "").await;
    assert!(event["message"].text().contains("Connection refused"), "{event}");
    assert_eq!(event["reportingInstance"], t.controller().await.name());
    t.publish_numbers("t", 100..200).await;
    t.wait_metric("t", "messages_dropped_total", 200).await;

    function.up().await;
    t.publish_numbers("t", 200..210).await;
    function.wait_count(10).await;
    assert_eq!(numbers(&function), Vec::from_iter(200..210));
    assert_eq!(t.metric("t", "retries_total", &[]).await, 0);
    assert_eq!(t.events("DeliveryFailed").await.len(), 1);
}

#[tokio::test]
async fn a_call_that_hangs_ends_after_the_functions_own_timeout() {
    let t = Fixture::new().await;
    let function = t.function("f").await;
    t.patch("function", "f", json!({"spec": {"timeout": "1"}})).await;
    function.reply_with(|call| if call.text() == "0" { Reply::hang() } else { Reply::status(200) });
    t.ready_trigger("t", json!({})).await;
    t.publish_numbers("t", 0..2).await;
    let calls = function.wait_count(2).await;
    assert!(calls[1].at - calls[0].at >= Duration::from_secs(1));
    assert!(t.wait_event("DeliveryFailed", "").await["message"].text().ends_with("did not answer within 3s"));
}

#[tokio::test]
async fn a_flood_into_a_stalled_sink_is_bounded_counted_and_delays_no_other_trigger() {
    const FLOOD: usize = 1000;
    let (t, _nats) = Fixture::with_own_server("").await;
    let (stalled, healthy) = (t.sink("stalled").await, t.sink("healthy").await);
    stalled.reply(Reply::hang());
    t.ready_trigger("flooded", json!({"sink": to(&stalled)})).await;
    t.ready_trigger("quiet", json!({"sink": to(&healthy)})).await;

    let payload = bytes::Bytes::from(vec![0; 64 * 1024]);
    for index in 0..FLOOD {
        t.publish("flooded", payload.clone()).await;
        if index % 100 == 99 {
            t.publish("quiet", payload.clone()).await;
            healthy.wait_count(index / 100 + 1).await;
        }
    }
    t.wait_metric("flooded", "messages_received_total", FLOOD).await;
    let dropped = t.metric("flooded", "messages_dropped_total", &[("reason", "buffer_full")]).await;
    let waiting = t.metric("flooded", "messages_waiting", &[]).await;
    assert_eq!(dropped + waiting + 1, FLOOD);
    assert!(waiting * payload.len() <= 32 << 20, "{waiting} wait, which is more than half of the buffer");
    t.wait_event("MessagesDropped", "buffer is full").await;

    t.edit("flooded", json!({"sink": to(&healthy), "concurrency": 2})).await;
    assert_eq!(healthy.wait_count(10 + waiting).await.len(), 10 + waiting);
}

#[tokio::test]
async fn messages_that_wait_for_a_function_that_leaves_are_counted() {
    let t = Fixture::new().await;
    let function = t.function("f").await;
    function.reply(Reply::hang());
    t.ready_trigger("t", json!({})).await;
    t.publish_numbers("t", 0..10).await;
    t.wait_metric("t", "messages_waiting", 9).await;
    t.delete("function", "f").await;
    t.wait_metric("t", "messages_waiting", 0).await;
    assert_eq!(t.metric("t", "messages_dropped_total", &[("reason", "unsubscribed")]).await, 9);
}

#[tokio::test]
async fn malformed_messages_are_delivered_and_named_and_cost_no_connection() {
    let (t, nats) = Fixture::with_own_server(JETSTREAM).await;
    let (core, stored) = (t.sink("core").await, t.sink("stored").await);
    t.ready_trigger("core", json!({"topic": "t.*", "sink": to(&core)})).await;
    let jet_stream = json!({"stream": t.stream().await});
    t.ready_trigger("stored", json!({"topic": "t.*", "sink": to(&stored), "jetStream": jet_stream})).await;
    let connection = connections(&nats).await[0]["cid"].clone();

    let mut frames = b"CONNECT {\"headers\":true,\"verbose\":false}\r\n".to_vec();
    let cases: [(&[u8], &[u8]); 6] = [
        (b"a", b"NATS/1.0\r\nName: M\xfcller\r\n\r\n"),
        (b"M\xf6ller", b"NATS/1.0\r\n\r\n"),
        (b"a", b"NATS/1.0\r\nno colon\r\nName: kept\r\n\r\n"),
        (b"a", b"no version"),
        (b"a", b"NATS/1.0 abc\r\nN\xe4 me: 1\r\n\r\n"),
        (b"a", b"NATS/1.0\r\n\r\n"),
    ];
    for (number, (subject, headers)) in cases.into_iter().enumerate() {
        let (start, sizes) =
            (format!("HPUB {}", t.subject("t.")), format!(" {} {}\r\n", headers.len(), headers.len() + 1));
        frames.extend(
            [start.as_bytes(), subject, sizes.as_bytes(), headers, format!("{number}\r\n").as_bytes()].concat(),
        );
    }
    let mut raw = t.cluster().connect(t.service_address("nats", 4222).await).await.unwrap();
    raw.write_all(&[&*frames, b"PING\r\n"].concat()).await.unwrap();
    let mut answer = Vec::new();
    while !answer.ends_with(b"PONG\r\n") {
        answer.push(raw.read_u8().await.unwrap());
    }

    for (trigger, sink) in [("core", &core), ("stored", &stored)] {
        let events = sink.wait_count(6).await;
        assert_eq!(numbers(sink), Vec::from_iter(0..6));
        assert_eq!([0, 2].map(|index| events[index].header("ce-natsheadername")), ["Müller", "kept"]);
        assert_eq!(events[1].header("ce-subject"), t.subject("t.Möller"));
        t.wait_metric(trigger, "messages_malformed_total", 5).await;
    }
    t.wait_event("MessagesMalformed", &format!("of stream {}", t.name())).await;
    t.wait_acknowledged().await;
    assert_eq!(connections(&nats).await[0]["cid"], connection);
}
