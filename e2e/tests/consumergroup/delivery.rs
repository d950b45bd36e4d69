//! What happens when a sink is slow, refuses or is away.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use e2e::{Kafka, Reply, json};
use kafka::rdkafka::{
    message::{Header, OwnedHeaders},
    producer::FutureRecord,
};

use crate::fixture::*;

const RECORDS: &str = "weir_kafka_records_total";

#[tokio::test]
async fn retries_end_at_the_dead_letter_sink_and_wait_while_that_is_down() {
    let it = Fixture::shared(1).await;
    let dead = it.ns.sink("dead").await;
    let mut first = true;
    it.sink.reply_with(move |request| match number(request) {
        0 if std::mem::take(&mut first) => Reply::status(429).header("retry-after", "1"),
        1 => Reply::status(503).body("busy"),
        2 => Reply::hang(),
        4 => Reply::status(400),
        _ => Reply::status(200),
    });
    let delivery = json!({
        "retry": 1, "backoffDelay": "PT0.01S", "timeout": "PT2S", "retryAfterMax": "PT5S", "deadLetterSink": {"uri": dead.url()},
    });
    // In one partition, records that fail in a row would look like an outage.
    it.ready("a", merged(annotations(json!({"weir.dev/on-outage": "fail"})), json!({"spec": {"delivery": delivery}})))
        .await;
    it.produce(0..4).await;
    it.wait_committed("a", 4).await;
    let (tried, letters) = (it.sink.take(), dead.take());
    assert_eq!(Vec::from_iter(tried.iter().map(number)), [0, 0, 1, 1, 2, 2, 3]);
    assert!(tried[1].at - tried[0].at >= Duration::from_secs(1));
    let summary =
        letters.iter().map(|it| (it.text(), it.header("ce-knativeerrorcode"), it.header("ce-knativeerrordata")));
    assert_eq!(Vec::from_iter(summary), [("1", "503", "YnVzeQ=="), ("2", "", "")]);

    dead.down().await;
    it.produce(4..6).await;
    it.not_ready("a", "Stalled", "offset 4").await;
    assert_eq!(it.committed("a").await, 4);
    dead.up().await;
    it.wait_committed("a", 6).await;
    assert_eq!(Vec::from_iter(dead.take().iter().map(number)), [4]);
    it.wait_metric("a", RECORDS, &[("outcome", "dead_lettered")], |count| count == 3.0).await;
    // Record 2 alone took two timeouts.
    it.wait_metric("a", "weir_kafka_delivery_duration_seconds_sum", &[], |seconds| seconds > 4.0).await;
    it.ns.wait_ready(SOURCE, "a").await;
}

