//! Triggers as Kubeless's users have them, and the changes that upstream got wrong.

use e2e::{Json, Reply, json};
use futures::StreamExt;

use crate::fixture::*;

#[tokio::test]
async fn each_matching_function_gets_upstreams_call() {
    let t = Fixture::new().await;
    let (bill, ship, other) = (t.function("bill").await, t.function("ship").await, t.function("other").await);
    let selector = json!({"matchExpressions": [{"key": "function", "operator": "In", "values": ["bill", "ship"]}]});
    let trigger = t.ready_trigger("new", json!({"topic": "orders.*", "functionSelector": selector})).await;
    assert_eq!(trigger["metadata"]["finalizers"], json!(["kubeless.io/natstrigger"]));
    assert_eq!(trigger["status"]["functions"], json!(["bill", "ship"]));
    assert_eq!(trigger["status"]["server"], shared_nats().await.url());
    t.wait_groups(shared_nats().await, &["bill", "ship"].map(|function| t.group("new", function, "orders.*"))).await;

    let table = t.kubectl(&["get", "natstriggers"]).await;
    let words: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(words[0], ["NAME", "TOPIC", "STREAM", "FUNCTIONS", "SINK", "CONNECTED", "AGE", "READY", "REASON"]);
    assert_eq!([words[1][2], words[1][3], words[1][5]], ["2", "True", "True"], "{table}");

    t.publish_with("orders.a", &[("X-Private", "1")], r#"{"id": 1}"#).await;
    t.publish("orders.b", "[2]").await;
    for function in [&bill, &ship] {
        let calls = function.wait_count(2).await;
        assert_eq!(texts(function), [r#"{"id": 1}"#, "[2]"]);
        for (call, content_type) in calls.iter().zip(["application/json", "application/x-www-form-urlencoded"]) {
            assert_eq!((call.method.as_str(), &*call.path), ("POST", "/"));
            assert_eq!([call.header("content-type"), call.header("event-type")], [content_type; 2]);
            assert_eq!(call.header("event-namespace"), "natstriggers.kubeless.io");
            assert_eq!(call.header("event-id").len(), 15);
            assert!(call.header("event-time").ends_with(" +0000 UTC"));
            assert_eq!(call.headers.len(), 7, "{:?}", call.headers);
        }
    }
    assert_eq!(other.count(), 0);

    t.ready_trigger("all", json!({"topic": "orders.*"})).await;
    t.wait_functions("all", &["bill", "other", "ship"]).await;
    t.publish("orders.c", "twice").await;
    assert_eq!(bill.wait_count(4).await.len(), 4);
}

#[tokio::test]
async fn the_old_controller_and_ours_share_messages() {
    let t = Fixture::new().await;
    let function = t.function("f").await;
    t.ready_trigger("t", json!({})).await;
    let mut old = t.client.queue_subscribe(t.subject("t"), t.group("t", "f", "t")).await.unwrap();
    t.publish_numbers("t", 0..200).await;
    old.unsubscribe().await.unwrap();
    let theirs: Vec<usize> =
        old.map(|it| str::from_utf8(&it.payload).unwrap().parse::<usize>().unwrap()).collect().await;
    function.wait_count(200 - theirs.len()).await;
    assert!(!theirs.is_empty() && function.count() > 0);
    assert_eq!(sorted([theirs, numbers(&function)].concat()), Vec::from_iter(0..200));
}

#[tokio::test]
async fn trigger_function_and_service_come_and_go_in_any_order() {
    let t = Fixture::new().await;
    t.trigger("t", json!({"functionSelector": selecting("f")})).await;
    t.wait_reason("t", "NoTargets").await;
    t.apply_json(&function("f")).await;
    assert_eq!(t.wait_reason("t", "NoService").await, "Function f has no Service of its name");
    t.wait_groups(shared_nats().await, &[t.group("t", "f", "t")]).await;
    t.publish("t", "too early").await;
    t.wait_metric("t", "messages_in_flight", 1).await;

    let portless =
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "f"}, "spec": {"clusterIP": "None"}});
    t.apply_json(&portless).await;
    t.wait_for(TRIGGER, "t", |it| it.condition("Ready")["message"] == "Function f has no port in its Service").await;
    t.publish("t", "no port").await;
    t.wait_metric("t", "messages_waiting", 1).await;

    t.delete("service", "f").await;
    let function = t.sink("f").await;
    t.wait_ready(TRIGGER, "t").await;
    t.publish("t", "on time").await;
    function.wait_count(3).await;
    assert_eq!(texts(&function), ["too early", "no port", "on time"]);

    t.delete("function", "f").await;
    t.wait_reason("t", "NoTargets").await;
    t.wait_groups(shared_nats().await, &[]).await;
}

