//! What the function gets, and what becomes of its answers.

use std::collections::BTreeMap;

use axum::{Json as Answer, response::IntoResponse};
use e2e::{Json, Value, json};
use http::StatusCode;
use kafka::rdkafka::{
    Message,
    message::{Header, OwnedHeaders},
    producer::FutureRecord,
};
use streamprocessor_controller::{
    engine::report::{ANSWERS_BOUND, NO_DEAD_LETTERS},
    wiring::variable,
};

use crate::{
    fixture::{Fixture, PATIENCE, TASKS, data, event, header, ids, key, value, with},
    processes::{self, Function},
};

/// Answers with the inputs' ids, joined, as `out`.
pub(crate) async fn concatenate(bundle: Value) -> Answer<Value> {
    let ids = bundle.as_object().unwrap().values().map(|event| event["id"].text());
    Answer(json!({"out": event(&Vec::from_iter(ids).join("+"))}))
}

#[tokio::test]
async fn a_bundle_has_the_inputs_and_the_state_and_nothing_else() {
    let it = Fixture::new(&["orders", "payments", "receipts", "totals"]).await;
    let answer = json!({"receipt": event("r1"), "total": with(event("t1"), "data", r#"{"sum":5}"#), "unknown": 1});
    let function = Function::start(&it.path("app"), move |_| std::future::ready(answer.to_string()));
    let twice = format!("{}=off,{}=PT0S", it.name("orders"), it.name("payments"));
    let bindings = ["orders:order:cart,payments:pay", "receipts:receipt", "totals:total"];
    let engine = it.engine(bindings, &[(variable::DEDUPLICATE, &twice)]);
    let order = with(with(event("o1"), "cart", "c7"), "data", r#"{"due":5}"#);
    let payment = with(with(event("p4"), "attempt", 2), "subject", Value::Null);
    it.send("orders", [("other", order.clone()), ("other", order.clone())]).await;
    it.send("payments", [("c7", payment.clone()), ("c7", payment)]).await;

    // The partition that Java's producer picks, as the test's does.
    let partition = it.read("payments", 2).await[0].partition();
    for (topic, id) in [("receipts", "r1"), ("totals", "t1")] {
        let records = it.read(topic, 2).await;
        assert_eq!(ids(&records), [id, id]);
        assert!(records.iter().all(|it| key(it) == "c7" && it.partition() == partition));
        assert!(records.iter().all(|it| header(it, "content-type") == Some("application/cloudevents+json")));
    }
    engine.reports(ANSWERS_BOUND, r#"returns "unknown", which"#).await;
    engine.metric("unbound_members_total", &[], |members| members == 2.0).await;
    let requests = function.requests();
    let [first, last] = [&requests[0], &requests[requests.len() - 1]].map(|it| serde_json::from_slice::<Value>(&it.1));
    let mut expected = json!({"order": order, "pay": with(event("p4"), "attempt", "2")});
    assert_eq!(first.unwrap(), expected);
    expected["total"] = with(event("t1"), "data", r#"{"sum":5}"#);
    assert_eq!(last.unwrap(), expected);
    let headers = &requests[0].0;
    assert_eq!((&headers["host"], headers.len()), (&"localhost".try_into().unwrap(), 3));
    assert_eq!(headers["content-type"], "application/cloudevents-bundle+json");
}

#[tokio::test]
async fn quick_events_of_one_key_each_see_the_last_state() {
    let it = Fixture::new(&["sales", "total"]).await;
    let _function = processes::total(&it.path("app"));
    let _engine = it.engine(["sales", "", "total"], &[]);
    it.send("sales", (1..=500).map(|n| ("k", with(event(&n.to_string()), "data", json!({"amount": n}))))).await;
    let totals = Vec::from_iter(it.read("total", 500).await.iter().map(|record| data(&value(record))));
    assert_eq!(totals, Vec::from_iter((1..=500).map(|n| json!({"sum": n * (n + 1) / 2, "count": n}))));
}

#[tokio::test]
async fn calls_for_different_keys_overlap() {
    let it = Fixture::new(&["in", "out"]).await;
    let all = std::sync::Arc::new(tokio::sync::Barrier::new(8));
    Function::start(&it.path("app"), move |bundle| {
        let all = all.clone();
        async move { (all.wait().await, concatenate(bundle).await).1 }
    });
    let _engine = it.engine(["in", "out", ""], &[(variable::CALL_TIMEOUT, "PT1H")]);
    it.send("in", (0..8).map(|n| (n.to_string(), event("e")))).await;
    assert_eq!(it.read("out", 8).await.len(), 8);
}

#[tokio::test]
async fn a_join_takes_the_oldest_of_each_input() {
    let it = Fixture::new(&["a", "b", "out"]).await;
    it.create("c", TASKS + 2, &[]).await;
    Function::start(&it.path("app"), concatenate);
    let engine = it.engine(["a,b,c", "out", ""], &[]);
    it.send("a", [("k", event("a1")), ("k", event("a2"))]).await;
    it.send("c", [("k", event("c1")), ("k", event("c2"))]).await;
    engine.metric("waiting_events", &[], |events| events == 4.0).await;
    it.send("b", [("k", event("b1"))]).await;
    assert_eq!(ids(&it.read("out", 1).await), ["a1+b1+c1"]);
}

#[tokio::test]
async fn subject_and_source_are_keys_and_headers_do_no_harm() {
    let it = Fixture::new(&["a", "b", "out"]).await;
    Function::start(&it.path("app"), concatenate);
    let _engine = it.engine(["a:a:subject,b:b:source", "out:out:id", ""], &[]);
    let headers = [Some("1"), Some("2"), None].into_iter();
    let headers = headers.fold(OwnedHeaders::new(), |all, value| all.insert(Header { key: "h", value }));
    let (topic, json) = (it.name("a"), with(event("a1"), "subject", "/test").to_string());
    it.producer.send(FutureRecord::<(), _>::to(&topic).payload(&json).headers(headers), PATIENCE).await.unwrap();
    it.send("b", [("any", event("b1"))]).await;
    assert_eq!(Vec::from_iter(it.read("out", 1).await.iter().map(key)), ["a1+b1"]);
}

#[tokio::test]
async fn null_deletes_the_state_and_no_answer_keeps_it() {
    let it = Fixture::new(&["in", "out"]).await;
    it.create("state", TASKS, &[("cleanup.policy", "compact")]).await;
    Function::start(&it.path("app"), async |bundle| match bundle["in"]["id"].text() {
        "set" => Answer(json!({"state": event("s")})).into_response(),
        "delete" => Answer(json!({"state": null, "out": event("deleted")})).into_response(),
        "nothing" => StatusCode::ACCEPTED.into_response(),
        _ => concatenate(bundle).await.into_response(),
    });
    let start = || it.engine(["in", "out", "state"], &[]);
    // Without a key, which a compacted topic would refuse.
    let send = async |id: &str| {
        let (topic, json) = (it.name("in"), with(event(id), "attempt", fastrand::u64(..)).to_string());
        it.producer.send(FutureRecord::<(), _>::to(&topic).partition(1).payload(&json), PATIENCE).await.unwrap();
    };
    let engine = start();
    for id in ["set", "nothing", "show", "delete", "show"] {
        send(id).await;
    }
    it.read("out", 3).await;
    engine.stop().await;
    let _engine = start();
    send("again").await;
    let mut shown = ids(&it.read("out", 4).await);
    shown.sort();
    assert_eq!(shown, ["again", "deleted", "show", "show+s"]);
    assert_eq!(Vec::from_iter(it.read("state", 2).await.iter().map(value)), [event("s"), Value::Null]);
}

#[tokio::test]
async fn state_under_another_key_reaches_that_key() {
    let it = Fixture::new(&["in", "out", "state"]).await;
    Function::start(&it.path("app"), async |bundle| match bundle["in"]["for"].as_str() {
        Some(other) => Answer(json!({"state": with(event(other), "subject", other)})),
        None => concatenate(bundle).await,
    });
    let engines = [(); 2].map(|()| it.engine(["in", "out", "state:state:subject"], &[]));
    for engine in &engines {
        engine.metric("tasks", &[], |tasks| (1.0..3.0).contains(&tasks)).await;
    }
    let keys = ["a", "b", "c", "d", "e", "f"];
    it.send("in", keys.map(|other| ("writer", with(event("w"), "for", other)))).await;
    it.read("state", keys.len()).await;
    // The changelog also has events that were waiting at a commit.
    let arrived = async || {
        let changes = it.read("app__changelog", 0).await;
        let count = changes.iter().filter(|it| it.key().is_some_and(|key| key.starts_with(b"\x01s"))).count();
        if count == keys.len() { Ok(()) } else { Err(count) }
    };
    it.ns.eventually("every state at its owner", arrived).await;
    it.send("in", keys.map(|key| (key, event("read")))).await;
    let mut seen = ids(&it.read("out", keys.len()).await);
    seen.sort();
    assert_eq!(seen, keys.map(|key| format!("read+{key}")));
}

#[tokio::test]
async fn a_record_in_binary_mode_is_an_event() {
    let it = Fixture::new(&["in", "total"]).await;
    let (_function, _engine) = (processes::total(&it.path("app")), it.engine(["in:in:subject", "", "total"], &[]));
    let attributes = [("ce_specversion", "1.0"), ("ce_id", "1"), ("ce_source", "/s"), ("ce_type", "t")];
    let headers = attributes.into_iter().chain([("ce_subject", "Jane Roe"), ("content-type", "application/json")]);
    let headers = headers.fold(OwnedHeaders::new(), |all, (key, value)| all.insert(Header { key, value: Some(value) }));
    let topic = it.name("in");
    let record = FutureRecord::<(), _>::to(&topic).payload(r#"{"amount":7}"#).headers(headers);
    it.producer.send(record, PATIENCE).await.unwrap();
    assert_eq!((it.total(1).await, key(&it.read("total", 1).await[0])), (7, "Jane Roe"));
}

#[tokio::test]
async fn poison_is_kept_and_named_and_blocks_nothing() {
    let it = Fixture::new(&["in"]).await;
    it.create("out", TASKS, &[("max.message.bytes", "2000")]).await;
    Function::start(&it.path("app"), async |bundle| match bundle["in"]["id"].text() {
        "rejected" => (StatusCode::UNPROCESSABLE_ENTITY, "no such\nsecret").into_response(),
        "binary" => ([("ce-specversion", "1.0"), ("ce-id", "1")], "{}").into_response(),
        "structured" => Answer(event("1")).into_response(),
        "large" => Answer(json!({"out": event(&"x".repeat(2000))})).into_response(),
        _ => concatenate(bundle).await.into_response(),
    });
    let (engine, topic) = (it.engine(["in:in:cart", "out", ""], &[]), it.name("in"));
    let send = async |ids: &[&str]| it.send("in", ids.iter().map(|id| ("k", with(event(id), "cart", "c")))).await;
    send(&["rejected"]).await;
    engine.reports(NO_DEAD_LETTERS, r#"-in (key "c") went to topic"#).await;
    engine.reports(NO_DEAD_LETTERS, "rejected: the function answered 422 Unprocessable Entity: no such secret").await;
    it.producer.send(FutureRecord::to(&topic).key("k").payload("{secret"), PATIENCE).await.unwrap();
    it.producer.send(FutureRecord::<_, ()>::to(&topic).key("k"), PATIENCE).await.unwrap();
    it.send("in", [("k", event("keyless"))]).await;
    send(&["binary", "structured", "large", "good"]).await;
    assert_eq!(ids(&it.read("out", 1).await), ["good"]);

    let expected = [
        ("bad_answer", 2),
        ("missing_key", 1),
        ("not_an_event", 1),
        ("rejected", 1),
        ("tombstone", 1),
        ("too_large", 1),
    ];
    for (reason, count) in expected {
        let labels = [("reason", reason), ("outcome", "dead_lettered")];
        engine.metric("discarded_total", &labels, |it| it == f64::from(count)).await;
    }
    let (letters, mut reasons) = (it.read("app__dead-letters", 7).await, BTreeMap::new());
    for letter in &letters {
        let reason = header(letter, "weir-reason").unwrap();
        *reasons.entry(reason).or_default() += 1;
        let is_event = !matches!(reason, "not_an_event" | "tombstone");
        assert_eq!(header(letter, "content-type"), is_event.then_some("application/cloudevents+json"));
    }
    assert_eq!(reasons, expected.into());
    assert!(letters.iter().any(|letter| letter.payload() == Some(b"{secret")));
    assert!(engine.log().contains("the value is not JSON") && !engine.log().contains("secret"));
    assert_eq!(it.committed("in").await, 8);
}

#[tokio::test]
async fn a_dead_letter_that_is_too_large_for_its_topic_comes_in_parts() {
    let it = Fixture::new(&["in"]).await;
    it.create("dead", TASKS, &[("max.message.bytes", "100000")]).await;
    Function::start(&it.path("app"), async |_| StatusCode::BAD_REQUEST);
    let _engine = it.engine(["in", "", ""], &[(variable::DEAD_LETTER_STREAM, &it.name("dead"))]);
    let large = with(event("e"), "data", "x".repeat(250_000));
    it.send("in", [("k", large.clone())]).await;
    let parts = it.read("dead", 3).await;
    assert_eq!(Vec::from_iter(parts.iter().filter_map(|it| header(it, "weir-part"))), ["1/3", "2/3", "3/3"]);
    let whole = Vec::from_iter(parts.iter().filter_map(Message::payload)).concat();
    assert!(whole == format!("weir-key: k\ncontent-type: application/cloudevents+json\n\n{large}").as_bytes());
}
