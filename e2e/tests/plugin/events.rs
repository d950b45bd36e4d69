//! `tail`, `send` and `state get`.

use e2e::{
    Certificate, Json, Nats, Value, json,
    manifest::{object, secret},
};

use crate::fixture::{EDITOR, GROUP, VIEWER, has_sum, pipeline};

#[tokio::test]
async fn tail_shows_what_send_wrote_and_disturbs_no_consumer() {
    let pipeline = pipeline().await;
    let members = pipeline.kafka.members(GROUP).await;
    let (mut totals, mut orders) =
        tokio::join!(pipeline.tail(&["kafkasource/ledger"]), pipeline.tail(&["orders", "--limit=1"]));

    let order = ["send", "orders", EDITOR, "--topic=orders.ann", "-a", "subject=ann", "-d", r#"{"amount": 1001}"#];
    let sent = pipeline.json(&order).await.remove(0);
    assert!(orders.line("1001").await.contains(sent["id"].text()));
    assert!(orders.child.wait().await.unwrap().success());
    totals.line(" key ann").await;
    totals.line("1001").await;
    pipeline.ledger.wait_for(has_sum(1001)).await;
    let sent = pipeline.ns.weir(&["send", "stream/sales", EDITOR, "-a", "subject=ann", "-d", r#"{"amount": 1}"#]).await;
    assert!(sent.ends_with("to inbound/sales\n"), "{sent}");
    pipeline.ledger.wait_for(has_sum(1002)).await;

    totals.interrupt().await;
    let stored = pipeline.json(&["tail", "stream/totals", "--from=1h", EDITOR]).await;
    assert_eq!(stored.iter().filter(|record| record["key"] == "ann").count(), 2);
    assert_eq!(pipeline.kafka.members(GROUP).await, members);
    assert!(pipeline.kafka.committed("kubectl-weir", "totals", 1).await.is_empty());
    let is_clean = async || pipeline.ns.list("pods", "app.kubernetes.io/name=kubectl-weir").await.is_empty();
    pipeline.ns.wait_until("the plugin's pods to go", is_clean).await;
}

#[tokio::test]
async fn a_work_queue_keeps_its_messages_and_a_payload_is_only_text() {
    let pipeline = pipeline().await;
    pipeline.ns.weir(&["pause", "jobs"]).await;
    let first = pipeline.publish("jobs.a", "before").await;
    let between = format!("--from={}", jiff::Timestamp::now());
    pipeline.publish("jobs.a", "\u{1b}]0;title\u{7}\u{9b}2J\nforged").await;
    let text = pipeline.ns.weir(&["tail", "jobs", &between]).await;
    let expected = format!("jobs.a sequence {}\n  {}\n", first + 1, r"\u{1b}]0;title\u{7}\u{9b}2J\nforged");
    assert_eq!(text.split_once(' ').unwrap().1, expected);
    pipeline.ns.weir(&["resume", "jobs"]).await;
    pipeline.worker.wait_count(2).await;

    let mut pings = pipeline.tail(&["pings"]).await;
    pipeline.ns.weir(&["send", "pings", "--raw", "-d", "ping"]).await;
    pings.line("  ping").await;
    pipeline.worker.wait_for(|request| request.body == "ping").await;
    pings.interrupt().await;
}

#[tokio::test]
async fn payloads_need_the_users_rights_and_the_brokers_acls() {
    let pipeline = pipeline().await;
    pipeline.refused(&["tail", "kafkasource/ledger", VIEWER], "you lack the right to get secrets").await;
    pipeline.refused(&["tail", "stream/sales", VIEWER], "you lack the right to create pods").await;
    pipeline.refused(&["state", "get", "totals", "ann", VIEWER], "you lack the right to get secrets").await;
    pipeline.refused(&["send", "kafkasource/ledger", "-d", "1"], "this login lacks the ACL for totals").await;
    pipeline.refused(&["tail", "kafkasource/ledger", "--topic=sales"], "reads only these: totals").await;
    pipeline.refused(&["tail", "orders", "--topic=jobs.a"], "reads orders.*, not jobs.a").await;
    pipeline.refused(&["tail", "sales"], "write inbound/sales or stream/sales").await;
    pipeline.refused(&["tail", "orders", "--image=absent"], "name it in --image").await;
    pipeline.refused(&["send", "inbound/sales", "-d", "1"], "answers 400").await;
}

#[tokio::test]
async fn nats_judges_the_triggers_own_login() {
    let pipeline = pipeline().await;
    let (ns, nats) = (&pipeline.ns, Nats::new(&pipeline.ns.cluster().namespace_named("nats-io").await, "closed").await);
    let certificate = Certificate::new(&[&nats.host()]).unwrap();
    nats.write_file("crt", &certificate.cert);
    nats.write_file("key", &certificate.key);
    let user = "{user: u, password: p, permissions: {publish: own.open, subscribe: own.open}}";
    nats.start(&format!("tls {{ cert_file: /data/crt, key_file: /data/key }}\nauthorization {{ users: [{user}] }}"))
        .await;
    ns.apply_json(&secret("own", json!({"username": "u", "password": "p", "ca.crt": certificate.ca}))).await;
    ns.apply_json(&secret("nobody", json!({"ca.crt": certificate.ca}))).await;
    let spec = json!({"topic": "own.*", "connection": {"url": nats.url(), "secretRef": {"name": "own"}}});
    ns.apply_json(&object("kubeless.io/v1beta1", "NATSTrigger", "own", spec)).await;

    let mut open = pipeline.tail(&["own", "--topic=own.open"]).await;
    ns.weir(&["send", "own", "--topic=own.open", "-d", "over TLS"]).await;
    open.line("over TLS").await;
    pipeline.refused(&["tail", "own"], "NATS refuses: ").await;
    pipeline.refused(&["send", "own", "--topic=own.closed", "-d", "1"], "NATS refuses: ").await;
    pipeline.refused(&["tail", "own", "--secret=nobody"], "NATS refuses the login").await;
    open.interrupt().await;
    ns.remove("natstrigger", "own").await;
}

#[tokio::test]
async fn state_get_prints_a_keys_state() {
    let pipeline = pipeline().await;
    let key = "Müller & Söhne/1";
    let sale = ["send", "processor/totals", "--key", key, "-d", r#"{"amount": 2001}"#];
    assert!(pipeline.ns.weir(&sale).await.contains(" to sales:0="));
    pipeline.ledger.wait_for(has_sum(2001)).await;
    let found = pipeline.json(&["state", "get", "totals", key, EDITOR]).await.remove(0);
    let data = &found["state"]["data"];
    let total = data.as_str().map_or(data.clone(), |text| serde_json::from_str::<Value>(text).unwrap());
    assert_eq!(total, json!({"sum": 2001, "count": 1}));
    assert_eq!(pipeline.ns.weir(&["state", "get", "totals", "nobody"]).await, "State:    none\n");
}