#[tokio::test]
async fn edits_of_topic_selector_and_labels_take_effect() {
    let (t, nats) = (Fixture::new().await, shared_nats().await);
    let (f, g, h) = (t.function("f").await, t.function("g").await, t.function("h").await);
    t.ready_trigger("t", json!({"topic": "a", "functionSelector": {"matchLabels": {"created-by": "kubeless"}}})).await;

    t.edit("t", json!({"topic": t.subject("b")})).await;
    t.wait_groups(nats, &["f", "g", "h"].map(|function| t.group("t", function, "b"))).await;
    t.patch("function", "h", json!({"metadata": {"labels": {"created-by": null}}})).await;
    t.wait_functions("t", &["f", "g"]).await;
    t.edit("t", json!({"functionSelector": selecting("f")})).await;
    t.wait_groups(nats, &[t.group("t", "f", "b")]).await;

    t.publish("a", "old topic").await;
    t.publish("b", "new topic").await;
    f.wait_count(1).await;
    t.remove("t").await;
    t.wait_groups(nats, &[]).await;
    assert_eq!((texts(&f), g.count(), h.count()), (vec!["new topic".to_owned()], 0, 0));
    let series = format!("namespace=\"{}\"", t.name());
    t.wait_until("the trigger's metrics to go", async || !t.controller().await.metrics().await.contains(&series)).await;
}

#[tokio::test]
async fn a_trigger_that_vanishes_without_terminating_stops_too() {
    let (t, nats) = (Fixture::new().await, shared_nats().await);
    let _function = t.function("f").await;
    t.ready_trigger("t", json!({})).await;
    // The controller puts its finalizer back, so the deletion must get in before that.
    t.eventually("a deletion without a finalizer", async || {
        let bare = t.try_patch(TRIGGER, "t", json!({"metadata": {"finalizers": null}})).await?;
        t.try_delete_unchanged(TRIGGER, &bare).await
    })
    .await;
    assert!(t.try_get(TRIGGER, "t").await.is_none());
    t.wait_groups(nats, &[]).await;
}

#[tokio::test]
async fn a_terminating_trigger_has_no_subscriptions_and_keeps_what_is_not_ours() {
    let (t, nats) = (Fixture::new().await, shared_nats().await);
    let _f = t.function("f").await;
    let mut manifest = trigger("t", json!({"topic": t.subject("t"), "legacy": {"a": [1]}}));
    manifest["metadata"]["finalizers"] = json!(["example.com/other"]);
    manifest["note"] = "kept".into();
    t.apply_json(&manifest).await;
    let ready = t.wait_ready(TRIGGER, "t").await;
    assert_eq!(ready.condition("FieldsHonoured")["message"], "these fields have no effect: spec.legacy");

    t.delete(TRIGGER, "t").await;
    let left = t.wait_for(TRIGGER, "t", |it| it["metadata"]["finalizers"] == json!(["example.com/other"])).await;
    assert_eq!((&left["spec"], &left["note"]), (&manifest["spec"], &manifest["note"]));
    // Once the witness has seen the new Function, the terminating trigger has had its chance.
    t.ready_trigger("witness", json!({})).await;
    let _g = t.function("g").await;
    t.wait_functions("witness", &["f", "g"]).await;
    t.wait_groups(nats, &["f", "g"].map(|function| t.group("witness", function, "witness"))).await;
    t.patch(TRIGGER, "t", json!({"metadata": {"finalizers": null}})).await;
}