#[tokio::test]
async fn an_undeliverable_record_holds_its_partition_unless_the_user_lets_it_go() {
    let it = Fixture::shared(2).await;
    let refuse = |bad| {
        move |request: &e2e::Received| match number(request) == bad {
            true => Reply::status(400).body("no\namount"),
            false => Reply::status(202),
        }
    };
    it.sink.reply_with(refuse(0));
    it.ready("a", annotations(json!({"weir.dev/undeliverable": "drop"}))).await;
    it.produce(0..4).await;
    it.receive_exactly(0..4).await;
    let dropped = it.ns.wait_event("RecordDropped", "").await;
    assert_eq!(
        (&dropped["involvedObject"]["kind"], &dropped["involvedObject"]["name"]),
        (&json!("KafkaSource"), &json!("a"))
    );
    it.wait_metric("a", RECORDS, &[("outcome", "dropped")], |count| count == 1.0).await;

    // The override shows when the member has lost the annotation too. This `delivery` has no retries.
    let holding = json!({"spec": {"ceOverrides": {"extensions": {"held": "yes"}}, "delivery": {"timeout": "PT5S"}}});
    it.ready("a", holding.clone()).await;
    it.sink.reply_with(refuse(4));
    it.produce(4..10).await;
    let message = it.not_ready("a", "Stalled", r#"400 Bad Request: "no\namount""#).await;
    assert!(["partition 0", "offset 2", &format!("{POOL}-0")].iter().all(|part| message.contains(part)), "{message}");
    it.wait_committed("a", 7).await;
    it.wait_metric("a", "weir_kafka_lag_records", &[], |lag| lag == 3.0).await;
    it.wait_metric("a", "weir_kafka_oldest_unfinished_seconds", &[], |age| age > 0.0).await;
    assert!(!it.sink.received().iter().any(|request| number(request) == 6));
    it.sink.reply_with(refuse(10));
    it.receive(4..10).await;
    it.ns.wait_ready(SOURCE, "a").await;

    // A replay passes one record, and moves no other partition.
    it.produce(10..14).await;
    it.not_ready("a", "Stalled", &format!("weir.dev/skip={}:0=5", it.topic)).await;
    it.receive(13..14).await;
    let replay = async |offset: i32| {
        let request = json!({"weir.dev/replay-id": "1", "weir.dev/replay-to": format!("{}:0={offset}", it.topic)});
        it.apply("a", merged(holding.clone(), annotations(request))).await
    };
    replay(60).await;
    it.not_ready("a", "ReplayFailed", "goes from 0 to 7, not to 60").await;
    it.sink.take();
    replay(6).await;
    it.receive_exactly(12..13).await;
    it.ns.wait_ready(SOURCE, "a").await;
}

#[tokio::test]
async fn a_record_whose_headers_no_server_takes_is_dead_lettered_whole() {
    let it = Fixture::shared(1).await;
    let (dead, large) = (it.ns.sink("dead").await, "x".repeat(20 << 10));
    let limited = |request: &e2e::Received| {
        Reply::status(if request.header("ce-kafkaheaderlarge").is_empty() { 202 } else { 431 })
    };
    it.sink.reply_with(limited);
    dead.reply_with(limited);
    let headers = OwnedHeaders::new().insert(Header { key: "large", value: Some(&large) });
    let record = FutureRecord::<(), _>::to(&it.topic).payload("0").headers(headers);
    it.producer.send(record, Duration::ZERO).await.unwrap();
    it.apply("a", json!({"spec": {"delivery": {"deadLetterSink": {"uri": dead.url()}}}})).await;
    it.wait_committed("a", 1).await;
    let letter = dead.take().pop().unwrap();
    assert_eq!(letter.header("content-type"), "application/cloudevents+json");
    let event = letter.json();
    assert_eq!(
        json!([event["kafkaheaderlarge"], event["knativeerrorcode"], event["data_base64"]]),
        json!([large, "431", "MA=="])
    );
}

#[tokio::test]
async fn unordered_delivery_keeps_its_limits_and_commits_no_further_than_an_unfinished_record() {
    let it = Fixture::shared(1).await;
    it.sink.reply_with(|request| if matches!(number(request), 3 | 100..) { Reply::hang() } else { Reply::status(202) });
    let limits = json!({"weir.dev/max-in-flight": "5", "weir.dev/max-rate": "50", "weir.dev/stalled-after": "PT1S"});
    it.produce(0..120).await;
    it.apply("a", merged(annotations(limits), json!({"spec": {"ordering": "unordered"}}))).await;
    it.not_ready("a", "Stalled", "offset 3: the sink has not answered").await;
    it.wait_metric("a", "weir_kafka_in_flight_records", &[], |count| count == 5.0).await;
    it.wait_metric("a", "weir_kafka_waiting_records", &[], |count| count == 16.0).await;
    let got = it.sink.wait_count(104).await;
    assert!(got.len() == 104 && got[103].at - got[0].at > Duration::from_millis(1500));
    it.wait_committed("a", 3).await;
    it.sink.down().await;
}

#[tokio::test]
async fn a_stuck_partition_is_paused_while_the_others_flow_and_resumes_without_a_gap() {
    let it = Fixture::shared(2).await;
    it.sink
        .reply_with(|request| Reply::status(if request.header("ce-knativekafkapartition") == "0" { 503 } else { 202 }));
    // Several times what a member buffers.
    let padded = |n: i32| (n % 2, format!("{n:010000}"));
    Kafka::produce(&it.producer, &it.topic, (0..1000).map(padded)).await;
    let delivery = json!({"retry": 10_000, "backoffPolicy": "linear", "backoffDelay": "PT0.02S"});
    it.apply("a", json!({"spec": {"delivery": delivery}})).await;
    it.wait_committed("a", 500).await;
    it.wait_metric("a", "weir_kafka_waiting_records", &[], |count| count < 160.0).await;
    it.wait_metric("a", "weir_kafka_lag_records", &[], |lag| lag == 500.0).await;
    it.sink.reply(Reply::status(202));
    let mut seen = it.by_partition(it.receive(0..1000).await);
    seen.get_mut(&0).unwrap().dedup_by(|a, b| (*a, *b) == (0, 0));
    assert_eq!(seen, it.by_partition(0..1000));
}

#[tokio::test]
async fn a_member_whose_sink_is_stuck_still_takes_part_in_a_rebalance() {
    let it = Fixture::shared(2).await;
    it.sink.reply(Reply::status(503));
    Kafka::produce(&it.producer, &it.topic, (0..400).map(|n: i32| (n % 2, format!("{n:010000}")))).await;
    let delivery = json!({"retry": 10_000, "backoffPolicy": "linear", "backoffDelay": "PT0.02S"});
    let spec = json!({"spec": {"delivery": delivery, "consumerGroup": it.group_id("a")}});
    it.apply("a", spec.clone()).await;
    it.wait_metric("a", "weir_kafka_waiting_records", &[], |count| count > 70.0).await;
    it.apply("b", spec).await;
    it.sink.wait_for(|request| request.header("ce-source").contains("/b#")).await;
    // The partition that comes back had been fetched further than it was delivered.
    it.remove("b").await;
    it.sink.reply(Reply::status(202));
    let mut seen = it.by_partition(it.receive(0..400).await);
    seen.values_mut().for_each(|numbers| numbers.dedup_by(|a, b| a == b && *a < 2));
    assert_eq!(seen, it.by_partition(0..400));
}

#[tokio::test]
async fn a_hold_saves_a_record_that_is_already_being_retried() {
    let it = Fixture::shared(1).await;
    it.sink.reply(Reply::status(503));
    let delivery = json!({"retry": 10_000, "backoffPolicy": "linear", "backoffDelay": "PT0.02S"});
    let patient = merged(
        annotations(json!({"weir.dev/stalled-after": "PT600S", "weir.dev/undeliverable": "drop"})),
        json!({"spec": {"delivery": delivery}}),
    );
    it.ready("a", patient.clone()).await;
    it.produce(0..1).await;
    it.sink.wait_count(2).await;
    // The override shows when the member has the annotation too.
    let hold = annotations(json!({"weir.dev/undeliverable": "hold"}));
    it.apply("a", merged(merged(patient, hold), json!({"spec": {"ceOverrides": {"extensions": {"held": "yes"}}}})))
        .await;
    it.consumer_where("a", |consumer| consumer["spec"]["ceOverrides"].is_object()).await;
    it.sink.reply(Reply::status(422));
    it.not_ready("a", "Stalled", "422").await;
    assert_eq!(it.committed("a").await, 0);
    it.sink.reply(Reply::status(202));
    it.wait_metric("a", RECORDS, &[("outcome", "delivered")], |count| count == 1.0).await;
}

#[tokio::test]
async fn what_a_stalled_member_cannot_keep_is_fetched_again_without_a_gap() {
    let it = Fixture::shared(20).await;
    it.sink.reply(Reply::hang());
    // Nine records fill what may be in flight, and four what may wait.
    Kafka::produce(&it.producer, &it.topic, (0..40).map(|n| (n % 20, vec![b'x'; 990_000]))).await;
    let delivery = json!({"retry": 10_000, "backoffPolicy": "linear", "backoffDelay": "PT0.1S"});
    it.apply("a", json!({"spec": {"delivery": delivery}})).await;
    it.wait_metric("a", "weir_kafka_in_flight_records", &[], |count| count == 9.0).await;
    it.wait_metric("a", "weir_kafka_refetched_records_total", &[], |count| count >= 16.0).await;
    it.wait_metric("a", "weir_kafka_buffer_bytes", &[], |bytes| (8e6..13e6).contains(&bytes)).await;
    it.sink.wait_count(9).await;
    it.sink.down().await;
    it.sink.take();
    it.sink.reply(Reply::status(202));
    it.sink.up().await;
    it.wait_committed("a", 40).await;
    let place = |request: &e2e::Received, what| request.header(what).parse::<i32>().unwrap();
    let got = it.sink.take();
    let numbers = got.iter().map(|it| place(it, "ce-knativekafkaoffset") * 20 + place(it, "ce-knativekafkapartition"));
    assert_eq!(it.by_partition(numbers), it.by_partition(0..40));
}

#[tokio::test]
async fn records_that_overtook_one_in_retry_are_not_repeated_by_later_owners() {
    let it = Fixture::shared(2).await;
    let is_stuck = |n: i32| [2, 3, 50, 51, 52].contains(&n);
    let refusing = Arc::new(AtomicBool::new(true));
    let (refuses, accepted) = (refusing.clone(), Arc::new(Mutex::new(Vec::new())));
    let log = accepted.clone();
    it.sink.reply_with(move |request| {
        let refused = refuses.load(Relaxed) && is_stuck(number(request));
        log.lock().unwrap().extend((!refused).then(|| number(request)));
        Reply::status(if refused { 503 } else { 202 })
    });
    let delivery = json!({"retry": 10_000, "backoffPolicy": "linear", "backoffDelay": "PT0.05S"});
    let spec = json!({"spec": {"ordering": "unordered", "delivery": delivery, "consumerGroup": it.group_id("a")}});
    it.produce(0..100).await;
    it.apply("a", spec.clone()).await;
    it.receive(0..100).await;
    it.wait_committed("a", 2).await;

    // One partition is revoked, then both members leave in turn.
    it.apply("b", spec.clone()).await;
    it.sink.wait_for(|request| request.header("ce-source").contains("/b#")).await;
    it.produce(100..200).await;
    it.receive(100..200).await;
    it.remove("b").await;
    it.apply("a", merged(spec.clone(), annotations(json!({"weir.dev/paused": "true"})))).await;
    it.ns.wait_condition(SOURCE, "a", "Paused", "True").await;
    refusing.store(false, Relaxed);
    it.apply("a", spec).await;
    it.wait_committed("a", 200).await;
    let mut accepted = accepted.lock().unwrap().clone();
    accepted.sort_unstable();
    assert_eq!(accepted, Vec::from_iter(0..200));
}

#[tokio::test]
async fn an_https_sink_is_trusted_once_a_trust_bundle_has_its_authority() {
    let it = Fixture::shared(1).await;
    // The local cluster's one HTTPS server. Its refusal shows that the handshake worked.
    let spec = json!({"sink": {"ref": null, "uri": "https://kubernetes.default.svc/sink"}, "delivery": {"retry": 0}});
    it.apply("a", json!({"spec": spec})).await;
    it.produce(0..1).await;
    it.not_ready("a", "SinkUnavailable", "certificate").await;
    let authority = it.ns.wait_for("configmap", "kube-root-ca.crt", |_| true).await["data"]["ca.crt"].take();
    let metadata = json!({"name": it.topic, "labels": {"networking.knative.dev/trust-bundle": "true"}});
    let data = json!({"good": authority, "bad": "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"});
    it.release
        .namespace()
        .apply_json(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}))
        .await;
    it.not_ready("a", "SinkUnavailable", "answered 40").await;
}