#[tokio::test]
async fn a_bad_trigger_says_why_harms_no_other_and_can_be_deleted() {
    let t = Fixture::new().await;
    let function = t.function("f").await;
    t.ready_trigger("good", json!({})).await;
    t.ready_trigger("blanked", json!({})).await;
    t.apply_json(&trigger("blanked", json!({"topic": ""}))).await;
    let message = t.wait_reason("blanked", "InvalidSpec").await;
    assert!(message.starts_with("spec.topic: is empty"), "{message}");
    t.patch("function", "f", json!({"metadata": {"labels": {"a": "b"}}})).await;
    t.wait_groups(shared_nats().await, &[t.group("good", "f", "good")]).await;
    t.publish("good", "still here").await;
    function.wait_count(1).await;
    t.remove("blanked").await;

    for (spec, refusal) in [
        (json!({"concurrency": 1001}), "spec.concurrency"),
        (json!({"delivery": {"backoffPolicy": "fast"}}), "spec.delivery.backoffPolicy"),
        (json!({"sink": {}}), "set ref, uri or both"),
        (json!({"reply": true, "jetStream": {"stream": "S"}}), "reply needs core NATS"),
        (json!({"jetStream": {"stream": "S", "start": "All", "startSequence": 1}}), "set only one of"),
        (json!({"jetStream": {"stream": "S", "consumer": "c", "ackWait": "PT1S"}}), "never changed"),
    ] {
        let error = t.try_apply_json(&trigger("refused", spec)).await.unwrap_err();
        assert!(error.contains(refusal), "{error}");
    }
}

#[tokio::test]
async fn a_burst_arrives_in_order_without_api_requests_and_a_new_port_is_noticed() {
    let t = Fixture::new().await;
    let function = t.function("f").await;
    let mut statuses = [200, 201, 202, 204].into_iter().cycle();
    function.reply_with(move |_| Reply::status(statuses.next().unwrap()));
    t.ready_trigger("t", json!({})).await;

    let (audit, user) = (t.cluster().audit(), t.release.user().await);
    t.publish_numbers("t", 0..1000).await;
    function.wait_count(1000).await;
    assert_eq!(numbers(&function), Vec::from_iter(0..1000));
    t.wait_metric("t", "messages_delivered_total", 1000).await;
    assert_eq!(t.metric("t", "delivery_duration_seconds_count", &[]).await, 1000);
    let ours = audit.requests().into_iter().filter(|request| request.user == user && request.namespace == t.name());
    assert_eq!(ours.collect::<Vec<_>>(), []);

    t.patch("service", "f", json!({"spec": {"ports": [{"name": "http", "port": 8081, "targetPort": 1}]}})).await;
    t.eventually("a call to the new port", async || {
        t.publish("t", "0").await;
        let host = function.received().pop().unwrap().header("host").to_owned();
        if host.ends_with(":8081") { Ok(()) } else { Err(host) }
    })
    .await;
}

#[tokio::test]
async fn five_hundred_pairs_share_one_connection() {
    let (t, nats) = Fixture::with_own_server("").await;
    let mut functions = Vec::new();
    for index in 0..20 {
        functions.push(t.function(&format!("f{index}")).await);
    }
    for index in 0..25 {
        t.trigger(&format!("t{index}"), json!({"topic": "a"})).await;
    }
    for index in 0..25 {
        t.wait_ready(TRIGGER, &format!("t{index}")).await;
    }
    let connections = connections(&nats).await;
    assert_eq!((connections.len(), &connections[0]["subscriptions"]), (1, &json!(500)));
    t.publish("a", "to all").await;
    for function in &functions {
        assert_eq!(function.wait_count(25).await.len(), 25);
    }
}

#[tokio::test]
async fn neither_payloads_nor_credentials_are_logged_or_shown() {
    let t = Fixture::new().await;
    let sink = t.sink("sink").await;
    sink.reply(Reply::status(500).body("hush-answer"));
    let uri = sink.url().replace("://", "://user:hush-password@") + "/?key=hush-key";
    t.ready_trigger("t", json!({"sink": {"uri": uri}})).await;
    t.publish_with("t", &[("Token", "hush-header")], "hush-payload").await;
    let url = shared_nats().await.url().replace("://", "://weir:hush-wrong@");
    t.trigger("wrong", json!({"sink": to(&sink), "connection": {"url": url}})).await;
    let message = t.wait_reason("wrong", "AuthenticationFailed").await;
    let event = t.wait_event("DeliveryFailed", "").await;

    let controller = t.controller().await;
    controller.wait_log(event["message"].text()).await;
    for text in [controller.logs(), message, event.to_string()] {
        assert!(!text.contains("hush") && !text.contains(PASSWORD), "{text}");
    }
}
